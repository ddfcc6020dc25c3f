"""A selector and a predictor that minimise one loss through a differentiable gate."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.batch import Batch
from jaxrat.methods import classifier, gates
from jaxrat.methods.base import Extra, Info, Method, Params, Problem, Stage, Update, cross_entropy
from jaxrat.methods.constraints import ConstrainedConfig, Constraints
from jaxrat.methods.selecting import BEER, MOVIES, PerUnit, Players, select_then_predict
from jaxrat.options import NOT_NEGATIVE, POSITIVE, one_of, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameConfig(ConstrainedConfig):
    warm_start: int = option(
        0, "Epochs in which the selector first learns as soft attention, as in a2r.", NOT_NEGATIVE
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TemperedConfig(GameConfig):
    temperature: float = option(1.0, "Temperature of the gate's relaxation.", POSITIVE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GatedConfig(TemperedConfig):
    gate: str = option(
        "gumbel",
        "The differentiable gate of fr, dr and mcd.",
        one_of(["gumbel", "hardkuma", "hard_concrete", "topk"]),
    )

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.gate == "hardkuma":
            idle["temperature"] = "another --gate"
        return idle | idle_at_exact_rate(self) if self.gate == "topk" else idle

    def competes(self) -> bool:
        return self.gate == "topk"

    def make_gate(self) -> gates.Gate:
        return {
            "gumbel": gates.gumbel_gate(self.temperature),
            "hardkuma": gates.hardkuma_gate(),
            "hard_concrete": gates.hard_concrete_gate(self.temperature),
            "topk": gates.top_k_gate(self.temperature, self.quota),
        }[self.gate]


def idle_at_exact_rate(config: ConstrainedConfig) -> dict[str, str]:
    idle = {"sparsity_weight": "a gate that is not top-k"}
    if config.controller != "fixed" and not config.transitions:
        steering = ("warmup", "multiplier_rate", "damping", "multiplier_start", "multiplier_decay")
        idle |= dict.fromkeys(steering, "--transitions, since top-k meets the rate by itself")
    return idle


class Game:
    """The players, their gate and their constraints."""

    def __init__(
        self, config: GameConfig, problem: Problem, gate: gates.Gate, shared: bool = False
    ) -> None:
        self.players = Players(config, problem, gate.outputs, shared)
        self._config, self._gate = config, gate
        self._constraints = Constraints(config, problem, gate.exact)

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
        z, p_zero = self._gate.draw(keys[1], self.players.select(params, units, keys[0]), units)
        return units.to_words(z), *self._constraints.penalty(extra, p_zero, units, step)

    def loss(
        self, params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """-E(phi, theta) + lambda (R(phi) - r), with one sample for E.

        Equations 13 and 15 of Bastings et al. (2019).
        """
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        z, penalty, extra, info = self.draw(params, extra, batch, (selector_key, gate_key), step)
        task_loss = cross_entropy(self.players.predict(params, batch, z, predictor_key), batch)
        return task_loss + penalty, (extra, {"loss": task_loss, **info})

    def joint(self, pace: Callable[[Info], Mapping[str, Any]] = lambda info: {}) -> Method:
        """The method in which one update on `loss` moves everyone."""
        players = ("selector", *self.players.predicting)
        return self.method(self.players.update(players, self.loss, pace))

    def method(self, *updates: Update) -> Method:
        def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
            return self.players.init(key, batch), self._constraints.init()

        return select_then_predict(self.players, init, updates, self._gate.judge, (self._warm(),))

    def _warm(self) -> Stage:
        """Attention reaches every unit with a gradient, where a closed gate gives its unit none."""
        players = self.players
        config = dataclasses.replace(self._config, warmup=0.0, schedule="constant")
        constraints = Constraints(config, players.problem, self._gate.exact)

        def loss(
            params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
        ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
            selector_key, gate_key, predictor_key = jax.random.split(key, 3)
            units = players.units(batch)
            outputs = players.select(params, units, selector_key)
            # HardKuma's first output opens the gate, and its second closes it.
            wanted = outputs[..., 0] - outputs[..., 1:].sum(-1)
            head = params["predictor"]["head"]
            task_loss = cross_entropy(
                players.attend(params, head, units, wanted, predictor_key), batch
            )
            # A softmax ignores the outputs' level, so the constraints are free to set it.
            _, p_zero = self._gate.draw(gate_key, outputs, units)
            penalty, extra, info = constraints.penalty(extra, p_zero, units, step)
            return task_loss + penalty, (extra, {"loss": task_loss, **info})

        optimizer = classifier.make_optimizer(config, players.problem)
        update = Update(("selector", *players.predicting), loss, optimizer)
        return Stage("warm_start", (update,), config.warm_start)


def weights(sparsity: float, continuity: float) -> dict[str, float]:
    """Weights that were published beside a cross-entropy times 0.9, which Adam does not notice."""
    return {"sparsity_weight": sparsity / 0.9, "continuity_weight": continuity / 0.9}


_WARM = {"warm_start": 2, "warmup": 0.0, "pooling": "max_kept"}
# The default recipes of every gate. Beer's test reviews are shorter than its others, and a
# threshold from dev keeps too many of their words.
LAYERS: dict[str, dict[str, Any]] = {
    "default toy": classifier.TOY | _WARM | {"encoder": "conv", "epochs": 3},
    "default toy word": {"budget": "text", "switch_cost": 1.0},
    "default beer": BEER | _WARM | {"epochs": 3, "multiplier_rate": 0.002, "layer_norm": True},
    "default beer word": {"budget": "text", "switch_cost": 2.0},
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
