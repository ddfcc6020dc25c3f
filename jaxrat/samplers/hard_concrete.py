"""Hard concrete (Louizos et al., 2018): a binary concrete, stretched and rectified."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax

from jaxrat.samplers._arguments import broadcast_floats, checked_temperature, finite_logits
from jaxrat.samplers.stretch import stretch_and_rectify

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray


def hard_concrete_sample(
    key: PRNGKeyArray, logits: Float[ArrayLike, "..."], temperature: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """One reparameterised draw in [0, 1]: sigmoid((logits + logistic noise) / temperature).

    >>> hard_concrete_sample(jax.random.key(0), jax.numpy.array([-30.0, 30.0]), 0.5).tolist()
    [0.0, 1.0]
    """
    logits, temperature = broadcast_floats(logits, checked_temperature(temperature))
    noise = jax.random.logistic(key, logits.shape, logits.dtype)
    return stretch_and_rectify(jax.nn.sigmoid((finite_logits(logits) + noise) / temperature))
