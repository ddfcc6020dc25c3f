"""A pretrained transformer, from word pieces to a state for each word and one for each text."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.groups import INSIDE, segment_sums
from jaxrat.core.method import Architecture
from jaxrat.core.types import PerUnit, Shift
from jaxrat.pretrained.architecture import FAMILIES
from jaxrat.pretrained.layers import Row, Stack
from jaxrat.pretrained.pieces import Layout, lay_out
from jaxrat.pretrained.weights import split_weights, weight_shapes

# The name under which a player holds the weights that learn, so that pretrained ones can go there.
WEIGHTS = "bert"
_WINDOWS_AT_ONCE = 4

Cells = Float[Array, "rows width size"]


class Source(NamedTuple):
    """What the players share: the table of pieces, and the frozen weights. `shift` moves a word."""

    table: Float[Array, "vocabulary size"]
    frozen: Any = None
    shift: Shift | None = None


class Read(NamedTuple):
    """A word's state is the mean of its pieces'. A text's is pooled as the model's own is."""

    words: Float[Array, "steps rows size"]
    texts: Float[Array, "texts size"]


class Transformer(nn.Module):
    """Its top `tuned` layers are its own parameters, or all of its weights if that is None.

    If it `cuts`, a gate scales the attention that a word gets, and at 0 the word is cut out of the
    text. Otherwise a gate blends the word with [MASK], and at 0 it is a single [MASK], since even
    its number of pieces would leak.
    """

    architecture: Architecture
    dropout_rate: float = 0.0
    tuned: int | None = None
    cuts: bool = False

    @nn.compact
    def __call__(
        self,
        source: Source,
        batch: Batch,
        gates: PerUnit | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Read:
        own = {} if self.tuned == 0 else self.param(WEIGHTS, self._placeholder)
        weights, z = (source.frozen or {}) | own, batch.valid * (1.0 if gates is None else gates)
        counts = piece_counts(batch) * (z > 0) if self.cuts else piece_counts(batch, z > 0)
        layout = lay_out(counts, batch, self.architecture.positions)
        opening = jnp.where(layout.words >= 0, z.ravel()[layout.words], 1)
        scaling = opening if self.cuts and gates is not None else None
        rows = Row(layout.positions, layout.texts, scaling)

        if batch.frozen is not None and gates is None and source.shift is None:
            x = batch.frozen[layout.places].astype(weights["specials"].dtype)
        else:
            x = piece_vectors(source, weights, batch, layout, None if self.cuts else opening)
            if source.frozen:
                x = _through(self._stack(weights, source.frozen["layers"]), x, rows, batch)
        if own:
            first = self.architecture.layers - len(own["layers"]["query"]["bias"])
            x = _through(self._stack(weights, own["layers"], first), x, rows, batch, key)

        (steps, height), texts = batch.packing.sources.shape, counts.shape[0]
        slots = jnp.where(layout.words >= 0, batch.packing.slots.ravel()[layout.words], -1)
        totals = segment_sums(x, slots, steps * height).reshape(steps, height, -1)
        words = totals / jnp.maximum(batch.packing.pack(counts), 1)[..., None]
        return Read(words, _pooled(x, layout, opening, texts, self.architecture.pooling))

    @nn.nowrap
    def _stack(self, weights: Any, layers: Any, first: int = 0) -> Stack:
        sizes = self.architecture
        return Stack(FAMILIES[sizes.family], sizes, weights, layers, first, self.dropout_rate)

    @nn.nowrap
    def _placeholder(self, key: PRNGKeyArray) -> Any:
        return split_weights(blank_weights(self.architecture), self.tuned)[1]


def frozen_states(
    architecture: Architecture, source: Source, batch: Batch
) -> Float[Array, "cells size"]:
    """What the frozen layers make of whole texts, for `Batch.frozen`."""
    layout = lay_out(piece_counts(batch), batch, architecture.positions)
    stack = Stack(
        FAMILIES[architecture.family], architecture, source.frozen, source.frozen["layers"]
    )
    x = piece_vectors(source, source.frozen, batch, layout, None)
    x = _through(stack, x, Row(layout.positions, layout.texts), batch)
    return segment_sums(x, layout.places, batch.packing.sources.size)


def piece_counts(batch: Batch, shown: Any = True) -> Array:
    """A word with no piece, or one that is not `shown`, still takes a place."""
    return batch.valid * jnp.maximum((batch.ids > 0).sum(-1) * shown, 1)


def blank_weights(architecture: Architecture) -> Any:
    """They only hold the place of pretrained ones."""
    return jax.tree.map(jnp.zeros, weight_shapes(architecture), is_leaf=lambda x: type(x) is tuple)


def with_pretrained(params: Any, weights: Any) -> Any:
    """The parameters, with these weights in every transformer among them."""
    if not isinstance(params, dict):
        return params
    return {k: weights if k == WEIGHTS else with_pretrained(v, weights) for k, v in params.items()}


def piece_vectors(
    source: Source, weights: Any, batch: Batch, layout: Layout, blend: Array | None
) -> Cells:
    cls, sep, mask = weights["specials"][:, None, None]
    ids = batch.ids.reshape(-1, batch.ids.shape[-1])[layout.words, layout.pieces]
    x = source.table[ids].astype(cls.dtype)
    if source.shift is not None:
        x += source.shift.reshape(-1, x.shape[-1])[layout.words]
    if blend is not None:
        x = blend[..., None] * x + (1 - blend[..., None]) * mask
    marks = jnp.where((layout.positions == 0)[..., None], cls, sep)
    return jnp.where((layout.words >= 0)[..., None], x, marks)


def _through(
    stack: Stack, x: Cells, rows: Row, batch: Batch, key: PRNGKeyArray | None = None
) -> Cells:
    keys = None if key is None else jax.random.split(key, x.shape[0])
    if batch.packing.sources.shape[0] <= stack.architecture.positions:
        return jax.vmap(stack.__call__)(x, rows, keys)
    # A few windows at a time, so that memory does not grow with the texts.
    window = jax.checkpoint(lambda row: stack(*row))
    at_once = None if jax.export.is_symbolic_dim(x.shape[0]) else _WINDOWS_AT_ONCE
    return jax.lax.map(window, (x, rows, keys), batch_size=at_once)


def _pooled(x: Cells, layout: Layout, gates: Array, texts: int, pooling: str) -> Array:
    """As sentence-transformers does, with the marks. A long text's windows are averaged."""
    if pooling == "max":
        lowest = jnp.full((texts, x.shape[-1]), -jnp.inf, x.dtype)
        peaks = lowest.at[jnp.where(gates > 0, layout.texts, -1)].max(x, **INSIDE)
        return jnp.where(peaks == -jnp.inf, 0, peaks)
    shares = (layout.positions == 0 if pooling == "cls" else gates).astype(x.dtype)[..., None]
    totals, counts = (segment_sums(each, layout.texts, texts) for each in (shares * x, shares))
    return totals / jnp.maximum(counts, 1)
