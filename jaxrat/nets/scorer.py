"""The similarity phi between a word's state and a learnt query, whose softmax is the attention."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.nets.pooling import States

SIMILARITIES = ("additive", "dot")


class Scorer(nn.Module):
    """`additive` is v . tanh(W1 h + W2 Q), with W2 Q as a bias. `dot` is h . Q / sqrt(m)."""

    similarity: str

    @nn.compact
    def __call__(self, states: States) -> Float[Array, "steps rows"]:
        size = states.shape[-1]
        if self.similarity == "dot":
            return states @ self.param("query", nn.initializers.normal(1.0), (size,)) / size**0.5
        hidden = jnp.tanh(nn.Dense(max(size // 2, 1), name="hidden")(states))
        return nn.Dense(1, use_bias=False, name="v")(hidden)[..., 0]
