"""A pretrained transformer, from word pieces to a state for each word and one for each text."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.groups import INSIDE, Groups, segment_sums
from jaxrat.core.method import Architecture
from jaxrat.core.types import PerUnit, Shift
from jaxrat.pretrained.architecture import FAMILIES
from jaxrat.pretrained.layers import PieceRow, Stack
from jaxrat.pretrained.weights import split_weights, weight_shapes

_ROWS_AT_ONCE = 2

# The name under which a player holds the weights that learn, so that pretrained ones can go there.
WEIGHTS = "bert"
_WINDOWS_AT_ONCE = 4

Cells = Float[Array, "rows width size"]


class SharedWeights(NamedTuple):
    """The embedding table and frozen weights that players share. `shift` is added to each word."""

    table: Float[Array, "vocabulary size"]
    frozen: Any = None
    shift: Shift | None = None


class EncoderStates(NamedTuple):
    """A transformer's output: the mean state of each word's pieces, and each text's pooling."""

    words: Float[Array, "steps rows size"]
    texts: Float[Array, "texts size"]


class Transformer(nn.Module):
    """A pretrained encoder whose top `tuned` layers learn, or all of its weights if that is None.

    If it `cuts`, a gate scales the attention that a word gets, and at 0 the word is cut out of the
    text. Otherwise a gate blends the word with [MASK], and at 0 the word is a single [MASK], since
    even its number of pieces would leak.
    """

    architecture: Architecture
    dropout_rate: float = 0.0
    tuned: int | None = None
    cuts: bool = False

    @nn.compact
    def __call__(
        self,
        source: SharedWeights,
        batch: Batch,
        gates: PerUnit | None = None,
        key: PRNGKeyArray | None = None,
    ) -> EncoderStates:
        learned = {} if self.tuned == 0 else self.param(WEIGHTS, self._placeholder)
        weights, z = (
            (source.frozen or {}) | learned,
            batch.valid * (1.0 if gates is None else gates),
        )
        counts = piece_counts(batch) * (z > 0) if self.cuts else piece_counts(batch, z > 0)
        layout = lay_out(counts, batch, self.architecture.positions)
        cell_gates = jnp.where(layout.words >= 0, z.ravel()[layout.words], 1)
        scaling = cell_gates if self.cuts and gates is not None else None
        rows = PieceRow(layout.positions, layout.texts, scaling)

        if batch.frozen is not None and gates is None and source.shift is None:
            x = batch.frozen[layout.places].astype(weights["specials"].dtype)
        else:
            x = piece_vectors(source, weights, batch, layout, None if self.cuts else cell_gates)
            if source.frozen:
                x = _run_stack(self._stack(weights, source.frozen["layers"]), x, rows, batch)
        if learned:
            first = self.architecture.layers - len(learned["layers"]["query"]["bias"])
            x = _run_stack(self._stack(weights, learned["layers"], first), x, rows, batch, key)

        (steps, height), texts = batch.packing.sources.shape, counts.shape[0]
        slots = jnp.where(layout.words >= 0, batch.packing.slots.ravel()[layout.words], -1)
        totals = segment_sums(x, slots, steps * height).reshape(steps, height, -1)
        words = totals / jnp.maximum(batch.packing.pack(counts), 1)[..., None]
        return EncoderStates(words, _pool(x, layout, cell_gates, texts, self.architecture.pooling))

    @nn.nowrap
    def _stack(self, weights: Any, layers: Any, first: int = 0) -> Stack:
        sizes = self.architecture
        return Stack(FAMILIES[sizes.family], sizes, weights, layers, first, self.dropout_rate)

    @nn.nowrap
    def _placeholder(self, key: PRNGKeyArray) -> Any:
        return split_weights(blank_weights(self.architecture), self.tuned)[1]


class Layout(NamedTuple):
    """What each cell holds. `words` index [texts, units], or are -1 for special tokens and padding.

    `places` number the cells of all texts end to end, as in `Batch.frozen`.
    """

    words: Int[Array, "rows width"]
    pieces: Int[Array, "rows width"]  # The piece's index within its word.
    positions: Int[Array, "rows width"]
    texts: Int[Array, "rows width"]  # Padding has -1.
    places: Int[Array, "rows width"]


