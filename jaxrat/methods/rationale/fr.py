"""Folded rationalization (Liu et al., NeurIPS 2022): selector and predictor share one encoder.

What the selector learns from whole texts then keeps the predictor from fitting poor rationales.
"""

import dataclasses

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.errors import JaxratError
from jaxrat.families import cooperative


@dataclasses.dataclass(frozen=True, kw_only=True)
class FoldedConfig(cooperative.GatedConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selector_encoder not in (None, self.encoder):
            raise JaxratError("`method='fr'` has one encoder. Leave out `selector_encoder`.")
        self.refuse_freezing("fr's selector shares its encoder")


def fr(config: FoldedConfig, problem: Problem) -> Method:
    return cooperative.Game(config, problem, config.make_gate(), shared=True).joint()


_FOLDED = {"encoder": "gru", "selector_encoder": None, "learning_rate": 3e-3, "selector_rate": 1.0}
_PAPER = {"learning_rate": 1e-4, "batch_size": 256, "epochs": 300}
RECIPE = Recipe(
    FoldedConfig,
    fr,
    {
        **cooperative.LAYERS,
        "default beer": cooperative.LAYERS["default beer"] | _FOLDED,
        "default beer_rating": cooperative.LAYERS["default beer_rating"] | _FOLDED,
        "paper": cooperative.LIU | _PAPER | cooperative.weights(10, 10),
        "paper beer aroma": {"epochs": 500} | cooperative.weights(12, 10),
        "paper beer palate": {"batch_size": 64},
    },
)
