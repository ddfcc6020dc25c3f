"""Exactly the requested share of each text, drawn by Gumbel top-k (Kool et al., 2019)."""

import dataclasses

from jaxrat.methods import cooperative
from jaxrat.methods.base import Method, Problem, Recipe
from jaxrat.methods.gates import top_k_gate


@dataclasses.dataclass(frozen=True, kw_only=True)
class GumbelTopKConfig(cooperative.TemperedConfig):
    def competes(self) -> bool:
        return True

    def idle(self) -> dict[str, str]:
        return super().idle() | cooperative.idle_at_exact_rate(self)


def gumbel_topk(config: GumbelTopKConfig, problem: Problem) -> Method:
    return cooperative.Game(config, problem, top_k_gate(config.temperature, config.quota)).joint()


RECIPE = Recipe(
    GumbelTopKConfig,
    gumbel_topk,
    {
        "": {"budget": "text"},
        **cooperative.LAYERS,
    },
)
