"""HardKuma (Bastings et al., 2019): a Kumaraswamy stretched to (-0.1, 1.1) and rectified."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxrat.samplers._arguments import broadcast_floats
from jaxrat.samplers._log_space import log1mexp, log_cdf_from_log_hazard
from jaxrat.samplers.kumaraswamy import (
    kumaraswamy_log_prob,
    kumaraswamy_mean,
    kumaraswamy_quantile,
    log_hazard,
)
from jaxrat.samplers.stretch import rectified_log_prob, stretch_and_rectify, unstretch

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray


def hardkuma_sample(
    key: PRNGKeyArray, a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """One reparameterised draw in [0, 1] for each pair of shapes. Equation 10.

    >>> z = hardkuma_sample(jax.random.key(0), jnp.full(1000, 0.5), 0.5)
    >>> float(z.min()), float(z.max())
    (0.0, 1.0)
    """
    a, b = broadcast_floats(a, b)
    u = jax.random.uniform(key, a.shape, a.dtype)
    return stretch_and_rectify(kumaraswamy_quantile(u, a, b))


def hardkuma_masses(
    a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]:
    """P(z = 0), P(z = 1) and P(0 < z < 1). Equations 8, 9 and 27.

    >>> [round(float(p), 4) for p in hardkuma_masses(1.0, 1.0)]
    [0.0833, 0.0833, 0.8333]
    """
    log_p0, log_p1, log_pc = _log_masses(*broadcast_floats(a, b))
    return jnp.exp(log_p0), jnp.exp(log_p1), jnp.exp(log_pc)


def hardkuma_log_prob(
    z: Float[ArrayLike, "..."], a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """The log mass at z = 0 and z = 1, and the log density between them. Equation 24.

    >>> round(float(hardkuma_log_prob(1.0, 0.0708, 3.5888)), 3)
    -18.277
    """
    z, a, b = broadcast_floats(z, a, b)
    log_p0, log_p1, _ = _log_masses(a, b)
    return rectified_log_prob(z, log_p0, log_p1, kumaraswamy_log_prob(unstretch(z), a, b))


def hardkuma_deterministic(
    a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """The test-time gate of section 5: the likeliest of 0, 1 and "between".

    "Between" stands for the mean of the Kumaraswamy before it is stretched.

    >>> hardkuma_deterministic(jnp.array([0.1, 1.0]), jnp.array([1.0, 0.1])).tolist()
    [0.0, 1.0]
    """
    a, b = broadcast_floats(a, b)
    log_p0, log_p1, log_pc = _log_masses(a, b)
    between = log_pc > jnp.maximum(log_p0, log_p1)
    return jnp.select([between, log_p0 > log_p1], [kumaraswamy_mean(a, b), 0.0], 1.0)


def opening(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """Returns an open gate's value: 1, or the Kumaraswamy's mean if 0 < z < 1 is likelier."""
    _, p_one, p_between = hardkuma_masses(a, b)
    return jnp.where(p_between > p_one, kumaraswamy_mean(a, b), 1.0)


def _log_masses(
    a: Float[Array, "..."], b: Float[Array, "..."]
) -> tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]:
    at_zero = log_hazard(unstretch(jnp.zeros((), a.dtype)), a, b)
    at_one = log_hazard(unstretch(jnp.ones((), a.dtype)), a, b)
    # P(between) = P(z > 0) P(z < 1 | z > 0), because 1 - p0 - p1 would cancel to nothing.
    across = at_one + log1mexp(at_zero - at_one)
    log_pc = log_cdf_from_log_hazard(across) - jnp.exp(at_zero)
    return log_cdf_from_log_hazard(at_zero), -jnp.exp(at_one), log_pc
