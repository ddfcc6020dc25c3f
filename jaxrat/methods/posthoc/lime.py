"""LIME (Ribeiro et al., KDD 2016): a linear fit to the black box's answers around one example."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance, Method, Problem, Recipe
from jaxrat.core.options import Allowed, one_of, option
from jaxrat.methods.posthoc import shared as posthoc
from jaxrat.objectives.divergences import class_log_odds
from jaxrat.objectives.lime import PAPER_RIDGE, coefficients, neighbourhood


@dataclasses.dataclass(frozen=True, kw_only=True)
class LimeConfig(posthoc.PosthocConfig):
    sample: int = posthoc.sample_option()
    perturbations: int = option(
        500,
        "The number of partly hidden copies of an example that lime shows the black box.",
        Allowed(lambda count: count >= 2, "2 or more"),
    )
    lime_target: str = option(
        "log_odds",
        "What lime fits: the answer's `log_odds`, or its `probability` as in the paper.",
        one_of(["log_odds", "probability"]),
        before="probability",
    )


def lime(config: LimeConfig, problem: Problem) -> Method:
    def attribute(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
        def fit_example(example: Example) -> Float[np.ndarray, " units"]:
            masks = neighbourhood(example.size, config.perturbations, seed)
            answers = black_box.on([example])([masks]).astype(float)
            target = int(answers[0].argmax())
            if config.lime_target == "log_odds":
                return coefficients(masks, class_log_odds(answers, target))
            return coefficients(masks, answers[:, target], PAPER_RIDGE)

        return [fit_example(example) if example.size else np.zeros(0) for example in examples]

    return posthoc.untrained_method(config, attribute)


_OVERRIDES: dict[str, dict[str, Any]] = {
    "": posthoc.L2X_VECTORS | {"sample": 200},
    "paper": {"perturbations": 5000, "lime_target": "probability"},
}
RECIPE = Recipe(LimeConfig, lime, _OVERRIDES, regression=False)
