"""Learning to explain: an explainer picks k units, from which an approximator mimics a black box.

Chen, Song, Wainwright and Jordan, ICML 2018. Its training is in four files:

- This file joins the parts, and has the presets.
- `objectives/l2x.py` has the relaxed draw, `l2x_loss` and the objective.
- `methods/posthoc/shared.py` has the explainer and the approximator as players.
- `nets/posthoc.py` has their networks.

The query and the remedies in `methods/mitigation.py` are from section 5.2 of Bai et al. (2021).
"""

import dataclasses

import jax

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, Condition, option
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods.mitigation import PRETRAINING, Mitigation, MitigationConfig, borrowing_option
from jaxrat.methods.posthoc.shared import (
    L2X_OVERRIDES,
    ApproximatorConfig,
    ExplainerAndApproximator,
)
from jaxrat.methods.training import train_stage, trained_players
from jaxrat.objectives.l2x import (
    l2x_objective,
    occlusion_falls,
    occlusion_loss,
    random_mask_objective,
)
from jaxrat.objectives.objective import Terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class L2XConfig(ApproximatorConfig, MitigationConfig):
    borrowing: float = borrowing_option()
    query_prediction: bool = option(
        True,
        "Whether l2x's explainer sees the black box's answer. In the original L2X, it does not.",
    )
    random_masks: int = option(
        8, "The number of random masks drawn for each example.", POSITIVE, needs=[PRETRAINING]
    )
    word_slopes: bool = option(
        False,
        "Whether a word's score has a product of its vector and the explainer's query.",
        needs=[
            PRETRAINING,
            Condition(lambda s: s.dataset.input_kind.sequential, "a `task` of texts"),
        ],
    )
    occlusion_weight: float = option(
        0.0,
        "The weight of a loss that fits l2x's scores to what hiding words costs the black box. "
        "Above 0, the black box is asked about each training example nine more times.",
        NOT_NEGATIVE,
        needs=[PRETRAINING],
        before=0.0,
    )


def l2x(config: L2XConfig, problem: Problem) -> Method:
    """Minimises the approximator's cross-entropy against the black box, on k drawn units."""
    # Beside an approximator that is still learning, slopes would quickly agree on a code with it.
    slopes = config.word_slopes and config.mitigation == "pretrain"
    players = ExplainerAndApproximator(config, problem, config.query_prediction, slopes)
    mitigation = Mitigation(config, problem)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        keys = jax.random.split(key, 3)
        params = players.explainer.init(keys[0], batch) | mitigation.init(keys[1], batch)
        return params | {"approximator": players.init_approximator(keys[2], batch)}, {}

    borrowing = config.borrowing if mitigation.weighs else 0.0
    mimicry = l2x_objective(players, players.relax, borrowing, config.softening)
    occludes = config.occlusion_weight > 0 and config.mitigation == "pretrain"

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        terms = mimicry(params, extra, batch, key, step)
        if not occludes:
            return terms
        assert batch.importance is not None
        scores = players.explainer.logits(params, batch)
        gaps = occlusion_loss(scores, batch.importance, batch.valid)
        parts = {**terms.parts, "occlusion_loss": gaps}
        return terms._replace(losses=terms.losses + config.occlusion_weight * gaps, parts=parts)

    update = mitigation.update(objective, trained_players(config, "explainer", "approximator"))
    stage = train_stage(config, update)
    on_random_masks = random_mask_objective(players, config.k, config.random_masks)
    stages = mitigation.stages((stage,), ("approximator",), on_random_masks)
    attribute = occlusion_falls if occludes else None
    return Method(init, stages, players.explainer.explain, attribute=attribute)


_OVERRIDES = {
    "default": {"mitigation": "pretrain", "borrowing": 0.5, "word_slopes": True},
    "default texts": L2X_OVERRIDES["default texts"] | {"occlusion_weight": 0.3},
}
RECIPE = Recipe(L2XConfig, l2x, L2X_OVERRIDES | _OVERRIDES, regression=False)
