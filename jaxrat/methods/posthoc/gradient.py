"""Saliency (Simonyan et al., 2013): keeps the units whose gradients are largest in size."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance, Method, Problem, Recipe
from jaxrat.core.options import option
from jaxrat.methods.posthoc import shared as posthoc


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradientConfig(posthoc.PosthocConfig):
    times_input: bool = option(True, "Whether `gradient` multiplies each gradient by its input.")


def gradient(config: GradientConfig, problem: Problem) -> Method:
    def attribute(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
        return black_box.saliency(examples, config.times_input)

    return posthoc.untrained_method(config, attribute)


_OVERRIDES: dict[str, dict[str, Any]] = {
    "": posthoc.L2X_VECTORS,
    "images": {"times_input": False},
    "paper": {"times_input": False},
}
RECIPE = Recipe(GradientConfig, gradient, _OVERRIDES, regression=False)
