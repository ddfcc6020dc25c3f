"""Decoupled rationalization (Liu et al., KDD 2023): the predictor learns more slowly.

Its learning rate is the selector's times the share of words that the batch selects.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.methods import cooperative
from jaxrat.methods.base import Info, Method, Problem, Recipe

_SLOWEST = 0.05


def dr(config: cooperative.GatedConfig, problem: Problem) -> Method:
    def pace(info: Info) -> dict[str, Float[Array, ""]]:
        share = info["selection"]
        factor = jnp.where(share > 0, jnp.maximum(share, _SLOWEST), 1.0)
        return {"predictor": config.selector_rate * factor}

    return cooperative.Game(config, problem, config.make_gate()).joint(pace)


_PAPER = {"learning_rate": 2e-4, "batch_size": 128, "epochs": 200}
RECIPE = Recipe(
    cooperative.GatedConfig,
    dr,
    {
        **cooperative.LAYERS,
        "paper": cooperative.LIU | _PAPER | cooperative.weights(11, 12),
    },
)
