"""Learning to explain: an explainer picks k units, from which an approximator mimics a black box.

Chen, Song, Wainwright and Jordan, ICML 2018, with the query and the mitigations of Bai et al.
(2021), section 5.2. `jaxrat.losses.l2x` has the objective.
"""

import dataclasses

import jax

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import POSITIVE, option
from jaxrat.core.types import Extra, Key, Params
from jaxrat.families.approximating import LAYERS, Approximating, ApproximatingConfig
from jaxrat.families.mitigation import Mitigation, MitigationConfig, borrowing_option
from jaxrat.families.training import train_stage, trained_players
from jaxrat.losses.l2x import l2x_objective, random_mask_objective


@dataclasses.dataclass(frozen=True, kw_only=True)
class L2XConfig(ApproximatingConfig, MitigationConfig):
    borrowing: float = borrowing_option()
    query_prediction: bool = option(
        True, "Whether l2x's explainer sees the black box's answer. The original's does not."
    )
    random_masks: int = option(
        8, "Random masks drawn for each example.", POSITIVE, needs=("mitigation", "pretrain")
    )
    word_slopes: bool = option(
        False,
        "Whether a word's score has a product of its vector and the explainer's query.",
        needs=("mitigation", "pretrain"),
    )


def l2x(config: L2XConfig, problem: Problem) -> Method:
    """The approximator's cross-entropy against the black box, on a relaxed draw of k units."""
    # Beside an approximator that is still learning, slopes would quickly agree on a code with it.
    slopes = config.word_slopes and config.mitigation == "pretrain"
    players = Approximating(config, problem, config.query_prediction, slopes)
    mitigation = Mitigation(config, problem)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        keys = jax.random.split(key, 3)
        params = players.explainer.init(keys[0], batch) | mitigation.init(keys[1], batch)
        return params | {"approximator": players.init_approximator(keys[2], batch)}, {}

    borrowing = config.borrowing if mitigation.weighs else 0.0
    objective = l2x_objective(players, config.relax, borrowing, config.softening)
    update = mitigation.update(objective, trained_players(config, "explainer", "approximator"))
    stage = train_stage(config, update)
    at_random = random_mask_objective(players, config.k, config.random_masks)
    stages = mitigation.stages((stage,), ("approximator",), at_random)
    return Method(init, stages, players.explainer.explain)


_DEFAULT = {"mitigation": "pretrain", "borrowing": 0.5, "word_slopes": True}
RECIPE = Recipe(L2XConfig, l2x, LAYERS | {"default": _DEFAULT}, regression=False)
