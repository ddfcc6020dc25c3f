"""HardKuma rationales.

Bastings, Aziz and Titov, "Interpretable Neural Predictions with Differentiable Binary
Variables", ACL 2019. The model of section 5 is `gates.hardkuma_gate`, the objective of equation 13
is `cooperative.Game.loss`, and the dependent gates of equation 16 are `nets.memory.Memory`.
"""

import dataclasses

from jaxrat.components.gates import hardkuma_gate
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.families import classifier, cooperative
from jaxrat.families.selecting import DEPENDENT, DependentConfig
from jaxrat.families.warm_start import WarmStartConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class HardKumaConfig(WarmStartConfig, DependentConfig):
    pass


def hardkuma(config: HardKumaConfig, problem: Problem) -> Method:
    return cooperative.Game(config, problem, hardkuma_gate()).joint()


_PAPER = {"warmup": 0.0, "controller": "geco", "multiplier_rate": 0.01, "calibrate": False}
_PAPER_BEER = {
    "dependent": True,
    "transitions": 0.02,
    "multiplier_start": 1e-5,
    "multiplier_rate": 0.05,
    "multiplier_decay": 0.5,
}
RECIPE = Recipe(
    HardKumaConfig,
    hardkuma,
    {
        **{key: layer for key, layer in cooperative.LAYERS.items() if "toy" not in key},
        "default toy": classifier.TOY | {"transitions": 0.07, "warmup": 0.25, "damping": 3.0},
        "default beer_rating": cooperative.LAYERS["default beer_rating"] | DEPENDENT,
        "paper": classifier.PAPER | _PAPER,
        "paper beer_rating": classifier.PAPER_BEER | _PAPER_BEER,
    },
)
