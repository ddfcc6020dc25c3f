"""The layers of a transformer's encoder (Vaswani et al., 2017), on one row of word pieces."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components.dropout import dropout
from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import Context, Family, Heads, gelu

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
        """The first layer brings the embeddings' norm with it, and the last any final one.

        Training, which has a `key`, unrolls the layers: a scan compiles sooner, but its gradient
        copies all that it stores.
        """
        count = len(self.layers["query"]["bias"])
        if self.first == 0:
            x = self.begin(x, row, key)
        numbers = self.first + jnp.arange(count)
        if key is None:
            each = self.layers, numbers
            x, _ = jax.lax.scan(lambda x, now: (self.layer(x, row, *now), None), x, each)
        else:
            stacked, tree = jax.tree.flatten((self.layers, numbers, jax.random.split(key, count)))
            for now in zip(*map(jnp.unstack, stacked), strict=True):
                x = self.layer(x, row, *jax.tree.unflatten(tree, now))
        return self.end(x) if self.first + count == self.architecture.layers else x

    def begin(self, x: States, row: Row, key: PRNGKeyArray | None = None) -> States:
        if "positions" in self.weights:
            x += self.weights["positions"][row.positions]
        x = normalize(self.weights["norm"], x, self.architecture.epsilon)
        return dropout(key, x, self.dropout_rate)

    def end(self, x: States) -> States:
        if not self.family.norms_first:
            return x
        last = {name: self.weights[f"last_{name}"] for name in ("weight", "bias")}
        return normalize(last, x, self.architecture.epsilon)

    def layer(
        self,
        x: States,
        row: Row,
        own: Any,
        number: Int[Array, ""],
        key: PRNGKeyArray | None = None,
        wanted: Int[Array, " cells"] | slice = np.s_[:],
    ) -> States:
        """One layer, with its `own` weights. It gives the states of only the `wanted` cells."""
        family, sizes = self.family, self.architecture

        def project(name: str, x: States) -> Heads:
            return dense(own[name], x).reshape(x.shape[0], sizes.heads, -1).swapaxes(0, 1)

        def attend(x: States) -> States:
            context = Context(sizes, self.weights, project, number, row.positions)
            scores = family.scores(project("query", x), project("key", x), context)
            if row.gates is not None:
                scores += jnp.log(row.gates)[None, None]
            related = (row.texts[:, None] == row.texts[None])[None]
            attention = jax.nn.softmax(jnp.where(related, scores, -jnp.inf)[:, wanted])
            merged = (attention @ project("value", x)).swapaxes(0, 1)
            return dense(own["merge"], merged.reshape(merged.shape[0], x.shape[1]))

        def feed(x: States) -> States:
            wide, *gate = jnp.split(dense(own["widen"], x), 1 + family.gated, axis=-1)
            return dense(own["shrink"], gelu(wide) * gate[0] if gate else gelu(wide))

        keys = (None, None) if key is None else jax.random.split(key)
        for sublayer, name, key in zip((attend, feed), ("merge", "shrink"), keys, strict=True):
            norm, read = own[f"{name}_norm"], x
            if family.norms_first:  # The embeddings' norm serves the first sublayer.
                normed = normalize(norm, x, sizes.epsilon)
                read = jnp.where((number == 0) & (sublayer is attend), x, normed)
            change = dropout(key, sublayer(read), self.dropout_rate)
            x = (x[wanted] if sublayer is attend else x) + change
            if not family.norms_first:
                x = normalize(norm, x, sizes.epsilon)
        return x


def normalize(own: Any, x: States, epsilon: float) -> States:
    centred = x - x.mean(-1, keepdims=True)
    standard = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + epsilon)
    return standard * own["weight"][None] + own["bias"][None]


def dense(own: Any, x: States) -> States:
    return x @ own["weight"].T + own["bias"][None]
