"""HardKuma rationales.

Bastings, Aziz and Titov, "Interpretable Neural Predictions with Differentiable Binary Variables",
ACL 2019. Its training is in four files:

- This file joins the parts, and has the presets.
- `objectives/hardkuma.py` has the gate (section 5) and the objective (equations 13 to 16).
- `objectives/rate_control.py` has the constraints lambda (R - r) of equation 13.
- `methods/rationale/players.py` has the players, the stages and the test-time mask.

They call the public `jaxrat.samplers` for the distribution, and `jaxrat.regularizers` for equations
11 and 12 and the multipliers' step.
"""

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import DependentConfig
from jaxrat.methods.rationale.players import Players, gated_method, rate_control
from jaxrat.objectives.hardkuma import gated_objective, hardkuma_gate


def hardkuma(config: DependentConfig, problem: Problem) -> Method:
    """Solves equation 13: min over phi and theta, and max over lambda, of -E + lambda (R - r)."""
    gate = hardkuma_gate()  # z ~ HardKuma(a, b)
    memory_size = config.memory_size if config.dependent else 0
    # a, b = g(x; phi), and y ~ f(x * z; theta)
    players = Players(config, problem, gate.outputs, memory_size=memory_size)
    control = rate_control(config, problem)  # lambda (R - r), for L0 and the fused lasso
    objective = gated_objective(players, gate, control, players.unroll)
    update = players.update(objective, ("selector", *players.predicting))
    return gated_method(config, players, gate, control, update)


_PAPER = {"warmup": 0.0, "controller": "geco", "multiplier_rate": 0.01, "calibrate": False}
_PAPER_BEER = {
    "dependent": True,
    "transitions": 0.02,
    "multiplier_start": 1e-5,
    "multiplier_rate": 0.05,
    "multiplier_decay": 0.5,
}
RECIPE = Recipe(
    DependentConfig,
    hardkuma,
    {
        **{key: values for key, values in presets.GATES.items() if "toy" not in key},
        "default toy": presets.TOY | {"transitions": 0.07, "warmup": 0.25, "damping": 3.0},
        "default sst": presets.SST,
        "paper": presets.BASTINGS | _PAPER,
        **presets.on_beer("paper", presets.BASTINGS_BEER | _PAPER_BEER),
    },
)
