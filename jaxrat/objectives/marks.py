"""Teaches a selector with the words that people marked."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrat.core.batch import mean_over
from jaxrat.core.types import Extra, Key, Params, PerUnit, Step
from jaxrat.errors import JaxratError
from jaxrat.objectives.objective import Objective, Terms

MARKS_LOSS = "rationale_loss"
_FLOOR = 1e-6


def with_marks(objective: Objective, weight: Any) -> Objective:
    """The objective, plus the loss of its scores against the batch's marks. 0 changes nothing."""
    if isinstance(weight, int | float) and not weight:
        return objective

    def taught(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        if batch.marks is None:
            raise JaxratError("`rationale_weight` needs `marks`. Give -1 where nobody marked.")
        terms = objective(params, extra, batch, key, step)
        if terms.scores is None:  # An update that is not the selector's own.
            return terms
        loss = marks_loss(terms.scores, batch.marks, batch.valid)
        info = terms.info | {MARKS_LOSS: loss}
        return terms._replace(penalty=terms.penalty + weight * loss, info=info)

    return taught


def marks_loss(
    scores: PerUnit, marks: PerUnit, valid: Bool[Array, "texts units"]
) -> Float[Array, ""]:
    """The cross-entropy of a unit's score against its mark, as a mean over the marked texts.

    A mark of -1 means that nobody looked at the unit. However few texts are marked, they count as
    much in a batch.

    >>> scores, valid = jnp.full((2, 2), 0.5), jnp.ones((2, 2), bool)
    >>> print(marks_loss(scores, jnp.array([[1, 0], [-1, -1]]), valid).round(3))
    0.693
    """
    known = valid & (marks >= 0)
    losses = -jnp.log(jnp.where(marks > 0, scores, 1 - scores) + _FLOOR)
    return mean_over(known.any(-1), losses.sum(-1, where=known) / jnp.maximum(known.sum(-1), 1))
