"""Decoupled rationalization (Liu et al., KDD 2023): the predictor learns more slowly.

Its learning rate is the selector's times the share of words that the batch selects.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.types import Info
from jaxrat.errors import JaxratError
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import AnyGateConfig
from jaxrat.methods.rationale.players import jointly

_SLOWEST = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoupledConfig(AnyGateConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_freezing("dr is all about its learning rate")
        if not self.selector_rate:
            raise JaxratError("`selector_rate=0` would stop dr's predictor too. Use mcd for that.")


def dr(config: DecoupledConfig, problem: Problem) -> Method:
    def learning_rate_factors(info: Info) -> dict[str, Float[Array, ""]]:
        share = info["selection"]
        factor = jnp.where(share > 0, jnp.maximum(share, _SLOWEST), 1.0)
        return {"predictor": config.selector_rate * factor}

    return jointly(config, problem, config.make_gate(), factors=learning_rate_factors)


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
