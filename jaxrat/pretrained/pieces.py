"""Lays a batch's word pieces out in rows for a transformer, between [CLS] and [SEP].

If the batch's rows fit the model, they are the rows, and the batching has left room in them for
every piece. Otherwise each text is cut into windows of a row each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxrat.core.batch import Batch


class Layout(NamedTuple):
    """What each cell holds. `words` index [texts, units], or are -1 for special tokens and padding.

    `places` number the cells of all texts end to end, as in `Batch.frozen`.
    """

    words: Int[Array, "rows width"]
    pieces: Int[Array, "rows width"]  # The piece's index within its word.
    positions: Int[Array, "rows width"]
    texts: Int[Array, "rows width"]  # Padding has -1.
    places: Int[Array, "rows width"]


def lay_out(counts: Int[Array, "texts units"], batch: Batch, longest: int) -> Layout:
    """Lays out words of `counts` pieces each, for a model that reads `longest` positions."""
    (steps, rows), span, totals = batch.packing.sources.shape, longest - 2, counts.sum(-1)
    if steps <= longest:
        shape = rows, steps
        first_step, row = jnp.divmod(batch.packing.slots[:, 0], rows)
        starts = row * steps + first_step
    else:
        shape = rows * steps // span + counts.shape[0], longest
        starts = _exclusive_cumsum(-(-totals // span)) * longest

    columns = _fill_cells(counts, totals, starts, shape[0] * shape[1], steps * rows, longest)
    return Layout(*(column.reshape(shape) for column in columns))


def lay_out_passages(
    counts: Int[Array, "texts units"], totals: Int[Array, " passages"], size: int, longest: int
) -> Layout:
    """Lays out passages of `totals` pieces each in one row of `size` cells, as its `texts`."""
    return _fill_cells(
        counts, totals, _exclusive_cumsum(_count_cells(totals, longest)), size, size, longest
    )


def _fill_cells(
    counts: Int[Array, "texts units"],
    totals: Int[Array, " n"],
    starts: Int[Array, " n"],
    size: int,
    most_pieces: int,
    longest: int,
) -> Layout:
    cells = _count_cells(totals, longest)
    text, offset = _locate_in_runs(starts, totals > 0, size)
    inside = (text >= 0) & (offset < cells[text])
    window, position = jnp.divmod(offset, longest)
    special = (position == 0) | (position == longest - 1) | (offset == cells[text] - 1)
    word, piece = _locate_in_runs(
        _exclusive_cumsum(counts.ravel()), counts.ravel() > 0, most_pieces
    )
    piece_index = _exclusive_cumsum(totals)[text] + window * (longest - 2) + position - 1
    return Layout(
        jnp.where(inside & ~special, word[piece_index], -1),
        jnp.where(inside & ~special, piece[piece_index], 0),
        jnp.where(inside, position, 0),
        jnp.where(inside, text, -1),
        jnp.where(inside, _exclusive_cumsum(cells)[text] + offset, -1),
    )


def _count_cells(pieces: Int[Array, " n"], longest: int) -> Int[Array, " n"]:
    """Returns the cells that these many pieces take, with [CLS] and [SEP] for each window."""
    return pieces + 2 * -(-pieces // (longest - 2))


def _exclusive_cumsum(sizes: Int[Array, " n"]) -> Int[Array, " n"]:
    return jnp.cumsum(sizes) - sizes


def _locate_in_runs(
    starts: Int[Array, " runs"], present: Bool[Array, " runs"], size: int
) -> tuple[Int[Array, " size"], Int[Array, " size"]]:
    """Returns the run that started last before each place (or -1), and the offset in that run."""
    numbers, places = jnp.arange(starts.shape[0]), jnp.arange(size)
    starting = jnp.full(size, -1).at[jnp.where(present, starts, size)].set(numbers, mode="drop")
    start = jax.lax.cummax(jnp.where(starting >= 0, places, 0))
    return starting[start], places - start
