"""The sparsity and continuity terms of a loss, and the multipliers that weigh them."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrat import regularizers
from jaxrat.components.decoding import RateConfig
from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import GAP, Extra, Info, PerUnit, Problem
from jaxrat.core.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.families.selecting import SelectingConfig
from jaxrat.regularizers import Controller, Multiplier

Counts = Mapping[str, Float[Array, " texts"]]

_ADAPTIVE = ("controller", "augmented", "geco")
_BY_HAND = ("controller", "fixed", "counts")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControlledConfig(RateConfig):
    """How the rate is held at `selection`."""

    controller: str = option(
        "augmented",
        "The rule that moves the multipliers. `fixed` weighs the distance from `selection` by "
        "hand. `counts` weighs the number of kept units, as Lei et al. do, and has no target.",
        one_of(["augmented", "geco", "fixed", "counts"]),
    )
    warmup: float = option(
        0.2,
        "The share of training over which the targets fall from 1.",
        BELOW_ONE,
        needs=(*_ADAPTIVE, "fixed"),
    )
    multiplier_rate: float = option(0.01, "The multipliers' step size.", POSITIVE, needs=_ADAPTIVE)
    damping: float = option(
        5.0, "Weight of the quadratic term.", NOT_NEGATIVE, needs=("controller", "augmented")
    )
    multiplier_start: float = option(
        1e-4, "The multipliers' first value.", POSITIVE, needs=("controller", "geco")
    )
    multiplier_decay: float = option(
        0.99, "Decay of the violations' moving average.", BELOW_ONE, needs=("controller", "geco")
    )
    sparsity_weight: float = option(1.0, "Weight on the kept units.", NOT_NEGATIVE, needs=_BY_HAND)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.controller == "counts" and not self.uses_selection_to_decode():
            unused.setdefault("selection", "`calibrate`, or another `controller`")
        return unused

    def rules(self) -> dict[str, "Rule"]:
        return {"selection": _rule(self, self.selection, self.sparsity_weight, at_most=False)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConstrainedConfig(ControlledConfig, SelectingConfig):
    """Units in a row can be held together too."""

    transitions: float = option(
        0.0,
        "Ceiling on switches between kept and dropped words, per word (fused lasso). 0: none.",
        BELOW_ONE,
        needs=_ADAPTIVE,
    )
    continuity_weight: float = option(1.0, "Weight on the switches.", NOT_NEGATIVE, needs=_BY_HAND)

    def penalises_switches(self) -> bool:
        return self.controller in _BY_HAND or self.transitions > 0

    def rules(self) -> dict[str, "Rule"]:
        rules = {} if self.competes() else super().rules()  # Gates that compete meet the rate.
        if self.penalises_switches():
            target = 0.0 if self.controller in _BY_HAND else self.transitions
            rules["transitions"] = _rule(self, target, self.continuity_weight, at_most=True)
        return rules


class Rule(NamedTuple):
    target: float
    at_most: bool
    controller: Controller


def expected_counts(p_zero: PerUnit, units: Units) -> Counts:
    """Each text's kept words and switches. Dependent gates give P(z = 0 | the drawn prefix)."""
    return {
        "selection": regularizers.expected_l0(units.to_words(p_zero), units.batch.valid),
        "transitions": regularizers.expected_transitions(p_zero, units.valid),
    }


class Constraints:
    """lambda (R - r), with a multiplier lambda for each statistic R that has a rule."""

    def __init__(self, config: ControlledConfig, problem: Problem) -> None:
        self._rules, self._raw = config.rules(), config.controller == "counts"
        warmup = 0.0 if self._raw else config.warmup
        self._warmup_steps = warmup * config.epochs * problem.steps_per_epoch
        self._floor = config.selection / 2 if config.controller == "augmented" else 0.0

    def init(self) -> Extra:
        return {"multipliers": {name: rule.controller.init() for name, rule in self._rules.items()}}

    def penalty(
        self,
        extra: Extra,
        counts: Counts,
        batch: Batch,
        step: Int[Array, ""],
        sizes: Int[Array, " texts"] | None = None,
    ) -> tuple[Float[Array, ""], Extra, Info]:
        """The term to add to the loss, `extra` with its multipliers moved, and what to report.

        A rate is a count over its text's size, which is its number of words unless given.
        """
        sizes = jnp.maximum(batch.valid.sum(-1) if sizes is None else sizes, 1)
        rates = {name: batch.mean(count / sizes) for name, count in counts.items()}
        slack = jnp.maximum(1 - step / self._warmup_steps, 0) if self._warmup_steps else 0.0
        total, info, multipliers = jnp.float32(0), dict(rates), dict(extra["multipliers"])
        for name, (target, at_most, controller) in self._rules.items():
            statistic = batch.mean(counts[name]) if self._raw else rates[name]
            violation = statistic - (target + slack * (1 - target))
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


def _rule(config: ControlledConfig, target: float, weight: float, at_most: bool) -> Rule:
    rate = config.multiplier_rate
    if config.controller == "geco":
        geco = regularizers.geco(rate, config.multiplier_decay, config.multiplier_start)
        return Rule(target, True, geco)
    if config.controller == "counts":
        return Rule(0.0, True, _fixed(weight, at_most=True))
    if config.controller == "fixed":
        return Rule(target, at_most, _fixed(weight, at_most))
    augmented = regularizers.augmented_lagrangian(rate, config.damping, at_most=at_most)
    return Rule(target, at_most, augmented)


def _fixed(weight: float, at_most: bool) -> Controller:
    def update(
        state: Multiplier, violation: Float[ArrayLike, ""]
    ) -> tuple[Float[Array, ""], Multiplier]:
        return weight * (jnp.maximum(violation, 0) if at_most else jnp.abs(violation)), state

    return Controller(lambda: Multiplier(jnp.float32(weight), jnp.float32(0)), update)
