"""LIME (Ribeiro et al., KDD 2016): a linear fit to the black box's answers around one example."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.components.lime import neighbourhood, slopes
from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance, Method, Problem, Recipe
from jaxrat.core.options import Allowed, option
from jaxrat.families import posthoc

_LEAK = 0.02  # The ridge spreads less than this share of a unit's effect over the others.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LimeConfig(posthoc.PosthocConfig):
    sample: int = posthoc.sample_option()
    perturbations: int = option(
        500,
        "Partly hidden copies of an example on which lime asks the black box.",
        Allowed(lambda count: count >= 2, "2 or more"),
    )

    def limit(self, training: bool) -> int | None:
        return self.sample


def coefficients(
    masks: Bool[np.ndarray, "count units"], answers: Float[np.ndarray, "count classes"]
) -> Float[np.ndarray, " units"]:
    """Of a ridge regression on the predicted class's probability, weighted by nearness."""
    found = slopes(masks, answers[:, answers[0].argmax()])
    return np.where(np.abs(found) > _LEAK * np.abs(found).max(), found, 0)


def lime(config: LimeConfig, problem: Problem) -> Method:
    def attribute(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
        def explained(example: Example) -> Float[np.ndarray, " units"]:
            masks = neighbourhood(example.size, config.perturbations, seed)
            return coefficients(masks, black_box.on([example])([masks]))

        return [explained(example) if example.size else np.zeros(0) for example in examples]

    return posthoc.untrained(config, attribute)


_LAYERS: dict[str, dict[str, Any]] = {
    "": posthoc.OWN_VECTORS | {"sample": 200},
    "paper": {"perturbations": 5000},
}
RECIPE = Recipe(LimeConfig, lime, _LAYERS, regression=False)
