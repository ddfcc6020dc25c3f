"""The options that ask for a share of the units, and that hold a selector to it."""

import dataclasses
from typing import Any

from jaxrat import regularizers
from jaxrat.components.rate_control import Constraint, RateControl, fixed_weight
from jaxrat.core.method import Problem
from jaxrat.core.options import BELOW_ONE, FRACTION, NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.errors import JaxratError
from jaxrat.families.training import TrainingConfig

ADAPTIVE = ("controller", "augmented", "geco")
BY_HAND = ("controller", "fixed", "drawn", "counts")


def selection_option() -> Any:
    return option(
        0.4, "The share of words, or of a pair's cells, to keep. Each task has a default.", FRACTION
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectionConfig(TrainingConfig):
    """How much the masks keep at test time."""

    selection: float = selection_option()
    calibrate: bool = option(
        True, "Whether to set the test-time threshold on dev, so that masks meet `selection`."
    )

    def decodes_to_selection(self) -> bool:
        """Whether test-time masks are cut to `selection`, and not by the gates' own rule."""
        return self.calibrate

    def aims_at_selection(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, kw_only=True)
class RateControlConfig(SelectionConfig):
    """How training holds the rate at `selection`."""

    controller: str = option(
        "augmented",
        "The rule that moves the multipliers. `fixed` weighs the distance from `selection` by "
        "hand, and `drawn` does so for the drawn masks, as FR, DR and MCD do. `counts` weighs the "
        "number of kept units, as Lei et al. do, and has no target.",
        one_of(["augmented", "geco", "fixed", "drawn", "counts"]),
    )
    warmup: float = option(
        0.2,
        "The share of training over which the target rates fall from 1 to their values.",
        BELOW_ONE,
        needs=(*ADAPTIVE, "fixed", "drawn"),
    )
    multiplier_rate: float = option(
        0.01, "The step size of the Lagrange multipliers.", POSITIVE, needs=ADAPTIVE
    )
    damping: float = option(
        5.0,
        "Weight on the squared distance from a target.",
        NOT_NEGATIVE,
        needs=("controller", "augmented"),
    )
    multiplier_start: float = option(
        1e-4, "The multipliers' first value.", POSITIVE, needs=("controller", "geco")
    )
    multiplier_decay: float = option(
        0.99,
        "Decay of the average distance from a target.",
        BELOW_ONE,
        needs=("controller", "geco"),
    )
    sparsity_weight: float = option(1.0, "Weight on the kept units.", NOT_NEGATIVE, needs=BY_HAND)

    def refuse_drawn(self, reason: str) -> None:
        if self.controller == "drawn":
            raise JaxratError(f"`controller='drawn'` {reason}. Use `controller='fixed'`.")

    def aims_at_selection(self) -> bool:
        return self.controller != "counts" or self.decodes_to_selection()

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.aims_at_selection():
            unused.setdefault("selection", "`calibrate`, or another `controller`")
        return unused

    def rate_control(self, problem: Problem) -> RateControl:
        on_counts = self.controller == "counts"
        warmup_steps = 0.0 if on_counts else self.warmup * self.epochs * problem.steps_per_epoch
        barrier, drawn = self.controller == "augmented", self.controller == "drawn"
        return RateControl(self.constraints(), warmup_steps, barrier, on_counts, drawn)

    def constraints(self) -> dict[str, Constraint]:
        return {"selection": self.constraint(self.selection, self.sparsity_weight, at_most=False)}

    def constraint(self, target: float | None, weight: float, at_most: bool) -> Constraint:
        rate = self.multiplier_rate
        if self.controller == "geco":
            geco = regularizers.geco(rate, self.multiplier_decay, self.multiplier_start)
            return Constraint(target, True, geco)
        if self.controller == "counts":
            return Constraint(None, True, fixed_weight(weight, at_most=True))
        if self.controller in BY_HAND:
            return Constraint(target, at_most, fixed_weight(weight, at_most))
        augmented = regularizers.augmented_lagrangian(rate, self.damping, at_most=at_most)
        return Constraint(target, at_most, augmented)
