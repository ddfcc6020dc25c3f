"""Attention to rationale (A2R).

Yu, Zhang, Chang and Jaakkola, "Understanding Interlocking Dynamics of Cooperative Rationalization",
NeurIPS 2021. Its training is in four files:

- This file joins the parts, and has the presets.
- `objectives/a2r.py` has the draw, and `a2r_loss` (equations 11 and 12).
- `methods/rationale/players.py` has the players, the stages and the test-time mask.
- `nets/players.py` has the selector, the predictor and the soft predictor's head.
"""

import dataclasses

import jax

from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import ALWAYS, RationaleConfig, exploration_option
from jaxrat.methods.rationale.players import Players, make_quota, select_then_predict
from jaxrat.objectives.a2r import a2r_objective
from jaxrat.objectives.gates import attention_verdict


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2RConfig(RationaleConfig):
    exploration: float = exploration_option()
    js_weight: float = option(
        1.0, "The weight of the Jensen-Shannon term between a2r's two predictors.", NOT_NEGATIVE
    )

    GATES_COMPETE = ALWAYS


def a2r(config: A2RConfig, problem: Problem) -> Method:
    """Minimises L_r + L_a + lambda L_JS. The hard f_r and the soft f_a share one encoder."""
    players = Players(config, problem, outputs=1)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        players_key, soft_key = jax.random.split(key)
        soft_head = players.init(soft_key, batch)["predictor"]["head"]
        return players.init(players_key, batch) | {"soft_head": soft_head}, {}

    def f_a(params: Params, units: Units, alpha: PerUnit, key: Key) -> Logits:
        return players.attend(params, params["soft_head"], units, alpha, key)

    objective = a2r_objective(
        players, f_a, make_quota(config), config.js_weight, config.exploration
    )
    update = players.update(objective, ("selector", "soft_head", *players.predicting))
    return select_then_predict(players, init, (update,), attention_verdict)


RECIPE = Recipe(
    A2RConfig,
    a2r,
    {
        "": {"pooling": "max_kept"},
        "default toy": presets.TOY_SENTENCES,
        "default beer": presets.BEER | {"unit": "sentence", "selector_rate": 1.0},
        "default beer appearance": {"selector_rate": 0.2},
        # From a cold start, attention often learns the words of one class only.
        "default movies": presets.MOVIES | {"pretrain": 1, "selector_rate": 2.0},
        **presets.YU,
        "paper movies": presets.YU["paper movies"] | {"selector_rate": 1.0, "exploration": 0.0},
        "word": {"budget": "text"},
        "sentence": {"budget": "one"},
        "default toy word": {"switch_cost": 1.0},
        "default beer word": presets.RELATIVE | {"switch_cost": 2.0},
        "default beer sentence": {"budget": "corpus"},
    },
    regression=False,  # Its divergence is between distributions over classes.
)
