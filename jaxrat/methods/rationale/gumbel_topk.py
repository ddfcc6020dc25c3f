"""Exactly the requested share of each text, drawn by Gumbel top-k (Kool et al., 2019)."""

import dataclasses

from jaxrat.components.gates import top_k_gate
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.families import cooperative


@dataclasses.dataclass(frozen=True, kw_only=True)
class GumbelTopKConfig(cooperative.TemperedConfig):
    def competes(self) -> bool:
        return True

    def unused_options(self) -> dict[str, str]:
        return super().unused_options() | cooperative.unused_at_exact_rate(self)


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
