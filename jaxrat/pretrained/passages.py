"""A frozen transformer that reads each passage of a batch alone, as if it were a text.

The passages are packed into rows on the device, and rows that stay empty are skipped. So padding
costs next to nothing, and time and memory grow only with the number of pieces.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.batch import Batch
from jaxrat.core.groups import Groups, segment_sums
from jaxrat.core.method import Architecture
from jaxrat.pretrained.architecture import FAMILIES
from jaxrat.pretrained.layers import PieceRow, Stack
from jaxrat.pretrained.pieces import Layout, lay_out_passages
from jaxrat.pretrained.transformer import Source, piece_vectors

_ROWS_AT_ONCE = 2


def word_states(
    architecture: Architecture,
    source: Source,
    batch: Batch,
    passages: Groups,
    kept: Bool[Array, "texts units"],
    window: int,
) -> Float[Array, "steps rows size"]:
    """Returns a state for each kept word. The other words are cut out before the encoder reads.

    The mean over a passage's words is the mean over its pieces and special tokens, as
    sentence-transformers pools them. A passage longer than the `window` is read in several.
    """
    (steps, rows), count = batch.packing.sources.shape, passages.texts.shape[0]
    pieces = kept * (batch.ids > 0).sum(-1)
    totals = passages.total(batch.packing.pack(pieces)).astype(int)
    cells = lay_out_passages(pieces, totals, steps * rows, window)
    layout, windows = _fill_rows(cells, jax.core.min_dim(window, steps))
    stack = Stack(
        FAMILIES[architecture.family], architecture, source.frozen, source.frozen["layers"]
    )

    def read(layout: Layout, windows: Int[Array, "rows width"]) -> Array:
        x = piece_vectors(source, source.frozen, batch, layout, None)
        return jax.vmap(stack.__call__)(x, PieceRow(layout.positions, windows)).astype(jnp.float32)

    def skip(layout: Layout, windows: Int[Array, "rows width"]) -> Array:
        return jnp.zeros((*windows.shape, architecture.size))

    x = jax.lax.map(lambda r: jax.lax.cond(r[1][0, 0] >= 0, read, skip, *r), (layout, windows))
    slots = jnp.where(layout.words >= 0, batch.packing.slots.ravel()[layout.words], -1)
    word_sums = segment_sums(x, slots, steps * rows).reshape(steps, rows, -1)
    special_sums = segment_sums(x, jnp.where(layout.words < 0, layout.texts, -1), count)
    sizes = segment_sums(jnp.ones_like(x[..., :1]), layout.texts, count)
    words = passages.total(batch.packing.pack(kept))[:, None]
    at = passages.cells
    return (words[at] * word_sums + special_sums[at]) / jnp.maximum(sizes[at], 1)


def _fill_rows(cells: Layout, width: Any) -> tuple[Layout, Int[Array, "groups rows width"]]:
    """Fills rows with whole windows, in order. Also returns each cell's window, or -1 for none."""
    size, used = cells.places.shape[0], jnp.sum(cells.places >= 0)
    window_starts = jnp.where(cells.places >= 0, cells.places - cells.positions, used)

    def fill(start: Array, _: Array) -> tuple[Array, Array]:
        end = jnp.where(start + width < size, window_starts[start + width], used)
        places = start + jnp.arange(width)
        return end, jnp.where(places < end, places, -1)

    # Any two consecutive rows hold more than `width` cells.
    groups = 2 * size // (_ROWS_AT_ONCE * width) + 1
    _, places = jax.lax.scan(fill, jnp.zeros_like(used), jnp.arange(groups * _ROWS_AT_ONCE))
    places = places.reshape(groups, _ROWS_AT_ONCE, width)
    blank = Layout(words=-1, pieces=0, positions=0, texts=-1, places=-1)  # type: ignore[arg-type]
    layout = jax.tree.map(lambda x, fill: jnp.where(places >= 0, x[places], fill), cells, blank)
    return layout, jnp.where(places >= 0, window_starts[places], -1)
