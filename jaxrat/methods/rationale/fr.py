"""Folded rationalization (Liu et al., NeurIPS 2022): selector and predictor share one encoder.

What the selector learns from whole texts then keeps the predictor from fitting poor rationales.
"""

import dataclasses

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import Conflict, rules
from jaxrat.methods import presets
from jaxrat.methods.mitigation import no_frozen_predictor
from jaxrat.methods.rationale.options import AnyGateConfig
from jaxrat.methods.rationale.players import chosen_gate, joint_method


@dataclasses.dataclass(frozen=True, kw_only=True)
class FoldedConfig(AnyGateConfig):
    RULES = rules(
        Conflict(
            lambda c: c.selector_encoder not in (None, c.encoder),
            "`method='fr'` has one encoder. Leave out `selector_encoder`.",
        ),
        Conflict(
            lambda c: c.selector_norm and not c.layer_norm,
            "`method='fr'` has one encoder. Give `layer_norm` to normalise it.",
        ),
        Conflict(
            lambda c: not c.selector_rate,
            "`selector_rate=0` would not stop fr's encoder. Use mcd for that.",
        ),
        no_frozen_predictor("fr's selector shares its encoder"),
    )


def fr(config: FoldedConfig, problem: Problem) -> Method:
    return joint_method(config, problem, chosen_gate(config), shared=True)


_FOLDED = {"encoder": "gru", "selector_encoder": None, "learning_rate": 3e-3, "selector_rate": 1.0}
_PAPER = {
    "learning_rate": 1e-4,
    "batch_size": 256,
    "epochs": 300,
    "layer_norm": True,
    "selector_norm": False,
}
RECIPE = Recipe(
    FoldedConfig,
    fr,
    {
        **presets.GATES,
        "default beer": presets.GATES["default beer"] | _FOLDED,
        "default beer_rating": presets.GATES["default beer_rating"] | _FOLDED,
        "paper": presets.LIU | _PAPER | presets.liu_weights(10, 10),
        "paper beer appearance": {"selection": 0.15},
        "paper beer aroma": {"selection": 0.123, "epochs": 500} | presets.liu_weights(12, 10),
        "paper beer palate": {"selection": 0.12, "batch_size": 64},
    },
)
