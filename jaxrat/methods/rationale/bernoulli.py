"""Discrete rationales, trained by REINFORCE.

`bernoulli`, or RNP: Lei, Barzilay and Jaakkola, "Rationalizing Neural Predictions", EMNLP 2016.
`3player` adds a predictor of the words left out, which the selector tries to starve: Yu, Chang,
Zhang and Jaakkola, "Rethinking Cooperative Rationalization", 2019.

`objectives/bernoulli.py` has the objective and `reinforce_loss`, `objectives/gates.py` the draws,
and `methods/rationale/players.py` the players, the stages and the test-time mask.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, Needs, one_of, option, rules, same_as, when
from jaxrat.core.types import Extra, Key, Params
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import (
    HAS_RATE,
    RATE_CONTROL_OPTIONS,
    DependentConfig,
    GateConfig,
    exploration_option,
    no_drawn_controller,
)
from jaxrat.methods.rationale.players import Players, rate_control, select_then_predict, warm_start
from jaxrat.objectives.bernoulli import REWARDS, bernoulli_objective
from jaxrat.objectives.gates import attention_verdict, bernoulli_verdict, gumbel_gate


@dataclasses.dataclass(frozen=True, kw_only=True)
class BernoulliConfig(GateConfig):
    dependent: bool = same_as(DependentConfig, "dependent")
    memory_size: int = same_as(DependentConfig, "memory_size")
    exploration: float = exploration_option()
    samples: int = option(
        4, "The number of masks drawn for each text in a step of REINFORCE.", POSITIVE
    )
    reward: str = option(
        "probability",
        "A mask's reward in REINFORCE: the true label's probability, its log, or 1 if correct.",
        one_of(REWARDS),
    )

    GATES_COMPETE = GATES_MEET_RATE = when("budget", "one")
    RULES = rules(
        Needs(HAS_RATE, RATE_CONTROL_OPTIONS),
        Needs(HAS_RATE, ["transitions", "continuity_weight", "dependent", "memory_size"]),
        no_drawn_controller("needs a gradient through the mask, and REINFORCE has none"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ThreePlayerConfig(BernoulliConfig):
    complement_weight: float = option(
        0.5, "The weight of 3player's penalty for dropped words that give the label.", NOT_NEGATIVE
    )


def bernoulli(config: BernoulliConfig, problem: Problem) -> Method:
    """Minimises E[loss] + lambda (R - r) over masks z ~ Bernoulli(g(x)), or single sentences."""
    control = rate_control(config, problem)
    one_sentence = config.budget == "one"
    memory_size = config.memory_size if config.dependent and not one_sentence else 0
    players = Players(config, problem, outputs=1, memory_size=memory_size)
    weight = config.complement_weight if isinstance(config, ThreePlayerConfig) else None
    third = () if weight is None else ("complement",)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        players_key, complement_key = jax.random.split(key)
        params = players.init(players_key, batch)
        params |= {name: players.init(complement_key, batch)["predictor"] for name in third}
        return params, {"baseline": jnp.float32(0), **control.init()}

    objective = bernoulli_objective(
        players,
        None if one_sentence else control,
        config.samples,
        config.exploration,
        config.reward,
        players.unroll,
        weight,
    )
    update = players.update(objective, ("selector", *third, *players.predicting))
    judge = attention_verdict if one_sentence else bernoulli_verdict
    warm = warm_start(config, players, gumbel_gate(1.0))  # This gate has the same P(z = 0).
    return select_then_predict(players, init, (update,), judge, (warm,))


_PAPER = {"samples": 1, "reward": "correctness", "controller": "fixed", "warmup": 0.0}
# Lei's objective, with the networks and the weights that Bastings et al. (2019) gave it.
_LEI = {
    **presets.BASTINGS,
    "encoder": "lstm",
    "selector_rate": 1.0,
    "exploration": 0.0,
    "reward": "log_probability",
    "controller": "counts",
    "calibrate": False,
    "sparsity_weight": 0.01,
    "continuity_weight": 0.0,
}
_LEI_BEER = {
    "dependent": True,
    "sparsity_weight": 3e-4,
    "continuity_weight": 6e-4,
    "schedule": "constant",  # Their learning rate falls by only 9% in 100 epochs.
}
_SST = {"warm_start": 2, "epochs": 4, "warmup": 0.0, "samples": 2, "learning_rate": 2e-3}
_OVERRIDES: dict[str, dict[str, Any]] = {
    "": {"pooling": "max_kept"},
    "default toy": presets.TOY_SENTENCES,
    "default toy word": {"switch_cost": 1.0, "pretrain": 2},
    "default sst": presets.SST,
    "default sst word": _SST,
    "default sst2 word": _SST,
    "default beer": presets.BEER | {"unit": "sentence", "samples": 2, "epochs": 6},
    "default beer word": presets.RELATIVE | {"switch_cost": 2.0, "pretrain": 1},
    "default beer_rating": presets.GATES["default beer_rating"] | {"samples": 2},
    **{key: values for key, values in presets.GATES.items() if "beer_rating word" in key},
    "default movies": presets.MOVIES | {"samples": 2, "pretrain": 2},
    **presets.YU,
    "paper": presets.YU["paper"] | _PAPER,
    "paper word": {"exploration": 0.05},
    "paper sst word": _LEI,
    "paper beer_rating word": _LEI | presets.BASTINGS_BEER | _LEI_BEER,
    "sentence": {"budget": "one"},
}
RECIPE = Recipe(BernoulliConfig, bernoulli, _OVERRIDES)
# Their reward is 0.1 c + 1.2 (c - c'), for the correctness c of the predictor and c' of the other.
_COMPLEMENT_WEIGHTS = {
    "complement_weight": 1.2 / 1.3,
    "sparsity_weight": 1 / 1.3,
    "continuity_weight": 1 / 1.3,
}
THREE_PLAYER_RECIPE = Recipe(
    ThreePlayerConfig, bernoulli, _OVERRIDES | {"paper": _OVERRIDES["paper"] | _COMPLEMENT_WEIGHTS}
)
