"""The stretch-and-rectify step of Louizos et al. (2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp

from jaxrat.samplers._arguments import broadcast_floats

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float

LOW, HIGH = -0.1, 1.1


def stretch_and_rectify(
    x: Float[ArrayLike, "..."], low: float = LOW, high: float = HIGH
) -> Float[Array, "..."]:
    """Stretches (0, 1) to (low, high) and clips to [0, 1], which puts mass on exactly 0 and 1.

    Equations 10b and 10c of Bastings et al. (2019).

    >>> stretch_and_rectify(jnp.array([0.05, 0.5, 0.95])).round(3).tolist()
    [0.0, 0.5, 1.0]
    """
    x, start, end = broadcast_floats(x, low, high)
    return jnp.clip(start + (end - start) * x, 0.0, 1.0)


def unstretch(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """The point of (0, 1) that the standard stretch moves to z."""
    return (z - LOW) / (HIGH - LOW)


def rectified_log_prob(
    z: Float[Array, "..."],
    log_p0: Float[Array, "..."],
    log_p1: Float[Array, "..."],
    base_log_density: Float[Array, "..."],
) -> Float[Array, "..."]:
    """The log mass at 0 and 1, and between them the density of the base law at `unstretch(z)`."""
    between = base_log_density - jnp.log(HIGH - LOW)
    return jnp.select([z == 0, z == 1, (z < 0) | (z > 1)], [log_p0, log_p1, -jnp.inf], between)
