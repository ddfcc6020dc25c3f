"""The classifier that sees only a mask, for the instance weights of Bai et al. (2021)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch

_PLACES = 400  # From each end of a text.


class MaskClassifier(nn.Module):
    """P(y | m) as a shift of the prior's logits. It sees where the mask is, and never the input."""

    classes: int
    pixels: int | None

    @nn.compact
    def __call__(self, mask: Float[Array, "texts units"], batch: Batch) -> Array:
        if not self.pixels:
            places = jnp.arange(_PLACES)[None]
            lengths = batch.valid[:, : mask.shape[1]].sum(-1, keepdims=True)
            both_ways = (
                jnp.take_along_axis(mask, index, 1, mode="clip") * (places < lengths)
                for index in (places, lengths - 1 - places)
            )
            mask = jnp.concatenate(list(both_ways), -1)
        hidden = nn.relu(nn.Dense(64, kernel_init=nn.initializers.normal(0.1))(mask))
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(hidden)
