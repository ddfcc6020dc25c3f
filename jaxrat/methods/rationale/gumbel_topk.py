"""Keeps exactly the requested share of each text, drawn by Gumbel top-k (Kool et al., 2019)."""

import dataclasses

from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import ALWAYS, GateConfig, temperature_option
from jaxrat.methods.rationale.players import joint_method, make_quota
from jaxrat.objectives.gates import top_k_gate


@dataclasses.dataclass(frozen=True, kw_only=True)
class GumbelTopKConfig(GateConfig):
    temperature: float = temperature_option()

    GATES_COMPETE = GATES_MEET_RATE = ALWAYS


def gumbel_topk(config: GumbelTopKConfig, problem: Problem) -> Method:
    return joint_method(config, problem, top_k_gate(config.temperature, make_quota(config)))


RECIPE = Recipe(GumbelTopKConfig, gumbel_topk, {"": {"budget": "text"}, **presets.GATES})
