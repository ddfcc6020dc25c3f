"""Builds from a config what holds the share of kept units, in training and at test time."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Int

from jaxrat import regularizers
from jaxrat.core.batch import Units
from jaxrat.core.method import Problem
from jaxrat.methods.rationale.options import (
    AIMS_AT_SELECTION,
    FIXED_WEIGHTS,
    GateConfig,
    RationaleConfig,
    gates_compete,
)
from jaxrat.objectives.rate_control import Constraint, RateControl, fixed_weight


def make_quota(config: RationaleConfig) -> Callable[[Units], Int[Array, " texts"]]:
    """Returns a function for the number of units that each text keeps, under a budget per text."""
    share = 0 if config.budget == "one" else config.selection
    return lambda units: units.quota(share)


def promised_rate(config: RationaleConfig) -> float | None:
    """Returns the share of words that the masks should keep, or None if they promise none."""
    counts_sentences = config.unit == "sentence" and config.budget != "corpus"
    aimless = isinstance(config, GateConfig) and (
        config.match_marks or not AIMS_AT_SELECTION.test(config)
    )
    return None if counts_sentences or aimless else config.selection


def rate_control(config: GateConfig, problem: Problem, warm_start: bool = False) -> RateControl:
    """Returns the penalties on the share of kept units, and on switches between them."""
    constraints = {}
    if not (gates_compete(config) or config.match_marks):  # Competing gates meet the rate anyway.
        constraints["selection"] = _selection_constraint(config)
    if FIXED_WEIGHTS.test(config):
        constraints["transitions"] = _constraint(config, None, config.continuity_weight, True)
    elif config.transitions and not warm_start:  # A ceiling would flatten a warm start's attention.
        constraints["transitions"] = _constraint(config, config.transitions, 0.0, True)
    return _control(config, constraints, 0 if warm_start else problem.steps_per_epoch)


def selection_control(config: Any, problem: Problem) -> RateControl:
    """Returns the penalty on the share of kept units, for a config with `RATE_CONTROL_OPTIONS`."""
    return _control(config, {"selection": _selection_constraint(config)}, problem.steps_per_epoch)


def _control(config: Any, constraints: dict[str, Constraint], steps_per_epoch: int) -> RateControl:
    on_counts = config.controller == "counts"
    warmup_steps = 0.0 if on_counts else config.warmup * config.epochs * steps_per_epoch
    barrier, drawn = config.controller == "augmented", config.controller == "drawn"
    return RateControl(constraints, warmup_steps, barrier, on_counts, drawn)


def _selection_constraint(config: Any) -> Constraint:
    return _constraint(config, config.selection, config.sparsity_weight, at_most=False)


def _constraint(config: Any, target: float | None, weight: float, at_most: bool) -> Constraint:
    rate = config.multiplier_rate
    if config.controller == "geco":
        geco = regularizers.geco(rate, config.multiplier_decay, config.multiplier_start)
        return Constraint(target, True, geco)
    if config.controller == "counts":
        return Constraint(None, True, fixed_weight(weight, at_most=True))
    if FIXED_WEIGHTS.test(config):
        return Constraint(target, at_most, fixed_weight(weight, at_most))
    augmented = regularizers.augmented_lagrangian(rate, config.damping, at_most=at_most)
    return Constraint(target, at_most, augmented)
