"""Folded rationalization (Liu et al., NeurIPS 2022): selector and predictor share one encoder.

What the selector learns from whole texts then keeps the predictor from fitting poor rationales.
"""

import dataclasses

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.errors import JaxratError
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import AnyGateConfig
from jaxrat.methods.rationale.players import jointly


@dataclasses.dataclass(frozen=True, kw_only=True)
class FoldedConfig(AnyGateConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selector_encoder not in (None, self.encoder):
            raise JaxratError("`method='fr'` has one encoder. Leave out `selector_encoder`.")
        if self.selector_norm and not self.layer_norm:
            raise JaxratError("`method='fr'` has one encoder. Give `layer_norm` to normalise it.")
        if not self.selector_rate:
            raise JaxratError("`selector_rate=0` would not stop fr's encoder. Use mcd for that.")
        self.refuse_freezing("fr's selector shares its encoder")


def fr(config: FoldedConfig, problem: Problem) -> Method:
    return jointly(config, problem, config.make_gate(), shared=True)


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
