"""The layers of a transformer (Vaswani et al., 2017), on one row of word pieces."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.core.method import Architecture
from jaxrat.pretrained.dropout import dropout
from jaxrat.pretrained.family import (
    ACTIVATIONS,
    Context,
    Family,
    Heads,
    Scores,
    States,
    Sublayer,
    dense,
    dot_product,
)

# The log of a closed gate. It is finite, so a piece that sees only closed gates is spared a NaN.
_CLOSED = -1e30


class PieceRow(NamedTuple):
    """One row of pieces. Each attends to the pieces of its text, in proportion to their gates."""

    positions: Int[Array, " width"]
    texts: Int[Array, " width"]
    gates: Float[Array, " width"] | None = None


class Stack(NamedTuple):
    """Some consecutive `layers`, from number `first` on. `weights` are those outside any layer.

    A decoder's layers also attend to `encoded`, which holds an encoder's states and their row.
    """

    family: Family
    architecture: Architecture
    weights: Any
    layers: Any
    first: int = 0
    dropout_rate: float = 0.0
    encoded: tuple[States, PieceRow] | None = None

    def __call__(self, x: States, row: PieceRow, key: PRNGKeyArray | None = None) -> States:
        """Runs the layers, with the embeddings' norm before the first and any final norm last.

        Training, which has a `key`, unrolls the layers: a scan compiles sooner, but its gradient
        copies all that it stores.
        """
        count = len(self.layers["query"]["bias"])
        if self.first == 0:
            x = self.begin(x, row.positions, key)
        numbers = self.first + jnp.arange(count)
        if key is None:
            each = self.layers, numbers
            x, _ = jax.lax.scan(lambda x, inputs: (self.layer(x, row, *inputs), None), x, each)
        else:
            stacked, tree = jax.tree.flatten((self.layers, numbers, jax.random.split(key, count)))
            for inputs in zip(*map(jnp.unstack, stacked), strict=True):
                x = self.layer(x, row, *jax.tree.unflatten(tree, inputs))
        return self.end(x) if self.first + count == self.architecture.layers else x

    def begin(
        self,
        x: Float[Array, "width table_size"],
        positions: Int[Array, " width"],
        key: PRNGKeyArray | None = None,
    ) -> States:
        """Adds the positions to the embeddings, and applies their norm and any projection."""
        if "positions" in self.weights:
            x += self.weights["positions"][positions]
        x = dropout(key, self._normalize(self.weights["norm"], x), self.dropout_rate)
        return dense(self.weights["projection"], x) if "projection" in self.weights else x

    def end(self, x: States) -> States:
        if not self.family.final_norm:
            return x
        return self._normalize({k: self.weights[f"last_{k}"] for k in ("weight", "bias")}, x)

    def layer(
        self,
        x: States,
        row: PieceRow,
        weights: Any,
        number: Int[Array, ""],
        key: PRNGKeyArray | None = None,
        wanted: Int[Array, " cells"] | slice = np.s_[:],
    ) -> States:
        """Runs one layer, and returns the states of the `wanted` cells."""
        family, sizes = self.family, self.architecture

        def project(name: str, x: States) -> Heads:
            return split_heads(dense(weights[name], x), sizes.heads)

        context = Context(sizes, self.weights, project, number, row.positions)

        def attend(x: States) -> States:
            scores = family.scores(project("query", x), project("key", x), context)
            attention = jax.nn.softmax(_mask_scores(scores, row.texts, row)[:, wanted])
            return dense(weights["merge"], join_heads(attention @ project("value", x)))

        def attend_to_encoder(states: States, encoder_row: PieceRow, x: States) -> States:
            scores = dot_product(project("cross_query", x), project("cross_key", states), context)
            attention = jax.nn.softmax(_mask_scores(scores, row.texts[wanted], encoder_row))
            values = project("cross_value", states)
            return dense(weights["cross_merge"], join_heads(attention @ values))

        def feed(x: States) -> States:
            return feed_forward(weights, x, sizes.activation, family.gated)

        def add(change: Callable[[States], States], name: str, key: Any, x: States) -> States:
            sublayer = Sublayer(
                change=lambda x: dropout(key, change(x), self.dropout_rate),
                norm=functools.partial(self._normalize, weights[f"{name}_norm"]),
                skip=lambda x: x[wanted] if change is attend else x,
                follows_embeddings=(number == 0) & (change is attend),
            )
            return family.residual(sublayer, x)

        attend_key, feed_key = (None, None) if key is None else jax.random.split(key)
        x = add(attend, "merge", attend_key, x)
        if self.encoded:
            x = add(functools.partial(attend_to_encoder, *self.encoded), "cross_merge", None, x)
        return add(feed, "shrink", feed_key, x)

    def _normalize(self, weights: Any, x: States) -> States:
        return self.family.norm(weights, x, self.architecture.epsilon)


def feed_forward(weights: Any, x: States, activation: str, gated: bool) -> States:
    """Applies a layer's feed-forward network, which is a GLU if it is `gated`."""
    wide, *gate = jnp.split(dense(weights["widen"], x), 1 + gated, axis=-1)
    active = ACTIVATIONS[activation](wide)
    return dense(weights["shrink"], active * gate[0] if gate else active)


def log_gates(gates: Float[Array, "... width"]) -> Float[Array, "... width"]:
    """Returns what the gates add to the attention scores of their pieces."""
    return jnp.maximum(jnp.log(gates), _CLOSED)


def split_heads(x: States, heads: int) -> Heads:
    return x.reshape(x.shape[0], heads, -1).swapaxes(0, 1)


def _mask_scores(scores: Scores, query_texts: Int[Array, " queries"], keys: PieceRow) -> Scores:
    """Adds the log of each key's gate to the scores, and masks the keys of other texts."""
    if keys.gates is not None:
        scores += log_gates(keys.gates)[None, None]
    return jnp.where((query_texts[:, None] == keys.texts[None])[None], scores, -jnp.inf)


def join_heads(heads: Heads) -> States:
    count, width, size = heads.shape
    return heads.swapaxes(0, 1).reshape(width, count * size)
