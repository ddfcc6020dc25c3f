"""Sums of packed states by segment id."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

INSIDE: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def segment_sums(
    states: Float[Array, "steps rows features"], segments: Int[Array, "steps rows"], size: int
) -> Float[Array, "size features"]:
    """A segment outside the range counts nowhere. Sums are long, so they are taken in float32."""
    totals = jnp.zeros((size, states.shape[-1])).at[segments]
    return totals.add(states.astype(jnp.float32), **INSIDE).astype(states.dtype)
