"""An objective gives a loss for each example. `as_loss` weights and averages them, in one place.

An objective sees every player's parameters. Of a batch it reads only `valid`, `real` and `mean`,
and hands the rest to the players, so the commands and `jaxrat.steps` can both use it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrat.core.batch import Units
from jaxrat.core.types import Extra, Info, Key, Logits, Loss, Params, PerUnit, Step

Outputs = Float[Array, "texts units outputs"]
Masks = Float[Array, "*samples texts units"]
Losses = Float[Array, "*samples texts"]
TaskLoss = Callable[[Logits, Any], Float[Array, " texts"]]


class Players(Protocol):
    """A selector and a predictor. They drop out only if given a key."""

    def units(self, batch: Any) -> Units: ...

    def select(self, params: Params, units: Units, key: Key | None) -> Outputs: ...

    def predict(self, params: Params, batch: Any, gates: PerUnit, key: Key | None) -> Logits: ...

    def task_loss(self, logits: Logits, batch: Any) -> Float[Array, " texts"]: ...


class Terms(NamedTuple):
    """What an objective computed on a batch.

    Attributes:
        losses: What is minimised, for each example.
        parts: Losses for each example that are only reported, with the task's as `loss`.
        gates: The masks that the predictor was shown.
        logits: Its predictions from them.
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


def averaged(
    terms: Terms, params: Params, batch: Any, weigh: Weigh | None
) -> tuple[Float[Array, ""], Info]:
    """The number to minimise, and the scalars to report."""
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
    """The objective as the kernel takes it."""

    def loss(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Any:
        terms = objective(params, extra, batch, key, step)
        total, info = averaged(terms, params, batch, weigh)
        return total, (extra | terms.extra, info)

    return loss


def supervised(predict: Callable[[Params, Any, Key], Logits], task_loss: TaskLoss) -> Objective:
    """The task's loss of `predict(params, batch, key)`, and nothing else."""

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        losses = task_loss(predict(params, batch, key), batch)
        return Terms(losses, {"loss": losses})

    return objective
