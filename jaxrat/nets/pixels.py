"""From a batch's ids to images. The table holds each pixel's mean over the training images."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch

ImageShape = tuple[int, int, int]  # Height, width, channels.


def deviations(
    means: Float[Array, "units channels"],
    batch: Batch,
    gates: Float[Array, "texts units"] | None = None,
) -> Float[Array, "texts units channels"]:
    """m (x - mu). An id is a level from 0 to 255, plus 1. An id of 0 stands for the mean."""
    shown = jnp.where(batch.ids > 0, (batch.ids - 1) / 255 - means[None], 0)
    return shown if gates is None else shown * gates[..., None]
