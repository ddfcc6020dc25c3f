"""The objective of stable and explainable attention.

Hu, Liu, Liu, Huai, Sun and Wang, "SEAT: Stable and Explainable Attention", AAAI 2023. Algorithm 1
of the paper subtracts the two regularizers, which would maximise them. Equation 6 adds them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat.adversarial import pgd, top_k_surrogate
from jaxrat.core.method import Attended
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step, Valid
from jaxrat.objectives.divergences import cross_entropy
from jaxrat.objectives.objective import Objective, TaskLoss, Terms

# Returns a model's attention w(x) on a batch, and the function y(x, .) from attention to logits.
Read = Callable[[Params, Any, Key | None], tuple[PerUnit, Callable[[PerUnit], Logits]]]


def seat_loss(
    logits: Float[Array, "batch classes"],
    attention: Float[Array, "batch units"],
    teacher_logits: Float[Array, "batch classes"],
    teacher_attention: Float[Array, "batch units"],
    attacked_logits: Float[Array, "batch classes"],
    valid: Bool[Array, "batch units"],
    top_k: int,
    stability_weight: Float[ArrayLike, ""] = 1.0,
    topk_weight: Float[ArrayLike, ""] = 1.0,
) -> Float[Array, " batch"]:
    """Returns closeness + lambda_1 stability + lambda_2 top-k: equation 6 of Hu et al. (2023).

    Both divergences are cross-entropies, as in the paper. So the loss is never below an entropy.

    Args:
        logits: The student's prediction y(x, w~).
        attention: The student's attention w~.
        teacher_logits: The teacher's prediction y(x, w).
        teacher_attention: The teacher's attention w.
        attacked_logits: y(x, w~ + delta), for the worst delta that `adversarial.pgd` finds.
        valid: False on padding.
        top_k: The k of equation 5.
        stability_weight: lambda_1.
        topk_weight: lambda_2.

    >>> y, w = jnp.zeros((1, 2)), jnp.array([[0.75, 0.25]])
    >>> print(seat_loss(y, w, y, 1 - w, y, w > 0, top_k=1).round(3))  # 2 log 2 + 0.5
    [1.886]
    """
    chex.assert_equal_shape([attention, teacher_attention, valid])
    student, teacher = Attended(logits, attention), Attended(teacher_logits, teacher_attention)
    weights = {"closeness": 1.0, "stability": stability_weight, "topk": topk_weight}
    return equation_6(student, teacher, attacked_logits, valid, top_k, weights)[0]


def equation_6(
    student: Attended,
    teacher: Attended,
    attacked_logits: Logits,
    valid: Valid,
    top_k: int,
    weights: Mapping[str, Float[ArrayLike, ""]],
) -> tuple[Float[Array, " texts"], dict[str, Float[Array, " texts"]]]:
    """Returns the weighted sum of the terms that have `weights`, and those terms by name."""
    terms = {
        "closeness": _divergence(teacher.logits, student.logits),
        "stability": _divergence(student.logits, attacked_logits),
        "topk": top_k_surrogate(teacher.attention, student.attention, top_k, valid),  # Equation 5.
    }
    terms = {name: term for name, term in terms.items() if name in weights}
    losses = jnp.zeros(valid.shape[:-1])
    for name, term in terms.items():
        losses += weights[name] * term
    return losses, terms


def seat_objective(
    read: Read,
    task_loss: TaskLoss,
    weights: Mapping[str, float],
    top_k: int,
    radius: float,
    **attack: Any,
) -> Objective:
    """Returns the objective on `equation_6`. The teacher's parameters are `extra["teacher"]`."""

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        dropout_key, attack_key, _ = jax.random.split(key, 3)
        w, y = read(params, batch, dropout_key)
        teacher_w, teacher_y = read(params | extra["teacher"], batch, None)
        logits = attacked = y(w)
        if "stability" in weights:  # The attack finds the delta that changes each prediction most.

            def change(moved: PerUnit) -> Float[Array, " texts"]:
                return _divergence(logits, y(moved))

            attacked = y(w + pgd(attack_key, change, w, radius, mask=batch.valid, **attack))
        student, teacher = Attended(logits, w), Attended(teacher_y(teacher_w), teacher_w)
        losses, parts = equation_6(student, teacher, attacked, batch.valid, top_k, weights)
        return Terms(losses, parts | {"loss": task_loss(logits, batch)}, w, logits, w)

    return objective


def _divergence(p: Logits, q: Logits) -> Float[Array, " texts"]:
    """Returns D_1 or D_2. For two classes, it is the paper's binary cross-entropy."""
    return cross_entropy(q, jax.nn.softmax(p))
