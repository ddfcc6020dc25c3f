"""A selector and a predictor with a gate between them, held at a rate by multipliers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxrat.components.gates import Gate
from jaxrat.components.objective import Terms, as_loss
from jaxrat.components.rate_control import RateControl
from jaxrat.core.batch import Batch, units_of
from jaxrat.core.method import Method, Problem, Recipe, Stage, Update, task_losses
from jaxrat.core.types import Extra, Info, Key, Params, Step
from jaxrat.families import presets
from jaxrat.families.rationale import Players, select_then_predict
from jaxrat.families.selection import GateConfig
from jaxrat.families.training import make_optimizer
from jaxrat.losses.hardkuma import gated_objective


def gated(make_gate: Callable[[Any], Gate], config: type[GateConfig] = GateConfig) -> Recipe:
    """The recipe that trains a selector and a predictor through the gate `make_gate(config)`.

    It holds `selection`, and has the default settings of the built-in gates on each task.
    """

    def build(config: GateConfig, problem: Problem) -> Method:
        return jointly(config, problem, make_gate(config))

    return Recipe(config, build, presets.GATES)


def jointly(
    config: GateConfig,
    problem: Problem,
    gate: Gate,
    shared: bool = False,
    factors: Callable[[Info], Mapping[str, Any]] = lambda info: {},
) -> Method:
    """The method in which one update on `gated_objective` moves both players."""
    players, control = Players(config, problem, gate.outputs, shared), config.rate_control(problem)
    objective = gated_objective(players, gate, control)
    update = players.update(objective, ("selector", *players.predicting), factors)
    return gated_method(config, players, gate, control, update)


def gated_method(
    config: GateConfig, players: Players, gate: Gate, control: RateControl, *updates: Update
) -> Method:
    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), control.init()

    warm = warm_start(config, players, gate)
    return select_then_predict(players, init, updates, gate.judge, (warm,))


def warm_start(config: GateConfig, players: Players, gate: Gate) -> Stage:
    """First epochs in which the selector learns as soft attention. This is ours.

    Attention reaches every unit with a gradient, where a closed gate gives its unit none.
    """
    # A ceiling on the switches would flatten the attention before it has found anything.
    config = dataclasses.replace(config, warmup=0.0, schedule="constant", transitions=0.0)
    control = config.rate_control(players.problem)

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        units = units_of(batch, "sentence" if config.scores_sentences_too() else config.unit)
        outputs = players.select(params, units, selector_key)[..., : gate.outputs]
        # HardKuma's first output opens the gate, and its second closes it.
        alpha = jax.nn.softmax(outputs[..., 0] - outputs[..., 1:].sum(-1), where=units.valid)
        logits = players.attend(params, params["predictor"]["head"], units, alpha, predictor_key)
        losses = task_losses(logits, batch)
        # A softmax ignores the outputs' level, so the constraints are free to set it.
        counts = control.counts(*gate.draw(gate_key, outputs, units), units)
        penalty, info, moved = control.penalty(extra, counts, batch, step)
        return Terms(losses, {"loss": losses}, penalty=penalty, info=info, extra=moved)

    optimizer = make_optimizer(config, players.problem)
    update = Update(("selector", *players.predicting), as_loss(objective), optimizer)
    return Stage("warm_start", (update,), config.warm_start)
