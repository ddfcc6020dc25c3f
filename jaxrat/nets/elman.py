"""The plain RNN, and the RCNN of Lai et al. (2015), which is made of two."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Packing


class Elman(nn.Module):
    """The plain RNN, h = tanh(W x + U h + b), which reads one way only."""

    size: int
    reverse: bool = False

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        packing: Packing,
        gates: Float[Array, "steps rows"] | None = None,
    ) -> Float[Array, "steps rows size"]:
        gated = vectors if gates is None else vectors * gates[..., None]
        project = nn.Dense(self.size, kernel_init=nn.initializers.glorot_uniform(), name="input")
        weights = self.param(
            "recurrent",
            nn.initializers.variance_scaling(0.25, "fan_in", "uniform"),
            (self.size, self.size),
        )

        def step(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            projected, resets = now
            hidden = jnp.tanh(projected + jnp.where(resets[:, None], 0, hidden) @ weights)
            return hidden, hidden

        inputs = project(gated), packing.ends if self.reverse else packing.starts
        return jax.lax.scan(step, jnp.zeros_like(inputs[0][0]), inputs, reverse=self.reverse)[1]


class LaiRCNN(nn.Module):
    """Lai et al. (2015): tanh(W [left context; word; right context] + b).

    Each context is a plain RNN's state over the words on that side, without the word itself.
    """

    size: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        packing: Packing,
        gates: Float[Array, "steps rows"] | None = None,
    ) -> Float[Array, "steps rows size"]:
        gated = vectors if gates is None else vectors * gates[..., None]
        forward = Elman(self.size, name="left")(gated, packing)
        backward = Elman(self.size, reverse=True, name="right")(gated, packing)
        left = jnp.where(packing.starts[..., None], 0, jnp.roll(forward, 1, axis=0))
        right = jnp.where(packing.ends[..., None], 0, jnp.roll(backward, -1, axis=0))
        return jnp.tanh(nn.Dense(self.size, name="join")(jnp.concatenate([left, gated, right], -1)))
