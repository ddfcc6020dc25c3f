"""The options, the player and the stage that `mitigation` adds, against masks that leak labels.

These are the remedies of Bai et al. (2021). `objectives/mitigation.py` has their equations.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrat.core.batch import Batch
from jaxrat.core.method import LearningRateFactors, Problem, Stage, Update
from jaxrat.core.options import BELOW_ONE, POSITIVE, Conflict, one_of, option, when
from jaxrat.core.types import Key, Params, PerUnit
from jaxrat.methods.training import TrainingConfig, make_optimizer, stage_optimizer
from jaxrat.nets.network import as_network
from jaxrat.nets.posthoc import MaskClassifier
from jaxrat.objectives.mitigation import MASK_CLASSIFIER, mask_neutral_weights
from jaxrat.objectives.objective import Objective, Weights, as_loss

PRETRAINING, WEIGHTING = when("mitigation", "pretrain"), when("mitigation", "weight")


def borrowing_option() -> Any:
    description = "The share of training examples that are read through another example's mask."
    return option(0.0, description, BELOW_ONE, needs=[WEIGHTING])


def no_frozen_predictor(reason: str) -> Conflict:
    """Returns the rule that refuses `mitigation='pretrain'`, for this `reason`."""
    return Conflict(
        PRETRAINING.test,
        f"`mitigation='pretrain'` freezes the predictor, but {reason}. "
        "Use `mitigation='weight'`, or another `method`.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MitigationConfig(TrainingConfig):
    mitigation: str = option(
        "none",
        "The remedy for masks that encode the label: 'pretrain' the predictor on random masks and "
        "freeze it, or 'weight' each example by P(y) / P(y | mask).",
        one_of(["none", "pretrain", "weight"]),
    )
    random_epochs: int = option(
        3, "The epochs in which the predictor learns from random masks.", POSITIVE, [PRETRAINING]
    )
    mask_rate: float = option(
        1.0,
        "A factor on the learning rate of the classifier that sees only the mask.",
        POSITIVE,
        needs=[WEIGHTING],
    )


class Mitigation:
    """Adds Bai et al.'s pretraining or instance weighting to a method, as `mitigation` says."""

    def __init__(self, config: Any, problem: Problem) -> None:
        """`config` has the options of `MitigationConfig`."""
        self._config, self._problem = config, problem
        self.weighs = config.mitigation == "weight"
        pixels = problem.image and problem.image[0] * problem.image[1]
        self._classifier = as_network(MaskClassifier(problem.logits, pixels))

    def init(self, key: Key, batch: Batch) -> Params:
        if not self.weighs:
            return {}
        return {MASK_CLASSIFIER: self._classifier.init(key, batch.valid * 1.0, batch)}

    def weigh(self, params: Params, batch: Batch, mask: PerUnit) -> Weights:
        classes = self._problem.logits
        prior = jnp.array(self._problem.shares or (1 / classes,) * classes)
        shift = self._classifier.apply(params[MASK_CLASSIFIER], jax.lax.stop_gradient(mask), batch)
        return mask_neutral_weights(shift, batch.labels, prior, batch)

    def update(
        self,
        objective: Objective,
        players: tuple[str, ...],
        factors: LearningRateFactors = lambda info: {},
    ) -> Update:
        """Returns the update of the `players`. With weighting, the mask classifier learns too."""
        optimizer = make_optimizer(self._config, self._problem)
        if not self.weighs:
            return Update(players, as_loss(objective), optimizer, factors)
        rate, loss = {MASK_CLASSIFIER: self._config.mask_rate}, as_loss(objective, self.weigh)
        return Update((*players, *rate), loss, optimizer, lambda info: {**factors(info), **rate})

    def stages(
        self, stages: tuple[Stage, ...], predicting: tuple[str, ...], on_random_masks: Objective
    ) -> tuple[Stage, ...]:
        """Returns the `stages`, after a pretraining stage if `mitigation` is "pretrain".

        With pretraining, `predicting` learn on random masks, and then freeze.
        """
        if self._config.mitigation != "pretrain":
            return stages

        def freeze_predictor(stage: Stage) -> Stage:
            updates = (
                update._replace(players=tuple(p for p in update.players if p not in predicting))
                for update in stage.updates
            )
            return stage._replace(updates=tuple(update for update in updates if update.players))

        epochs = self._config.random_epochs
        optimizer = stage_optimizer(self._config, self._problem, epochs, self._config.schedule)
        update = Update(predicting, as_loss(on_random_masks), optimizer)
        return Stage("random_masks", (update,), epochs, last=True), *map(freeze_predictor, stages)
