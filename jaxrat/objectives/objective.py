"""An objective gives a loss for each example. `as_loss` weights and averages them, in one place.

An objective sees every player's parameters. Of a batch it reads only `valid`, `real` and `mean`,
and hands the rest to the players, so the commands and `jaxrat.steps` can both use it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat.core.batch import Units, mean_over
from jaxrat.core.types import Extra, Info, Key, Logits, Loss, Params, PerUnit, Step
from jaxrat.errors import JaxratError

Outputs = Float[Array, "texts units outputs"]
Masks = Float[Array, "*samples texts units"]
Losses = Float[Array, "*samples texts"]
TaskLoss = Callable[[Logits, Any], Float[Array, " texts"]]

RATIONALE_LOSS = "rationale_loss"
_EPSILON = 1e-6


class SelectorAndPredictor(Protocol):
    """What an objective may ask of the networks. They apply dropout only if given a key."""

    def units(self, batch: Any) -> Units: ...

    def select(self, params: Params, units: Units, key: Key | None) -> Outputs: ...

    def predict(self, params: Params, batch: Any, gates: PerUnit, key: Key | None) -> Logits: ...

    def task_loss(self, logits: Logits, batch: Any) -> Float[Array, " texts"]: ...


class Terms(NamedTuple):
    """What an objective computed on a batch.

    Attributes:
        losses: What is minimised, for each example.
        parts: Losses for each example that are only reported. The task's loss is named `loss`.
        gates: The masks that the predictor was shown.
        logits: The predictor's logits under those masks.
        scores: How much the selector wants each unit. Unlike a discrete mask, it has a gradient.
        penalty: What is added to the mean of `losses`, and is never weighted.
        info: Scalars that are only reported.
        extra: The entries of `extra` that have changed.
    """

    losses: Losses
    parts: Mapping[str, Losses]
    gates: Masks | None = None
    logits: Float[Array, "*samples texts classes"] | None = None
    scores: PerUnit | None = None
    penalty: Float[ArrayLike, ""] = 0.0
    info: Info = {}  # noqa: RUF012
    extra: Extra = {}  # noqa: RUF012


class Weights(NamedTuple):
    """A weight for each example, and the loss of the classifier that gave them."""

    weights: Float[ArrayLike, "*texts"]
    loss: Float[ArrayLike, ""]
    info: Info


Objective = Callable[[Params, Extra, Any, Key, Step], Terms]
Weigh = Callable[[Params, Any, PerUnit], Weights]


def average_terms(
    terms: Terms, params: Params, batch: Any, weigh: Weigh | None
) -> tuple[Float[Array, ""], Info]:
    """Returns the number to minimise, and the scalars to report."""
    weights, mask_loss, mask_info = Weights(1.0, 0.0, {})
    if weigh and (gates := terms.gates) is not None:
        if gates.ndim == 2:
            weights, mask_loss, mask_info = weigh(params, batch, gates)
        else:
            weights, *rest = jax.vmap(lambda mask: weigh(params, batch, mask))(gates)
            mask_loss, mask_info = jax.tree.map(jnp.mean, rest)

    def mean(values: Losses) -> Float[Array, ""]:
        weighted = weights * values
        return batch.mean(weighted.mean(0) if weighted.ndim == 2 else weighted)

    info = {name: mean(part) for name, part in terms.parts.items()}
    return mean(terms.losses) + terms.penalty + mask_loss, info | terms.info | mask_info


def as_loss(objective: Objective, weigh: Weigh | None = None) -> Loss:
    """Returns the objective as a loss that the kernel can minimise."""

    def loss(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Any:
        terms = objective(params, extra, batch, key, step)
        total, info = average_terms(terms, params, batch, weigh)
        return total, (extra | terms.extra, info)

    return loss


def sum_over_selectors(loss: Loss, selectors: Sequence[str]) -> Loss:
    """Returns the sum of a loss over several selectors, each of which draws a separate mask.

    The loss finds each selector in turn as `params["selector"]`. A later selector keeps its
    multipliers and other state in `extra[name]`. Only the first selector's scalars are reported.
    """
    if len(selectors) == 1:
        return loss

    def summed_loss(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Any:
        first_key, *later_keys = jax.random.split(key, len(selectors))
        total, (extra, info) = loss(params, extra, batch, first_key, step)
        for name, key in zip(selectors[1:], later_keys, strict=True):
            swapped = params | {"selector": params[name]}
            value, (state, _) = loss(swapped, extra[name], batch, key, step)
            total, extra = total + value, extra | {name: state}
        return total, (extra, info)

    return summed_loss


def supervised_objective(
    predict: Callable[[Params, Any, Key], Logits], task_loss: TaskLoss
) -> Objective:
    """Returns the task's loss on `predict(params, batch, key)`, with no other term."""

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        losses = task_loss(predict(params, batch, key), batch)
        return Terms(losses, {"loss": losses})

    return objective


def add_rationale_loss(objective: Objective, weight: Any) -> Objective:
    """Returns the objective plus `weight` times its scores' loss against the gold rationales."""
    if isinstance(weight, int | float) and not weight:
        return objective

    def extended(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        if batch.marks is None:
            raise JaxratError(
                "`rationale_weight` needs `marks`, the gold rationales. Give -1 where unknown."
            )
        terms = objective(params, extra, batch, key, step)
        if terms.scores is None:  # This update's main loss is not the selector's.
            return terms
        loss = rationale_loss(terms.scores, batch.marks, batch.valid)
        info = terms.info | {RATIONALE_LOSS: loss}
        return terms._replace(penalty=terms.penalty + weight * loss, info=info)

    return extended


def rationale_loss(
    scores: PerUnit, gold: PerUnit, valid: Bool[Array, "texts units"]
) -> Float[Array, ""]:
    """Returns the cross-entropy of the scores against the gold rationales.

    A gold value of -1 means that nobody annotated the unit. The mean is over the annotated texts,
    so they count as much in a batch however few they are.

    >>> scores, valid = jnp.full((2, 2), 0.5), jnp.ones((2, 2), bool)
    >>> print(rationale_loss(scores, jnp.array([[1, 0], [-1, -1]]), valid).round(3))
    0.693
    """
    known = valid & (gold >= 0)
    losses = -jnp.log(jnp.where(gold > 0, scores, 1 - scores) + _EPSILON)
    return mean_over(known.any(-1), losses.sum(-1, where=known) / jnp.maximum(known.sum(-1), 1))
