"""Lays a batch's word pieces out in rows for a transformer, between [CLS] and [SEP].

If the batch's rows fit the model, they are the rows, and the batching has left room in them for
every piece. Otherwise each text is cut into windows of a row each.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxrat.core.batch import Batch

CLS, SEP, PADDING = -1, -2, -3


class Layout(NamedTuple):
    """A source is one of the three above, or a flat index into [steps, rows, pieces]."""

    sources: Int[Array, "rows width"]
    positions: Int[Array, "rows width"]
    texts: Int[Array, "rows width"]


def lay_out(counts: Int[Array, "texts units"], batch: Batch, longest: int) -> Layout:
    """`counts` are each word's pieces, and `longest` is the model's length."""
    (steps, rows), (texts, _, pieces) = batch.packing.sources.shape, batch.ids.shape
    span, totals = longest - 2, counts.sum(-1)[:, None, None]
    piece = jnp.arange(pieces)[None, None]
    offsets = (jnp.cumsum(counts, -1) - counts)[..., None] + piece
    window, within = jnp.divmod(offsets, span)
    if steps <= longest:
        shape = rows, steps
        first_step, row = jnp.divmod(batch.packing.slots[:, :1, None], rows)
        places = row * steps + first_step + 1 + within
    else:
        shape = rows * steps // span + texts, longest
        windows = -(-totals // span)
        places = (jnp.cumsum(windows, 0) - windows + window) * longest + 1 + within

    present, size = piece < counts[..., None], shape[0] * shape[1]
    ends = (within == span - 1) | (offsets == totals - 1)
    text = jnp.broadcast_to(jnp.arange(texts)[:, None, None], places.shape)
    grid = jnp.tile(jnp.array([[PADDING, 0, -1]]), (size, 1))
    for shift, where, source in (
        (-1, within == 0, CLS),
        (0, True, batch.packing.slots[..., None] * pieces + piece),
        (1, ends, SEP),
    ):
        cells = jnp.stack(jnp.broadcast_arrays(source, within + 1 + shift, text), -1)
        grid = grid.at[jnp.where(present & where, places + shift, size)].set(cells, mode="drop")
    return Layout(*(column.reshape(shape) for column in grid.T))
