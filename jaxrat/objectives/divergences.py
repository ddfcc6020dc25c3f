"""Divergences between two predictions, from their logits, in nats."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

Logits = Float[Array, "*batch classes"]


def cross_entropy(
    logits: Logits, labels: Int[Array, "*batch"] | Float[Array, "*batch classes"]
) -> Float[Array, "*batch"]:
    """Returns the cross-entropy against labels that are classes, or are each class's probability.

    >>> round(float(cross_entropy(jnp.zeros(2), jnp.array(1))), 3)
    0.693
    """
    if jnp.issubdtype(labels.dtype, jnp.floating):
        chex.assert_equal_shape([logits, labels])
        return optax.softmax_cross_entropy(logits, labels)
    chex.assert_shape(labels, logits.shape[:-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def kullback_leibler(p: Logits, q: Logits) -> Float[Array, "*batch"]:
    """Returns KL(softmax(p) || softmax(q)).

    >>> float(kullback_leibler(jnp.array([1.0, 2.0]), jnp.array([0.0, 1.0])))
    0.0
    """
    chex.assert_equal_shape([p, q])
    log_p, log_q = jax.nn.log_softmax(p), jax.nn.log_softmax(q)
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1)


def jensen_shannon(p: Logits, q: Logits) -> Float[Array, "*batch"]:
    """Returns the mean KL divergence of softmax(p) and softmax(q) from their mixture.

    It is at most log 2.

    >>> round(float(jensen_shannon(jnp.array([50.0, 0.0]), jnp.array([0.0, 50.0]))), 3)
    0.693
    """
    chex.assert_equal_shape([p, q])
    mixture = jnp.logaddexp(jax.nn.log_softmax(p), jax.nn.log_softmax(q)) - math.log(2)
    return (kullback_leibler(p, mixture) + kullback_leibler(q, mixture)) / 2


DIVERGENCES = {"kl": kullback_leibler, "js": jensen_shannon}


def log_odds(
    chosen: Float[np.ndarray, "*copies"], others: Float[np.ndarray, "*copies"]
) -> Float[np.ndarray, "*copies"]:
    """Returns log(chosen / others). A probability of 0 counts as half the least positive one.

    >>> np.exp(log_odds(np.array([0.8, 1.0]), np.array([0.2, 0.0]))).round(6).tolist()
    [4.0, 10.0]
    """
    both = np.stack([chosen, others])
    logs = np.log(np.where(both > 0, both, both.min(where=both > 0, initial=1) / 2))
    return logs[0] - logs[1]


def class_log_odds(
    probabilities: Float[np.ndarray, "copies classes"], target: int
) -> Float[np.ndarray, " copies"]:
    """Returns the log-odds of the `target` class against all the others."""
    return log_odds(probabilities[:, target], np.delete(probabilities, target, -1).sum(-1))
