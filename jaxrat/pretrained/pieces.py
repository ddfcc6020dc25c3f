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
    """What each cell holds. `words` index [texts, units], and are -1 for a mark or padding.

    `places` number the cells of all texts end to end, as in `Batch.frozen`.
    """

    words: Int[Array, "rows width"]
    pieces: Int[Array, "rows width"]  # Within the word.
    positions: Int[Array, "rows width"]
    texts: Int[Array, "rows width"]  # -1 for padding.
    places: Int[Array, "rows width"]


def lay_out(counts: Int[Array, "texts units"], batch: Batch, longest: int) -> Layout:
    """`counts` are each word's pieces, and `longest` is the model's length."""
    (steps, rows), span, totals = batch.packing.sources.shape, longest - 2, counts.sum(-1)
    if steps <= longest:
        shape = rows, steps
        first_step, row = jnp.divmod(batch.packing.slots[:, 0], rows)
        starts = row * steps + first_step
    else:
        shape = rows * steps // span + counts.shape[0], longest
        starts = _before(-(-totals // span)) * longest

    columns = _cells(counts, totals, starts, shape[0] * shape[1], steps * rows, longest)
    return Layout(*(column.reshape(shape) for column in columns))


def end_to_end(
    counts: Int[Array, "texts units"], totals: Int[Array, " passages"], size: int, longest: int
) -> Layout:
    """One row of `size` cells, whose `texts` are passages with that many pieces in total."""
    return _cells(counts, totals, _before(_with_specials(totals, longest)), size, size, longest)


def _cells(
    counts: Int[Array, "texts units"],
    totals: Int[Array, " n"],
    starts: Int[Array, " n"],
    size: int,
    most_pieces: int,
    longest: int,
) -> Layout:
    cells = _with_specials(totals, longest)
    text, offset = _runs(starts, totals > 0, size)
    inside = (text >= 0) & (offset < cells[text])
    window, position = jnp.divmod(offset, longest)
    mark = (position == 0) | (position == longest - 1) | (offset == cells[text] - 1)
    word, piece = _runs(_before(counts.ravel()), counts.ravel() > 0, most_pieces)
    among_all = _before(totals)[text] + window * (longest - 2) + position - 1
    return Layout(
        jnp.where(inside & ~mark, word[among_all], -1),
        jnp.where(inside & ~mark, piece[among_all], 0),
        jnp.where(inside, position, 0),
        jnp.where(inside, text, -1),
        jnp.where(inside, _before(cells)[text] + offset, -1),
    )


def _with_specials(pieces: Int[Array, " n"], longest: int) -> Int[Array, " n"]:
    return pieces + 2 * -(-pieces // (longest - 2))


def _before(sizes: Int[Array, " n"]) -> Int[Array, " n"]:
    return jnp.cumsum(sizes) - sizes


def _runs(
    starts: Int[Array, " runs"], present: Bool[Array, " runs"], size: int
) -> tuple[Int[Array, " size"], Int[Array, " size"]]:
    """For each place, the run that started last (or -1), and how long ago."""
    numbers, places = jnp.arange(starts.shape[0]), jnp.arange(size)
    starting = jnp.full(size, -1).at[jnp.where(present, starts, size)].set(numbers, mode="drop")
    start = jax.lax.cummax(jnp.where(starting >= 0, places, 0))
    return starting[start], places - start
