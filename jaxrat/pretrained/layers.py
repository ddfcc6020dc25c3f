"""The layers of a transformer's encoder (Vaswani et al., 2017), on one row of word pieces."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components.dropout import dropout
from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import Context, Family, Heads

States = Float[Array, "width size"]


class Row(NamedTuple):
    """A piece attends to those of its own text, and to each in proportion to its gate."""

    positions: Int[Array, " width"]
    texts: Int[Array, " width"]
    gates: Float[Array, " width"] | None = None


class Stack(NamedTuple):
    """Some consecutive `layers`, from number `first` on. `weights` are those outside any layer."""

    family: Family
    architecture: Architecture
    weights: Any
    layers: Any
    first: int = 0
    dropout_rate: float = 0.0

    def __call__(self, x: States, row: Row, key: PRNGKeyArray | None = None) -> States:
        """The first layer brings the embeddings' norm with it, and the last any final one."""
        count, epsilon = len(self.layers["query"]["bias"]), self.architecture.epsilon
        if self.first == 0:
            if "positions" in self.weights:
                x += self.weights["positions"][row.positions]
            x = dropout(key, normalize(self.weights["norm"], x, epsilon), self.dropout_rate)
        keys = None if key is None else jax.random.split(key, count)
        each = self.layers, self.first + jnp.arange(count), keys
        x, _ = jax.lax.scan(lambda x, now: (self._layer(x, row, *now), None), x, each)
        if self.family.norms_first and self.first + count == self.architecture.layers:
            x = normalize({k: self.weights[f"last_{k}"] for k in ("weight", "bias")}, x, epsilon)
        return x

    def _layer(
        self, x: States, row: Row, own: Any, number: Int[Array, ""], key: PRNGKeyArray | None
    ) -> States:
        family, sizes = self.family, self.architecture

        def project(name: str, x: States) -> Heads:
            return _dense(own[name], x).reshape(x.shape[0], sizes.heads, -1).swapaxes(0, 1)

        def attend(x: States) -> States:
            context = Context(sizes, self.weights, project, number, row.positions)
            scores = family.scores(project("query", x), project("key", x), context)
            if row.gates is not None:
                scores += jnp.log(row.gates)[None, None]
            related = (row.texts[:, None] == row.texts[None])[None]
            attention = jax.nn.softmax(jnp.where(related, scores, -jnp.inf))
            merged = (attention @ project("value", x)).swapaxes(0, 1).reshape(x.shape)
            return _dense(own["merge"], merged)

        def feed(x: States) -> States:
            wide, *gate = jnp.split(_dense(own["widen"], x), 1 + family.gated, axis=-1)
            wide *= (1 + jax.lax.erf(wide * 0.5**0.5)) / 2  # jax.nn.gelu takes twice as long.
            return _dense(own["shrink"], wide * gate[0] if gate else wide)

        keys = (None, None) if key is None else jax.random.split(key)
        for sublayer, name, key in zip((attend, feed), ("merge", "shrink"), keys, strict=True):
            norm, read = own[f"{name}_norm"], x
            if family.norms_first:  # The embeddings' norm serves the first sublayer.
                normed = normalize(norm, x, sizes.epsilon)
                read = jnp.where((number == 0) & (sublayer is attend), x, normed)
            x += dropout(key, sublayer(read), self.dropout_rate)
            if not family.norms_first:
                x = normalize(norm, x, sizes.epsilon)
        return x


def normalize(own: Any, x: States, epsilon: float) -> States:
    centred = x - x.mean(-1, keepdims=True)
    standard = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + epsilon)
    return standard * own["weight"][None] + own["bias"][None]


def _dense(own: Any, x: States) -> States:
    return x @ own["weight"].T + own["bias"][None]
