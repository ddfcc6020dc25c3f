"""Divergences between two predictions, from their logits, in nats."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logits = Float[Array, "... classes"]


def kullback_leibler(p: Logits, q: Logits) -> Float[Array, "..."]:
    log_p, log_q = jax.nn.log_softmax(p), jax.nn.log_softmax(q)
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1)


def jensen_shannon(p: Logits, q: Logits) -> Float[Array, "..."]:
    """The mean divergence of each from their even mixture. It is at most log 2."""
    mixture = jnp.logaddexp(jax.nn.log_softmax(p), jax.nn.log_softmax(q)) - math.log(2)
    return (kullback_leibler(p, mixture) + kullback_leibler(q, mixture)) / 2


DIVERGENCES = {"kl": kullback_leibler, "js": jensen_shannon}
