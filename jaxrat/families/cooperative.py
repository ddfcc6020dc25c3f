"""A selector and a predictor that minimise one loss through a differentiable gate."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components import gates
from jaxrat.components.constraints import (
    ConstrainedConfig,
    Constraints,
    ControlledConfig,
    expected_counts,
)
from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    Extra,
    Info,
    Method,
    Params,
    PerUnit,
    Problem,
    Recipe,
    Update,
    task_losses,
)
from jaxrat.core.options import POSITIVE, one_of, option
from jaxrat.families import classifier
from jaxrat.families.selecting import BEER, BEER_RATING, MOVIES, Players, select_then_predict
from jaxrat.families.warm_start import WarmStartConfig, warm_start


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateConfig(WarmStartConfig):
    """The options of a selector and a predictor with any gate between them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TemperedConfig(GateConfig):
    temperature: float = option(1.0, "Temperature of the gate's relaxation.", POSITIVE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GatedConfig(TemperedConfig):
    gate: str = option(
        "gumbel",
        "The differentiable gate of fr, dr and mcd.",
        one_of(["gumbel", "hardkuma", "hard_concrete", "topk"]),
    )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.gate == "hardkuma":
            unused["temperature"] = "another `gate`"
        return unused | unused_at_exact_rate(self) if self.gate == "topk" else unused

    def competes(self) -> bool:
        return self.gate == "topk"

    def make_gate(self) -> gates.Gate:
        return {
            "gumbel": gates.gumbel_gate(self.temperature),
            "hardkuma": gates.hardkuma_gate(),
            "hard_concrete": gates.hard_concrete_gate(self.temperature),
            "topk": gates.top_k_gate(self.temperature, self.quota),
        }[self.gate]


def unused_at_exact_rate(config: ConstrainedConfig) -> dict[str, str]:
    unused = {"sparsity_weight": "a gate that is not top-k"}
    if not config.penalises_switches():
        steering = inspect.get_annotations(ControlledConfig).keys() - unused.keys()
        unused |= dict.fromkeys(steering, "`transitions`, since top-k meets the rate by itself")
    return unused


class Game:
    """The players, their gate and their constraints."""

    def __init__(
        self, config: WarmStartConfig, problem: Problem, gate: gates.Gate, shared: bool = False
    ) -> None:
        self.players = Players(config, problem, gate.outputs, shared)
        self._config, self._gate = config, gate
        self._constraints = Constraints(config, problem)

    def draw(
        self,
        params: Params,
        extra: Extra,
        batch: Batch,
        keys: tuple[PRNGKeyArray, PRNGKeyArray],
        step: Int[Array, ""],
    ) -> tuple[PerUnit, Float[Array, ""], Extra, Info]:
        """A gate for each word, the penalty, the moved multipliers, and what to report."""
        units = self.players.units(batch)
        outputs = self.players.select(params, units, keys[0])
        if self._config.memory():
            assert self._gate.quantile
            z, outputs = self.players.unroll(params, outputs, self._gate.quantile, keys[1])
            _, p_zero = self._gate.draw(keys[1], outputs, units)  # Equation 29.
        else:
            z, p_zero = self._gate.draw(keys[1], outputs, units)
        counts = expected_counts(p_zero, units)
        return units.to_words(z), *self._constraints.penalty(extra, counts, batch, step)

    def loss(
        self, params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """-E(phi, theta) + lambda (R(phi) - r), with one sample for E.

        Equations 13 and 15 of Bastings et al. (2019).
        """
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        z, penalty, extra, info = self.draw(params, extra, batch, (selector_key, gate_key), step)
        weights, mask_loss, mask_info = self.players.mitigation.weigh(params, batch, z)
        logits = self.players.predict(params, batch, z, predictor_key)
        error = batch.mean(weights * task_losses(logits, batch))
        return error + penalty + mask_loss, (extra, {"loss": error, **info, **mask_info})

    def joint(
        self, learning_rate_factors: Callable[[Info], Mapping[str, Any]] = lambda info: {}
    ) -> Method:
        """The method in which one update on `loss` moves everyone."""
        players = ("selector", *self.players.predicting)
        return self.method(self.players.update(players, self.loss, learning_rate_factors))

    def method(self, *updates: Update) -> Method:
        def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
            return self.players.init(key, batch), self._constraints.init()

        gate = self._gate
        warm = warm_start(self._config, self.players, lambda *inputs: gate.draw(*inputs)[1])
        return select_then_predict(self.players, init, updates, gate.judge, (warm,))


def weights(sparsity: float, continuity: float) -> dict[str, float]:
    """Weights that were published beside a cross-entropy times 0.9, which Adam does not notice."""
    return {"sparsity_weight": sparsity / 0.9, "continuity_weight": continuity / 0.9}


_WARM = {"warm_start": 2, "warmup": 0.0, "pooling": "max_kept"}
# A squared error is some 25 times smaller than a cross-entropy, and so are the penalties here.
RATING_GAME = _WARM | {"epochs": 3, "layer_norm": True, "damping": 0.2, "multiplier_rate": 1e-4}
# The default recipes of every gate. Beer's test reviews are shorter than its others, and a
# threshold from dev keeps too many of their words.
LAYERS: dict[str, dict[str, Any]] = {
    "default toy": classifier.TOY | _WARM | {"encoder": "conv", "epochs": 3},
    "default toy word": {"budget": "text", "switch_cost": 1.0},
    "default beer": BEER | _WARM | {"epochs": 3, "multiplier_rate": 0.002, "layer_norm": True},
    "default beer word": {"budget": "text", "switch_cost": 2.0},
    "default beer_rating": BEER_RATING | RATING_GAME,
    "default movies": MOVIES | _WARM | {"epochs": 3},
}
# What the code of FR, DR and MCD has in common.
LIU = {
    "encoder": "gru",
    "hidden_size": 100,
    "layer_norm": True,
    "dropout": 0.2,
    "schedule": "constant",
    "weight_decay": 0.0,
    "clip_norm": 0.0,
    "average_decay": 0.0,
    "normalize_embeddings": False,
    "controller": "fixed",
    "warmup": 0.0,
}


def gated(make_gate: Callable[[Any], gates.Gate], config: type[GateConfig] = GateConfig) -> Recipe:
    """The recipe that trains a selector and a predictor through the gate `make_gate(config)`.

    It holds `selection`, and has the default settings of the built-in gates on each task.
    """

    def build(config: GateConfig, problem: Problem) -> Method:
        return Game(config, problem, make_gate(config)).joint()

    return Recipe(config, build, LAYERS)
