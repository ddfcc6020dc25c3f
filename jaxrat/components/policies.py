"""Discrete draws of a mask, with the log-probabilities that REINFORCE needs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrat.core.method import PerUnit
from jaxrat.core.options import BELOW_ONE, option
from jaxrat.families import classifier
from jaxrat.families.selecting import SelectingConfig

Valid = Bool[Array, "texts units"]
PerText = Float[Array, " texts"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExploringConfig(SelectingConfig):
    exploration: float = option(
        0.05, "The share of training draws that are made uniformly at random.", BELOW_ONE
    )


def one_unit(
    key: PRNGKeyArray, logits: PerUnit, valid: Valid, exploration: float
) -> tuple[PerUnit, PerText]:
    """One unit a text from the softmax, mixed with the uniform law; and its log-probability."""
    log_share = jnp.where(valid, jax.nn.log_softmax(jnp.where(valid, logits, -1e9)), 0)
    log_p = _mixed(log_share, 1 / jnp.maximum(valid.sum(-1, keepdims=True), 1), exploration)
    chosen = jax.random.categorical(key, jnp.where(valid, log_p, -jnp.inf))
    mask = valid * jax.nn.one_hot(chosen, valid.shape[-1])
    return mask, jnp.sum(mask * log_p, axis=-1)


def each_unit(
    key: PRNGKeyArray, logits: PerUnit, valid: Valid, exploration: float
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


def reinforce(
    rewards: Float[Array, "samples texts"],
    log_probabilities: Float[Array, "samples texts"],
    average: Float[Array, ""],
) -> PerText:
    """A loss of 0 whose gradient estimates that of minus the expected reward, without bias.

    A sample's baseline is the mean reward of its text's other samples, or `average` if it is alone.
    """
    others = len(rewards) - 1
    baseline = (rewards.sum(0, keepdims=True) - rewards) / others if others else average
    score = log_probabilities - stop_gradient(log_probabilities)
    return -jnp.mean(stop_gradient(rewards - baseline) * score, axis=0)


def _mixed(log_p: PerUnit, uniform: Array | float, exploration: float) -> PerUnit:
    if not exploration:
        return log_p
    return jnp.logaddexp(log_p + jnp.log1p(-exploration), jnp.log(exploration * uniform))


TOY = classifier.TOY | {"unit": "sentence", "encoder": "conv", "epochs": 4}
# Section 5.2 of Yu et al. (2021). The batch sizes and the epochs come from their code.
YU: dict[str, dict[str, Any]] = {
    "paper": {
        "encoder": "gru",
        "hidden_size": 100,
        "pooling": "max_kept",
        "dropout": 0.0,
        "learning_rate": 1e-3,
        "selector_rate": 0.1,
        "exploration": 0.2,
        "schedule": "constant",
        "weight_decay": 0.0,
        "clip_norm": 0.0,
        "average_decay": 0.0,
        "normalize_embeddings": False,
        "batch_size": 500,
        "epochs": 60,
    },
    "paper beer": {"unit": "sentence", "train_embeddings": True},
    "paper movies": {"hidden_size": 50, "batch_size": 20, "epochs": 100, "selection": 0.2},
}
