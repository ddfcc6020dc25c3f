"""Promotion and checks that every sampler applies to its arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

_COLDEST = 1e-6  # A draw is as good as hard here, and its gradients are still finite.


def broadcast_floats(*values: ArrayLike) -> list[Float[Array, "..."]]:
    """Returns the values in one shape and one float type, of at least single precision."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(float, *arrays), jnp.float32)
    return jnp.broadcast_arrays(*(array.astype(dtype) for array in arrays))


def broadcast_rows(
    scores: ArrayLike, k: ArrayLike, valid: ArrayLike | None
) -> tuple[Real[Array, "... units"], Int[Array, "... 1"], Bool[Array, "... units"]]:
    """Broadcasts the scores, k and `valid` to the same rows."""
    k = jnp.maximum(jnp.asarray(k)[..., None], 0)
    scores, _, valid = jnp.broadcast_arrays(
        jnp.asarray(scores), k, jnp.asarray(True if valid is None else valid, bool)
    )
    return scores, jnp.broadcast_to(k, (*scores.shape[:-1], 1)), valid


def checked_temperature(temperature: ArrayLike) -> Float[Array, "..."]:
    """Returns the temperature as an array, and refuses one of 0 or less.

    A traced value cannot raise without stalling every step on the host. A traced 0 is raised to
    `_COLDEST`, so a schedule may end at 0. A traced value below 0 raises under `checkify`.
    """
    message = "temperature must be above 0, but is {}"
    if isinstance(temperature, jax.core.Tracer):
        checkify.debug_check(jnp.all(temperature >= 0), message, jnp.min(temperature))
    elif not np.all(np.asarray(temperature) > 0):
        raise ValueError(message.format(temperature))
    return jnp.maximum(broadcast_floats(temperature)[0], _COLDEST)


def finite_logits(logits: Float[Array, "..."]) -> Float[Array, "..."]:
    """Replaces infinite logits, whose gradients are NaN, by ones that draw the same."""
    return jnp.clip(logits, -1e20, 1e20)
