"""A convolutional encoder. A state sees only its neighbours, so it says where evidence lies."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrat.batch import Packing


class Convolution(nn.Module):
    """ReLU of a centred window of `gates * vectors`, with zeros beyond each text's ends."""

    size: int
    width: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps lanes features"],
        packing: Packing,
        gates: Float[Array, "steps lanes"] | None = None,
    ) -> Float[Array, "steps lanes size"]:
        features = vectors.shape[-1]
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (self.width, features, self.size)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.size,))
        if gates is not None:
            vectors *= gates[..., None]
        places, sources = _in_one_row(packing, gap=self.width // 2)
        row = jnp.take(vectors.reshape(-1, features), sources, axis=0, fill_value=0)
        layout = ("NHC", "HIO", "NHC")
        sums = jax.lax.conv_general_dilated(
            row[None], kernel, [1], "SAME", dimension_numbers=layout
        )
        return nn.relu(jnp.take(sums[0], places, axis=0, fill_value=0) + bias[None, None])


def _in_one_row(packing: Packing, gap: int) -> tuple[Int[Array, "steps lanes"], Int[Array, " row"]]:
    """Indices into a row of all texts with gaps between, and back. Padding points past both."""
    (texts, units), cells = packing.slots.shape, packing.sources.size
    widths = jnp.sum(packing.slots < cells, axis=1) + gap
    text, unit = jnp.divmod(packing.sources, units)
    length = cells + texts * gap
    places = jnp.take(jnp.cumsum(widths) - widths, text, fill_value=length) + unit
    return places, jnp.full(length, cells).at[places.ravel()].set(jnp.arange(cells), mode="drop")
