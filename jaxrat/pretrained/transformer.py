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
from jaxrat.pretrained.layers import PieceRow, Stack
from jaxrat.pretrained.pieces import Layout, lay_out
from jaxrat.pretrained.weights import split_weights, weight_shapes

# The name under which a player holds the weights that learn, so that pretrained ones can go there.
WEIGHTS = "bert"
_WINDOWS_AT_ONCE = 4

Cells = Float[Array, "rows width size"]


class Source(NamedTuple):
    """The embedding table and frozen weights that players share. `shift` is added to each word."""

    table: Float[Array, "vocabulary size"]
    frozen: Any = None
    shift: Shift | None = None


class Read(NamedTuple):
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
        source: Source,
        batch: Batch,
        gates: PerUnit | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Read:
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
        return Read(words, _pool(x, layout, cell_gates, texts, self.architecture.pooling))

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
    source: Source, weights: Any, batch: Batch, layout: Layout, blend: Array | None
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