def frozen_states(
    architecture: Architecture, source: SharedWeights, batch: Batch
) -> Float[Array, "cells size"]:
    """Returns the frozen layers' states for whole texts, to be cached in `Batch.frozen`."""
    layout = lay_out(piece_counts(batch), batch, architecture.positions)
    stack = Stack(
        FAMILIES[architecture.family], architecture, source.frozen, source.frozen["layers"]
    )
    x = piece_vectors(source, source.frozen, batch, layout, None)
    x = _run_stack(stack, x, PieceRow(layout.positions, layout.texts), batch)
    return segment_sums(x, layout.places, batch.packing.sources.size)


def piece_counts(batch: Batch, shown: Any = True) -> Array:
    """Returns each word's number of pieces. A word that has none, or is not `shown`, counts 1."""
    return batch.valid * jnp.maximum((batch.ids > 0).sum(-1) * shown, 1)


def blank_weights(architecture: Architecture) -> Any:
    """Returns zeros in the shapes of the weights, which pretrained ones replace."""
    return jax.tree.map(jnp.zeros, weight_shapes(architecture), is_leaf=lambda x: type(x) is tuple)


def with_pretrained(params: Any, weights: Any) -> Any:
    """Returns the parameters, with these weights in every transformer among them."""
    if not isinstance(params, dict):
        return params
    return {k: weights if k == WEIGHTS else with_pretrained(v, weights) for k, v in params.items()}


def piece_vectors(
    source: SharedWeights, weights: Any, batch: Batch, layout: Layout, blend: Array | None
) -> Cells:
    """Returns each cell's input embedding. A `blend` of 0 turns a piece into [MASK]."""
    cls, sep, mask = weights["specials"][:, None, None]
    ids = batch.ids.reshape(-1, batch.ids.shape[-1])[layout.words, layout.pieces]
    x = source.table[ids].astype(cls.dtype)
    if source.shift is not None:
        x += source.shift.reshape(-1, x.shape[-1])[layout.words]
    if blend is not None:
        x = blend[..., None] * x + (1 - blend[..., None]) * mask
    specials = jnp.where((layout.positions == 0)[..., None], cls, sep)
    return jnp.where((layout.words >= 0)[..., None], x, specials)


def word_states(
    architecture: Architecture,
    source: SharedWeights,
    batch: Batch,
    passages: Groups,
    kept: Bool[Array, "texts units"],
    window: int,
) -> Float[Array, "steps rows size"]:
    """Returns a state for each kept word. The other words are cut out before the encoder reads.

    Each passage is read alone. The passages are packed into rows on the device, and empty rows are
    skipped, so time and memory grow only with the number of pieces.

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


def lay_out(counts: Int[Array, "texts units"], batch: Batch, longest: int) -> Layout:
    """Lays out words of `counts` pieces each, for a model that reads `longest` positions.

    Each text lies between [CLS] and [SEP]. If the batch's rows fit the model, they are the rows,
    and the batching has left room in them for every piece. Otherwise each text is cut into windows
    of a row each.
    """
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


def _run_stack(
    stack: Stack, x: Cells, rows: PieceRow, batch: Batch, key: PRNGKeyArray | None = None
) -> Cells:
    keys = None if key is None else jax.random.split(key, x.shape[0])
    if batch.packing.sources.shape[0] <= stack.architecture.positions:
        return jax.vmap(stack.__call__)(x, rows, keys)
    # Windows run a few at a time, so that memory does not grow with the texts.
    window = jax.checkpoint(lambda row: stack(*row))
    at_once = None if jax.export.is_symbolic_dim(x.shape[0]) else _WINDOWS_AT_ONCE
    return jax.lax.map(window, (x, rows, keys), batch_size=at_once)


def _pool(x: Cells, layout: Layout, gates: Array, texts: int, pooling: str) -> Array:
    """Pools as sentence-transformers does, special tokens included. Windows are averaged."""
    if pooling == "max":
        lowest = jnp.full((texts, x.shape[-1]), -jnp.inf, x.dtype)
        peaks = lowest.at[jnp.where(gates > 0, layout.texts, -1)].max(x, **INSIDE)
        return jnp.where(peaks == -jnp.inf, 0, peaks)
    shares = (layout.positions == 0 if pooling == "cls" else gates).astype(x.dtype)[..., None]
    totals, counts = (segment_sums(each, layout.texts, texts) for each in (shares * x, shares))
    return totals / jnp.maximum(counts, 1)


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
