"""A convolutional encoder. A state sees only its neighbours, so it says where evidence lies."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxrat.core.batch import Packing


class Convolution(nn.Module):
    """ReLU of a centred window of `gates * vectors`, with zeros beyond each text's ends."""

    size: int
    width: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        packing: Packing,
        gates: Float[Array, "steps rows"] | None = None,
    ) -> Float[Array, "steps rows size"]:
        features = vectors.shape[-1]
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (self.width, features, self.size)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.size,))
        if gates is not None:
            vectors *= gates[..., None]
        text = packing.texts
        shifts = [tap - (self.width - 1) // 2 for tap in range(self.width)]

        def neighbour(values: Array, shift: int) -> Array:
            same = (_shifted(text + 1, shift) == text + 1)[..., None]
            return jnp.where(same, _shifted(values, shift), 0)

        # The shifts go on whichever side of the product is narrower.
        if features <= self.size:
            windows = jnp.concatenate([neighbour(vectors, shift) for shift in shifts], -1)
            sums = windows @ kernel.reshape(-1, self.size)
        else:
            taps = [vectors @ tap for tap in kernel]
            sums = functools.reduce(jnp.add, map(neighbour, taps, shifts))
        return nn.relu(sums + bias[None, None])


def _shifted(values: Shaped[Array, "steps ..."], shift: int) -> Shaped[Array, "steps ..."]:
    """At each step, the value `shift` steps on, or 0 beyond the ends."""
    padded = jnp.pad(values, [(abs(shift), abs(shift))] + [(0, 0)] * (values.ndim - 1))
    return jax.lax.slice_in_dim(padded, abs(shift) + shift, abs(shift) + shift + values.shape[0])
