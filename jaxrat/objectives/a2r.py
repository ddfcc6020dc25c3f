"""The objective of attention to rationale.

Yu, Zhang, Chang and Jaakkola, "Understanding Interlocking Dynamics of Cooperative
Rationalization", NeurIPS 2021, sections 4.1 and 5.2. Their generator is our selector.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrat import samplers
from jaxrat.core.batch import Units
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.objectives.divergences import cross_entropy, jensen_shannon
from jaxrat.objectives.gates import draw_one_unit
from jaxrat.objectives.objective import Objective, SelectorAndPredictor, TaskLoss, Terms


def a2r_loss(
    hard_logits: Float[Array, "batch classes"],
    soft_logits: Float[Array, "batch classes"],
    labels: Any,
    js_weight: Float[ArrayLike, ""] = 1.0,
    task_loss: TaskLoss = cross_entropy,
) -> Float[Array, " batch"]:
    """Returns L_r + L_a + lambda L_JS, whose gradients are equations 11 and 12 of Yu et al. (2021).

    Args:
        hard_logits: f_r, the prediction from the rationale. No gradient passes through its mask.
        soft_logits: f_a, the prediction from the whole text, weighted by the selector's attention.
        labels: What `task_loss` takes.
        js_weight: lambda, the weight on the Jensen-Shannon divergence between the two.
        task_loss: L_r and L_a, from logits and labels.

    >>> print(a2r_loss(jnp.zeros((1, 2)), jnp.zeros((1, 2)), jnp.array([0])).round(3))
    [1.386]
    """
    l_r, l_a = task_loss(hard_logits, labels), task_loss(soft_logits, labels)
    return l_r + l_a + js_weight * jensen_shannon(hard_logits, soft_logits)


def a2r_objective(
    players: SelectorAndPredictor,
    attend: Callable[[Params, Units, PerUnit, Key], Logits],
    quota: Callable[[Units], Int[Array, " texts"]],
    js_weight: float,
    exploration: float,
) -> Objective:
    """Returns the objective on `a2r_loss`. `players.predict` is f_r, and `attend` is f_a."""

    def draw(key: Key, scores: PerUnit, units: Units) -> PerUnit:
        """Draws M ~ alpha(X) for sentences, or takes the largest q% of alpha(X) for words."""
        if units.by_sentence:
            return draw_one_unit(key, scores, units.valid, exploration)[0]
        explore_key, noise_key = jax.random.split(key)
        explores = jax.random.bernoulli(explore_key, exploration, (len(scores), 1))
        scores = jnp.where(explores, jax.random.uniform(noise_key, scores.shape), scores)
        return samplers.top_k_mask(scores, quota(units), units.valid)

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        selector_key, mask_key, hard_key, soft_key = jax.random.split(key, 4)
        units = players.units(batch)
        scores = players.select(params, units, selector_key)[..., 0]
        alpha = jax.nn.softmax(scores, where=units.valid)
        mask = units.to_words(draw(mask_key, jax.lax.stop_gradient(scores), units))
        f_r = players.predict(params, batch, mask, hard_key)
        f_a = attend(params, units, alpha, soft_key)
        parts = {
            "loss": players.task_loss(f_r, batch),
            "soft_loss": players.task_loss(f_a, batch),
            "divergence": jensen_shannon(f_r, f_a),
        }
        losses = a2r_loss(f_r, f_a, batch, js_weight, players.task_loss)
        return Terms(losses, parts, mask, f_r, units.to_words(alpha))

    return objective
