"""Forms of log(1 - exp x) that keep their precision, and finite gradients, in float32.

Each branch of a `where` gets an input on which it is finite: the branch that is not taken still
has its gradient multiplied by zero.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float

# Below this, a two-term series is exact in double precision.
_SERIES_BELOW = -20.0


def log1mexp(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(1 - exp x), for x < 0."""
    near_zero = x > -math.log(2)
    near = jnp.log(-jnp.expm1(jnp.where(near_zero, x, -1.0)))
    far = jnp.log1p(-jnp.exp(jnp.where(near_zero, -1.0, x)))
    return jnp.where(near_zero, near, far)


def log_hazard_from_log_cdf(log_cdf: Float[Array, "..."]) -> Float[Array, "..."]:
    """log H from log F, where H = -log(1 - F) is the cumulative hazard."""
    small = log_cdf < _SERIES_BELOW
    exact = jnp.log(-log1mexp(jnp.where(small, -1.0, log_cdf)))
    return jnp.where(small, log_cdf + jnp.exp(log_cdf) / 2, exact)


def log_cdf_from_log_hazard(log_hazard: Float[Array, "..."]) -> Float[Array, "..."]:
    """log F from log H: the inverse of `log_hazard_from_log_cdf`."""
    small = log_hazard < _SERIES_BELOW
    # Past exp(7), 1 - F is below the smallest double.
    hazard = jnp.exp(jnp.minimum(log_hazard, 7.0))
    return jnp.where(small, log_hazard - hazard / 2, log1mexp(-jnp.where(small, 1.0, hazard)))
