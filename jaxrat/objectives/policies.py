"""Discrete draws of a mask, with the log-probabilities that REINFORCE needs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.types import Key, PerUnit, Valid

PerText = Float[Array, " texts"]


def one_unit(
    key: Key, logits: PerUnit, valid: Valid, exploration: float
) -> tuple[PerUnit, PerText]:
    """One unit a text from the softmax, mixed with the uniform law; and its log-probability."""
    log_share = jnp.where(valid, jax.nn.log_softmax(jnp.where(valid, logits, -1e9)), 0)
    log_p = _mixed(log_share, 1 / jnp.maximum(valid.sum(-1, keepdims=True), 1), exploration)
    chosen = jax.random.categorical(key, jnp.where(valid, log_p, -jnp.inf))
    mask = valid * jax.nn.one_hot(chosen, valid.shape[-1])
    return mask, jnp.sum(mask * log_p, axis=-1)


def each_unit(
    key: Key, logits: PerUnit, valid: Valid, exploration: float
) -> tuple[PerUnit, PerText]:
    """Independent Bernoulli draws, each mixed with a fair coin; and their log-probability."""
    mask = valid * bernoulli_quantile(logits, jax.random.uniform(key, logits.shape), exploration)
    return mask, bernoulli_log_probability(mask, logits, valid, exploration)


def bernoulli_quantile(logits: PerUnit, u: PerUnit, exploration: float) -> PerUnit:
    return (u < jnp.exp(_mixed(jax.nn.log_sigmoid(logits), 0.5, exploration))).astype(logits.dtype)


def bernoulli_log_probability(
    mask: PerUnit, logits: PerUnit, valid: Valid, exploration: float
) -> PerText:
    drawn = jax.nn.log_sigmoid(jnp.where(mask > 0, logits, -logits))
    return jnp.sum(_mixed(drawn, 0.5, exploration), -1, where=valid)


def _mixed(log_p: PerUnit, uniform: Array | float, exploration: float) -> PerUnit:
    if not exploration:
        return log_p
    return jnp.logaddexp(log_p + jnp.log1p(-exploration), jnp.log(exploration * uniform))
