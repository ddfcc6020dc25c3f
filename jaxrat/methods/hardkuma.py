"""HardKuma rationales.

Bastings, Aziz and Titov, "Interpretable Neural Predictions with Differentiable Binary
Variables", ACL 2019. The model of section 5 is `gates.hardkuma_gate`, and the objective of
equation 13 is `cooperative.Game.loss`.
"""

from jaxrat.methods import classifier, cooperative
from jaxrat.methods.base import Method, Problem, Recipe
from jaxrat.methods.gates import hardkuma_gate


def hardkuma(config: cooperative.GameConfig, problem: Problem) -> Method:
    return cooperative.Game(config, problem, hardkuma_gate()).joint()


_PAPER = {"warmup": 0.0, "controller": "geco", "multiplier_rate": 0.01, "calibrate": False}
RECIPE = Recipe(
    cooperative.GameConfig,
    hardkuma,
    {
        **cooperative.LAYERS,
        "default toy": classifier.TOY | {"transitions": 0.07, "warmup": 0.25, "damping": 3.0},
        "default toy word": {},
        "paper": classifier.PAPER | _PAPER,
    },
)
