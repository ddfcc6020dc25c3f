"""Decoupled rationalization (Liu et al., KDD 2023): the predictor learns more slowly.

Its learning rate is the selector's times the share of words that the batch selects.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import Conflict, rules
from jaxrat.core.types import Info
from jaxrat.methods import presets
from jaxrat.methods.mitigation import no_frozen_predictor
from jaxrat.methods.rationale.options import AnyGateConfig
from jaxrat.methods.rationale.players import chosen_gate, joint_method

_SLOWEST = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoupledConfig(AnyGateConfig):
    RULES = rules(
        no_frozen_predictor("dr is all about its learning rate"),
        Conflict(
            lambda c: not c.selector_rate,
            "`selector_rate=0` would stop dr's predictor too. Use mcd for that.",
        ),
    )


def dr(config: DecoupledConfig, problem: Problem) -> Method:
    def learning_rate_factors(info: Info) -> dict[str, Float[Array, ""]]:
        share = info["selection"]
        factor = jnp.where(share > 0, jnp.maximum(share, _SLOWEST), 1.0)
        return {"predictor": config.selector_rate * factor}

    return joint_method(config, problem, chosen_gate(config), factors=learning_rate_factors)


_PAPER = {"learning_rate": 2e-4, "batch_size": 128, "epochs": 200}
RECIPE = Recipe(
    DecoupledConfig,
    dr,
    {
        **presets.GATES,
        "paper": presets.LIU | _PAPER | presets.liu_weights(11, 12),
        "paper beer aroma": {"selection": 0.138},
    },
)
