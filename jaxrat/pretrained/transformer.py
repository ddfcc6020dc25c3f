"""BERT (Devlin et al., 2019) and DistilBERT, from word pieces to one state a word."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components.dropout import dropout
from jaxrat.components.segments import segment_sums
from jaxrat.core.batch import Batch
from jaxrat.core.method import Architecture
from jaxrat.pretrained import pieces
from jaxrat.pretrained.weights import weight_shapes

# The name under which a player holds the weights, so that pretrained ones can be put there.
WEIGHTS = "bert"
_WINDOWS_AT_ONCE = 4


class Bert(nn.Module):
    """A gate blends a word's pieces with [MASK]. A word's state is the mean of its pieces'.

    At a gate of 0 the word is a single [MASK], since even its number of pieces would leak.
    """

    architecture: Architecture
    dropout_rate: float

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows pieces size"],
        batch: Batch,
        gates: Float[Array, "texts units"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "steps rows size"]:
        weights = self.param(WEIGHTS, _random_weights, self.architecture)
        steps, rows, most, size = vectors.shape
        z = batch.valid * (1.0 if gates is None else gates)
        counts = batch.valid * jnp.maximum((batch.ids > 0).sum(-1) * (z > 0), 1)
        sources, positions, texts = pieces.lay_out(counts, batch, self.architecture.positions)

        words, own = sources // most, (sources >= 0)[..., None]
        cls, sep, mask = weights["specials"][:, None, None]
        opening = batch.packing.pack(z).ravel()[words][..., None]
        x = opening * vectors.reshape(-1, size)[sources] + (1 - opening) * mask
        x = jnp.where(own, x, jnp.where((sources == pieces.CLS)[..., None], cls, sep))

        keys = None if key is None else jax.random.split(key, len(x))
        read = functools.partial(_read_row, weights, self.architecture, self.dropout_rate)
        if steps <= self.architecture.positions:
            states = jax.vmap(read)(x, positions, texts, keys)
        else:  # A few windows at a time, so that memory does not grow with the texts.
            window = jax.checkpoint(lambda row: read(*row))
            states = jax.lax.map(window, (x, positions, texts, keys), batch_size=_WINDOWS_AT_ONCE)
        totals = segment_sums(states, words, steps * rows).reshape(steps, rows, size)
        return totals / jnp.maximum(batch.packing.pack(counts), 1)[..., None]


def with_pretrained(params: Any, weights: Any) -> Any:
    """The parameters, with these weights in every BERT among them."""
    if not isinstance(params, dict):
        return params
    return {k: weights if k == WEIGHTS else with_pretrained(v, weights) for k, v in params.items()}


def _read_row(
    weights: Any,
    architecture: Architecture,
    dropout_rate: float,
    x: Float[Array, "width size"],
    positions: Int[Array, " width"],
    texts: Int[Array, " width"],
    key: PRNGKeyArray | None,
) -> Float[Array, "width size"]:
    """A piece attends to those of its own text."""

    def norm(own: Any, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        variance = jnp.mean(centred**2, -1, keepdims=True)
        standard = centred * jax.lax.rsqrt(variance + architecture.epsilon)
        return standard * own["weight"][None] + own["bias"][None]

    def dense(own: Any, x: Array) -> Array:
        return x @ own["weight"].T + own["bias"][None]

    def layer(x: Array, now: tuple[Any, PRNGKeyArray | None]) -> tuple[Array, None]:
        own, key = now
        keys = (None, None) if key is None else jax.random.split(key)
        q, k, v = (
            dense(own[name], x).reshape(x.shape[0], architecture.heads, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        related = (texts[:, None] == texts[None])[None]
        attention = jax.nn.softmax(jnp.where(related, q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf))
        attended = dense(own["merge"], (attention @ v).swapaxes(0, 1).reshape(x.shape))
        x = norm(own["merge_norm"], x + dropout(keys[0], attended, dropout_rate))
        fed = dense(own["shrink"], jax.nn.gelu(dense(own["widen"], x), approximate=False))
        return norm(own["shrink_norm"], x + dropout(keys[1], fed, dropout_rate)), None

    x = norm(weights["norm"], x + weights["positions"][positions])
    keys = None if key is None else jax.random.split(key, architecture.layers)
    return jax.lax.scan(layer, dropout(key, x, dropout_rate), (weights["layers"], keys))[0]


def _random_weights(key: PRNGKeyArray, architecture: Architecture) -> Any:
    """They only hold the place of pretrained ones."""
    shapes = weight_shapes(architecture)
    return jax.tree.map(
        lambda shape: jax.random.normal(key, shape), shapes, is_leaf=lambda x: type(x) is tuple
    )
