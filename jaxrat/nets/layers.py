"""Layers with no weights: looking up word vectors, and pooling states by text or by unit."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.batch import Batch, Units
from jaxrat.core.groups import INSIDE, segment_sums

States = Float[Array, "steps rows features"]
Gates = Float[Array, "texts units"]


def embed(table: Float[Array, "vocabulary size"], batch: Batch) -> Float[Array, "steps rows size"]:
    """Sums each word's pieces and divides by the root of their number, which keeps their scale."""
    ids = batch.packing.pack(batch.ids)
    present = ids > 0  # Row 0 stands for no piece.
    weights = present / jnp.sqrt(jnp.maximum(present.sum(-1, keepdims=True), 1))
    weights = weights.astype(table.dtype)
    pieces = [table[ids[..., i]] * weights[..., i, None] for i in range(ids.shape[-1])]
    return sum(pieces[1:], pieces[0])


def pool_by_unit(states: States, units: Units) -> Float[Array, "texts units features"]:
    """Returns each word's state, or the maximum over each sentence's states."""
    batch = units.batch
    if not units.by_sentence:
        return batch.packing.unpack(states)
    texts, columns = batch.valid.shape
    groups = jnp.arange(texts)[:, None] * columns + batch.sentences
    return _maxima(states, batch, groups, batch.valid, texts * columns).reshape(texts, columns, -1)


def weighted_mean(
    states: States, batch: Batch, weights: Gates, least: float = 1e-12
) -> Float[Array, "texts features"]:
    """Returns each text's weighted mean.

    Weights that sum to less than `least` are not scaled up.
    """
    weights /= jnp.maximum(weights.sum(-1, keepdims=True), least)
    texts = batch.packing.texts
    return segment_sums(states * batch.packing.pack(weights)[..., None], texts, weights.shape[0])


def _final(states: States, batch: Batch, gates: Gates | None) -> Float[Array, "texts features"]:
    forward, backward = jnp.split(states, 2, axis=-1)
    ends = batch.packing.at_last_unit(forward), batch.packing.at_first_unit(backward)
    return jnp.concatenate(ends, -1)


def _max(states: States, batch: Batch, gates: Gates | None) -> Float[Array, "texts features"]:
    return _max_kept(states, batch, None)


def _max_kept(states: States, batch: Batch, gates: Gates | None) -> Float[Array, "texts features"]:
    counted = batch.valid if gates is None else batch.valid & (gates > 0)
    texts = counted.shape[0]
    return _maxima(states, batch, jnp.arange(texts)[:, None], counted, texts)


def _mean(states: States, batch: Batch, gates: Gates | None) -> Float[Array, "texts features"]:
    return weighted_mean(states, batch, batch.valid * (1.0 if gates is None else gates), least=1)


def _maxima(
    states: States,
    batch: Batch,
    groups: Int[Array, "texts #units"],
    counted: Bool[Array, "texts units"],
    size: int,
) -> Float[Array, "size features"]:
    """Returns the maximum over each group's counted words, or zeros if it has none."""
    index = batch.packing.pack(jnp.where(counted, groups + 1, 0)) - 1
    lowest = jnp.full((size, states.shape[-1]), -jnp.inf, states.dtype)
    peaks = lowest.at[index].max(states, **INSIDE)
    return jnp.where(peaks == -jnp.inf, 0, peaks)


POOLINGS = {"final": _final, "max": _max, "max_kept": _max_kept, "mean": _mean}
