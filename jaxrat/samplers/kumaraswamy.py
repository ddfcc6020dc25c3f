"""The Kumaraswamy distribution on (0, 1): F(x) = 1 - (1 - x^a)^b, for shapes a, b > 0.

Everything goes through the log of the cumulative hazard, H(x) = -b log(1 - x^a), which neither
rounds to 0 nor overflows where the textbook formulas do.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxrat.samplers._arguments import broadcast_floats
from jaxrat.samplers._log_space import log1mexp, log_cdf_from_log_hazard, log_hazard_from_log_cdf

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float


def kumaraswamy_quantile(
    u: Float[ArrayLike, "..."], a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """The inverse CDF, (1 - (1 - u)^(1/b))^(1/a). For uniform u, a reparameterised draw.

    Equation 5 of Bastings et al. (2019).

    >>> round(float(kumaraswamy_quantile(0.5, 30.0, 2.0**30)), 5)
    0.49393
    """
    u, a, b = broadcast_floats(u, a, b)
    log_hazard = jnp.log(-jnp.log1p(-_interior(u)))
    x = jnp.exp(log_cdf_from_log_hazard(log_hazard - jnp.log(b)) / a)
    return _pin_ends(u, x)


def kumaraswamy_cdf(
    x: Float[ArrayLike, "..."], a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """P(K <= x).

    >>> round(float(kumaraswamy_cdf(0.5, 2.0, 2.0)), 5)
    0.4375
    """
    x, a, b = broadcast_floats(x, a, b)
    return _pin_ends(x, jnp.exp(log_cdf_from_log_hazard(log_hazard(_interior(x), a, b))))


def kumaraswamy_log_prob(
    x: Float[ArrayLike, "..."], a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """The log density, log(a b x^(a-1) (1 - x^a)^(b-1)); minus infinity outside [0, 1].

    Draws do round to 0 and 1, so these count as the nearest float inside, and stay finite.

    >>> round(float(jnp.exp(kumaraswamy_log_prob(0.5, 2.0, 2.0))), 5)
    1.5
    """
    x, a, b = broadcast_floats(x, a, b)
    floats = jnp.finfo(x.dtype)
    log_x = jnp.log(jnp.select([x <= floats.tiny, x >= 1], [floats.tiny, 1 - floats.epsneg], x))
    log_density = jnp.log(a) + jnp.log(b) + (a - 1) * log_x + (b - 1) * log1mexp(a * log_x)
    return jnp.where((x < 0) | (x > 1), -jnp.inf, log_density)


def kumaraswamy_mean(a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """The mean, b B(1 + 1/a, b).

    >>> round(float(kumaraswamy_mean(0.5, 0.5)), 4)
    0.5333
    """
    a, b = broadcast_floats(a, b)
    # The mean is G(1 + s) G(1 + t) / G(1 + s + t), symmetric in s = 1/a and t = b.
    ordered = 1 / a < b
    small, large = jnp.where(ordered, 1 / a, b), jnp.where(ordered, b, 1 / a)
    log_mean = gammaln(1 + small) - _log_rising_factorial(1 + large, small)
    return jnp.exp(jnp.minimum(log_mean, 0.0))


def log_hazard(
    x: Float[ArrayLike, "..."], a: Float[Array, "..."], b: Float[Array, "..."]
) -> Float[Array, "..."]:
    """log(-log P(K > x)), for x strictly inside (0, 1)."""
    return jnp.log(b) + log_hazard_from_log_cdf(a * jnp.log(x))


def _log_rising_factorial(x: Float[Array, "..."], n: Float[Array, "..."]) -> Float[Array, "..."]:
    """log G(x + n) - log G(x), for x >= 1, without subtracting two large log-gammas."""
    shift = 12  # From here on, three terms of Stirling's series are good to 1e-11.
    y = x + shift

    def series(t: Float[Array, "..."]) -> Float[Array, "..."]:
        r = 1 / t
        return r / 12 - r**3 / 360 + r**5 / 1260

    shifted = (y - 0.5) * jnp.log1p(n / y) + n * (jnp.log(y + n) - 1) + series(y + n) - series(y)
    return shifted - sum(jnp.log1p(n / (x + i)) for i in range(shift))


def _interior(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """x, with a harmless stand-in wherever `_pin_ends` will replace the result."""
    return jnp.where((x <= 0) | (x >= 1), 0.5, x)


def _pin_ends(x: Float[Array, "..."], y: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.select([x <= 0, x >= 1], [0.0, 1.0], y)
