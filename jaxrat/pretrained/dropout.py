"""Dropout that spends one random byte on a decision, where Flax's spends four."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


def dropout(key: PRNGKeyArray | None, x: Float[Array, "..."], rate: float) -> Float[Array, "..."]:
    """Zeroes entries at `rate`, rounded to 1/256, and keeps the mean. Without a key, it is off."""
    level = min(round(rate * 256), 255)
    if key is None or level == 0:
        return x
    *rows, size = x.shape
    words = jax.random.bits(key, (*rows, -(-size // 4)), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*rows, -1)[..., :size]
    return jnp.where(draws >= level, x * (256 / (256 - level)), 0)


def dropout_by_row(
    key: PRNGKeyArray | None, x: Float[Array, "steps rows f"], rate: float
) -> Float[Array, "steps rows f"]:
    """Applies dropout so that empty rows, added for more devices, do not change others' noise."""
    return dropout(key, x.swapaxes(0, 1), rate).swapaxes(0, 1)
