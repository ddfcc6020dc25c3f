"""The sparsity and continuity terms of a loss, taken in expectation over independent gates."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrat import regularizers
from jaxrat.batch import Units
from jaxrat.methods.base import GAP, Extra, Info, Problem
from jaxrat.methods.selecting import PerUnit, SelectingConfig
from jaxrat.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.regularizers import Controller, Multiplier


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConstrainedConfig(SelectingConfig):
    transitions: float = option(
        0.0,
        "Ceiling on switches between kept and dropped words, per word (fused lasso). 0: none.",
        BELOW_ONE,
        needs=("controller", "augmented", "geco"),
    )
    warmup: float = option(
        0.2, "The share of training over which the targets fall from 1.", BELOW_ONE
    )
    controller: str = option(
        "augmented",
        "The rule that moves the multipliers. `fixed` weighs the penalties by hand.",
        one_of(["augmented", "geco", "fixed"]),
    )
    multiplier_rate: float = option(
        0.01, "The multipliers' step size.", POSITIVE, needs=("controller", "augmented", "geco")
    )
    damping: float = option(
        5.0, "Weight of the quadratic term.", NOT_NEGATIVE, needs=("controller", "augmented")
    )
    multiplier_start: float = option(
        1e-4, "The multipliers' first value.", POSITIVE, needs=("controller", "geco")
    )
    multiplier_decay: float = option(
        0.99, "Decay of the violations' moving average.", BELOW_ONE, needs=("controller", "geco")
    )
    sparsity_weight: float = option(
        1.0, "Weight on the distance from --selection.", NOT_NEGATIVE, needs=("controller", "fixed")
    )
    continuity_weight: float = option(
        1.0, "Weight on the switches per word.", NOT_NEGATIVE, needs=("controller", "fixed")
    )


class _Constraint(NamedTuple):
    target: float
    at_most: bool
    controller: Controller


class Constraints:
    """lambda (R - r) for the rate and the transitions. An `exact` rate needs no term."""

    def __init__(self, config: ConstrainedConfig, problem: Problem, exact: bool = False) -> None:
        self._warmup_steps = config.warmup * config.epochs * problem.steps_per_epoch
        self._floor = config.selection / 2 if config.controller == "augmented" else 0.0
        self._rules = {}
        if not exact:
            self._rules["selection"] = _rule(
                config, config.selection, config.sparsity_weight, False
            )
        if config.controller == "fixed":
            self._rules["transitions"] = _rule(config, 0.0, config.continuity_weight, True)
        elif config.transitions:
            self._rules["transitions"] = _rule(config, config.transitions, 0.0, True)

    def init(self) -> Extra:
        return {"multipliers": {name: rule.controller.init() for name, rule in self._rules.items()}}

    def penalty(
        self, extra: Extra, p_zero: PerUnit, units: Units, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Extra, Info]:
        """The term to add to the loss, `extra` with its multipliers moved, and what to report."""
        batch = units.batch
        rates = {
            "selection": batch.rate(regularizers.expected_l0(units.to_words(p_zero), batch.valid)),
            "transitions": batch.rate(regularizers.expected_transitions(p_zero, units.valid)),
        }
        slack = jnp.maximum(1 - step / self._warmup_steps, 0) if self._warmup_steps else 0.0
        total, info, multipliers = jnp.float32(0), dict(rates), {}
        for name, (target, at_most, controller) in self._rules.items():
            violation = rates[name] - (target + slack * (1 - target))
            term, multipliers[name] = controller.update(extra["multipliers"][name], violation)
            total += term
            info[f"{name}_multiplier"] = multipliers[name].value
            if target:
                info[name + GAP] = jnp.maximum(rates[name] - target, 0 if at_most else -1)
        if self._floor and "selection" in self._rules:
            # The pull of the other terms fades with the rate itself, so gates that have all closed
            # would stay closed. That of a logarithm does not.
            total += jnp.maximum(jnp.log(self._floor / (rates["selection"] + 1e-6)), 0) ** 2
        return total, {**extra, "multipliers": multipliers}, info


def _rule(config: ConstrainedConfig, target: float, weight: float, at_most: bool) -> _Constraint:
    rate = config.multiplier_rate
    if config.controller == "geco":
        geco = regularizers.geco(rate, config.multiplier_decay, config.multiplier_start)
        return _Constraint(target, True, geco)
    if config.controller == "fixed":
        return _Constraint(target, at_most, _fixed(weight, at_most))
    augmented = regularizers.augmented_lagrangian(rate, config.damping, at_most=at_most)
    return _Constraint(target, at_most, augmented)


def _fixed(weight: float, at_most: bool) -> Controller:
    def update(
        state: Multiplier, violation: Float[ArrayLike, ""]
    ) -> tuple[Float[Array, ""], Multiplier]:
        return weight * (jnp.maximum(violation, 0) if at_most else jnp.abs(violation)), state

    return Controller(lambda: Multiplier(jnp.float32(weight), jnp.float32(0)), update)
