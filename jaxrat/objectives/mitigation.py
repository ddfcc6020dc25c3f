"""The parts of two remedies for a mask that carries the label.

Bai, Liang, Zhang, Li, Bai and Wang, "Why Attentions May Not Be Interpretable?", KDD 2021: random
attention pretraining (section 4.1), and mask-neutral learning with instance weighting (4.2).
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.types import Key, Logits, PerUnit
from jaxrat.objectives.objective import Weights

MASK_CLASSIFIER = "mask_classifier"
_LARGEST_WEIGHT = 10


def instance_weights(
    mask_logits: Float[Array, "batch classes"],
    labels: Int[Array, " batch"],
    prior: Float[Array, " classes"],
) -> Float[Array, " batch"]:
    """Returns the weights P(y) / P(y | m), under which a mask m says nothing about the label y.

    This is fact 1 of Bai et al. (2021). The cap at 10 is ours. No gradient passes through a weight.

    Args:
        mask_logits: The logits of a classifier that sees the mask and not the input.
        labels: The classes y.
        prior: P(y), the share of each class.

    >>> logits, prior = jnp.log(jnp.array([[0.8, 0.2], [0.8, 0.2]])), jnp.array([0.5, 0.5])
    >>> print(instance_weights(logits, jnp.array([0, 1]), prior).round(3))
    [0.625 2.5  ]
    """
    likelihood = jnp.exp(-optax.softmax_cross_entropy_with_integer_labels(mask_logits, labels))
    least = jnp.maximum(prior[labels] / _LARGEST_WEIGHT, 1e-9)
    return stop_gradient(prior[labels] / jnp.maximum(likelihood, least))


def mask_neutral_weights(
    shift: Logits, labels: Int[Array, " texts"], prior: Float[Array, " classes"], batch: Any
) -> Weights:
    """Returns instance weights of mean 1, from a mask classifier's `shift` of the prior's logits.

    No gradient passes between the classifier and the other players. So one step on the sum of the
    losses equals the paper's two steps: one for those players, and one for the classifier.
    """
    logits = shift + jnp.log(jnp.maximum(prior, 1e-9))[None]
    weights = instance_weights(logits, labels, prior)
    loss = batch.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))
    accuracy = batch.mean(1.0 * (logits.argmax(-1) == labels))
    info = {"mask_loss": loss, "mask_accuracy": accuracy}
    return Weights(weights / batch.mean(weights), loss, info)


def borrow_masks(key: Key, masks: PerUnit, batch: Any, share: float) -> PerUnit:
    """Replaces that share of the masks with other examples' masks. This is ours.

    The weights need each mask to occur with each label (equation 3), and borrowing sees to that.
    A mask that is longer than its borrower wraps round.
    """
    if not share:
        return masks
    (texts, units), (borrower_key, lender_key) = masks.shape, jax.random.split(key)
    lent = masks[jax.random.choice(lender_key, texts, (texts,), p=batch.real / batch.real.sum())]
    places = jnp.arange(units)[None] % jnp.maximum(batch.valid.sum(-1, keepdims=True), 1)
    lent = jnp.zeros_like(masks).at[jnp.arange(texts)[:, None], places].max(stop_gradient(lent))
    borrows = jax.random.bernoulli(borrower_key, share, (texts, 1))
    return jnp.where(borrows, _spread_over_valid(lent, batch.valid), masks)


def random_attention(key: Key, valid: Bool[Array, "texts units"]) -> PerUnit:
    """Draws attention that ranges from nearly even to nearly one-hot, as trained attention does."""
    return jax.nn.softmax(2 * jax.random.gumbel(key, valid.shape), where=valid)


def random_mask(key: Key, k: int, valid: Bool[Array, "texts units"]) -> PerUnit:
    """Draws k units uniformly with replacement: L2X's mask at equal scores and temperature 0."""
    places = jax.random.randint(key, (len(valid), k), 0, valid.sum(-1, keepdims=True))
    drawn = jnp.zeros(valid.shape).at[jnp.arange(len(valid))[:, None], places].set(1)
    return _spread_over_valid(drawn, valid)


def _spread_over_valid(values: PerUnit, valid: Bool[Array, "texts units"]) -> PerUnit:
    """Gives the i-th valid unit the i-th value, since padding need not come last."""
    return valid * jnp.take_along_axis(values, jnp.maximum(jnp.cumsum(valid, -1) - 1, 0), -1)
