"""Holds the share of kept units, and of switches between kept and dropped ones, at their targets.

It is the term lambda (R - r) in equation 13 of Bastings et al. (2019). Each statistic R has a
multiplier lambda, which a controller of `jaxrat.regularizers` moves.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrat import regularizers
from jaxrat.core.batch import Units
from jaxrat.core.method import GAP
from jaxrat.core.types import Extra, Info, PerUnit, Step
from jaxrat.regularizers import Controller, Multiplier

Counts = Mapping[str, Float[Array, " texts"]]
# FR, DR and MCD pad each text to 256 words, and average its switches over all of those places.
_PADDED_PLACES = 255


class Constraint(NamedTuple):
    """The constraint R = `target`, or R <= `target` if `at_most`.

    With no target, R is penalised.
    """

    target: Float[ArrayLike, ""] | None
    at_most: bool
    controller: Controller


class RateControl(NamedTuple):
    """The constraints on `selection` and `transitions`.

    Attributes:
        constraints: Each constraint, by the name of its statistic.
        warmup_steps: The steps over which the targets fall from 1.
        barrier: Whether a log barrier keeps the selection above half of its target.
        on_counts: Whether R is a text's count, as in Lei et al. (2016), and not its share.
        drawn: Whether R is pooled over the batch's drawn masks, as in Liu et al. (2022).
    """

    constraints: Mapping[str, Constraint]
    warmup_steps: float = 0.0
    barrier: bool = False
    on_counts: bool = False
    drawn: bool = False

    def init(self) -> Extra:
        return {"multipliers": {name: c.controller.init() for name, c in self.constraints.items()}}

    def counts(self, z: PerUnit, p_zero: PerUnit, units: Units) -> Counts:
        """Returns each text's kept words and switches, from its drawn gates and their P(z = 0)."""
        return drawn_counts(z, units) if self.drawn else expected_counts(p_zero, units)

    def penalty(
        self,
        extra: Extra,
        counts: Counts,
        batch: Any,
        step: Step,
        sizes: Int[Array, " texts"] | None = None,
    ) -> tuple[Float[Array, ""], Info, Extra]:
        """Returns the term to add to the loss, the scalars to report, and the moved multipliers.

        A share is a count over its text's size, which is its number of words unless given.
        """
        sizes = jnp.maximum(batch.valid.sum(-1) if sizes is None else sizes, 1)
        rates = {name: batch.mean(count / sizes) for name, count in counts.items()}
        statistics = dict(rates)
        if self.on_counts or self.drawn:
            statistics = {name: batch.mean(count) for name, count in counts.items()}
        if self.drawn:
            statistics["selection"] /= batch.mean(1.0 * sizes)
            statistics["transitions"] /= _PADDED_PLACES
        slack = jnp.maximum(1 - step / self.warmup_steps, 0) if self.warmup_steps else 0.0
        total, multipliers = lagrangian(self.constraints, extra["multipliers"], statistics, slack)

        info = dict(rates)
        for name, (target, at_most, _) in self.constraints.items():
            info[f"{name}_multiplier"] = multipliers[name].value
            if target is not None:
                info[name + GAP] = jnp.maximum(rates[name] - target, 0 if at_most else -1)
        selection = self.constraints.get("selection")
        if self.barrier and selection and selection.target is not None:
            # The pull of the other terms fades with the rate itself, so gates that have all closed
            # would stay closed. A logarithm's pull does not fade.
            shortfall = jnp.log(selection.target / 2 / (rates["selection"] + 1e-6))
            total += jnp.maximum(shortfall, 0) ** 2
        return total, info, {"multipliers": multipliers}


def lagrangian(
    constraints: Mapping[str, Constraint],
    multipliers: Mapping[str, Multiplier],
    statistics: Mapping[str, Float[Array, "*texts"]],
    slack: Float[ArrayLike, ""] = 0.0,
) -> tuple[Float[Array, "*texts"], dict[str, Multiplier]]:
    """Returns the sum of lambda (R - r) in equation 13, and the multipliers for the next step.

    During a warm-up, `slack` raises each target r by that share of its distance from 1.
    """
    total, moved = jnp.float32(0), dict(multipliers)
    for name, (target, _, controller) in constraints.items():
        r = slack if target is None else target + slack * (1 - target)
        term, moved[name] = controller.update(multipliers[name], statistics[name] - r)
        total += term
    return total, moved


def expected_counts(p_zero: PerUnit, units: Units) -> Counts:
    """Returns each text's expected kept words (equation 11) and switches (equation 12)."""
    return {
        "selection": regularizers.expected_l0(units.to_words(p_zero), units.valid_words),
        "transitions": regularizers.expected_transitions(p_zero, units.valid),
    }


def drawn_counts(z: PerUnit, units: Units) -> Counts:
    """Returns the kept words and switches of a drawn mask.

    A drawn switch sends a gradient only to the two units beside it. The expected switches pull on
    every gate instead, and are fewest if all gates close.
    """
    steps = jnp.diff(z)
    switches = jnp.sign(steps) * steps  # At 0, `jnp.abs` has a slope of 1, and PyTorch's has none.
    return {
        "selection": units.to_words(z).sum(-1),
        "transitions": switches.sum(-1, where=units.valid[:, 1:] & units.valid[:, :-1]),
    }


def fixed_weight(weight: float, at_most: bool) -> Controller:
    """Returns a controller that multiplies the size of the violation by a constant weight."""

    def update(state: Multiplier, violation: ArrayLike) -> tuple[Float[Array, ""], Multiplier]:
        return weight * (jnp.maximum(violation, 0) if at_most else jnp.abs(violation)), state

    return Controller(lambda: Multiplier(jnp.float32(weight), jnp.float32(0)), update)
