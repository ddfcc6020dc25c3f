"""Exactly the requested share of each text, drawn by Gumbel top-k (Kool et al., 2019)."""

import dataclasses

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import GateConfig, temperature_option
from jaxrat.methods.rationale.players import jointly
from jaxrat.objectives.gates import top_k_gate


@dataclasses.dataclass(frozen=True, kw_only=True)
class GumbelTopKConfig(GateConfig):
    temperature: float = temperature_option()

    def competes(self) -> bool:
        return True

    def unused_options(self) -> dict[str, str]:
        return super().unused_options() | self.unused_with_top_k()


def gumbel_topk(config: GumbelTopKConfig, problem: Problem) -> Method:
    return jointly(config, problem, top_k_gate(config.temperature, config.quota))


RECIPE = Recipe(GumbelTopKConfig, gumbel_topk, {"": {"budget": "text"}, **presets.GATES})
