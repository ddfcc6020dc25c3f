"""Minimum conditional dependence (Liu et al., NeurIPS 2023).

The predictor learns from rationales and from whole texts. The selector's loss has no label in it:
it learns to make the predictor say from the rationale what it says from the whole.
"""

import dataclasses
from typing import Any

import jax

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe, task_losses
from jaxrat.core.options import Condition, one_of, option, rules
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods import presets
from jaxrat.methods.mitigation import no_frozen_predictor
from jaxrat.methods.rationale.options import HAS_PENALTY, AnyGateConfig
from jaxrat.methods.rationale.players import Players, chosen_gate, gated_method, rate_control
from jaxrat.objectives.divergences import DIVERGENCES
from jaxrat.objectives.objective import Terms

_PENALTY = Condition(HAS_PENALTY.test, "a penalty, such as `transitions`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCDConfig(AnyGateConfig):
    divergence: str = option(
        "kl",
        "The divergence between mcd's predictions from the whole text and from the rationale.",
        one_of(DIVERGENCES),
    )
    penalty_step: bool = option(
        False,
        "Whether mcd's selector also steps on the penalties alone, as the predictor learns.",
        needs=[_PENALTY],
    )

    RULES = rules(no_frozen_predictor("mcd's predictor must learn from whole texts"))


def mcd(config: MCDConfig, problem: Problem) -> Method:
    gate, control = chosen_gate(config), rate_control(config, problem)
    players = Players(config, problem, gate.outputs)

    def draw(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> tuple[Any, ...]:
        (selector_key, gate_key), units = jax.random.split(key), players.units(batch)
        z, p_zero = gate.draw(gate_key, players.select(params, units, selector_key), units)
        penalty = control.penalty(extra, control.counts(z, p_zero, units), batch, step)
        return units.to_words(z), units.to_words(1 - p_zero), *penalty

    def predictor_objective(
        params: Params, extra: Extra, batch: Batch, key: Key, step: Step
    ) -> Terms:
        """Returns the task's loss from the rationale, plus its loss from the whole text."""
        z, _, penalty, _, _ = draw(params, extra, batch, key, step)
        dropout_key = jax.random.split(key, 3)[2]
        part = players.predict(params, batch, jax.lax.stop_gradient(z), dropout_key)
        whole = batch.mean(task_losses(players.predict(params, batch, None, dropout_key), batch))
        losses = task_losses(part, batch)
        rest = whole + penalty if config.penalty_step else whole
        return Terms(losses, {"loss": losses}, z, penalty=rest, info={"full_loss": whole})

    def selector_objective(
        params: Params, extra: Extra, batch: Batch, key: Key, step: Step
    ) -> Terms:
        """Returns the divergence between the predictions from the whole text and the rationale."""
        z, scores, penalty, info, moved = draw(params, extra, batch, key, step)
        whole, part = players.predict(params, batch, None), players.predict(params, batch, z)
        gaps = DIVERGENCES[config.divergence](whole, part)
        return Terms(gaps, {"divergence": gaps}, z, None, scores, penalty, info, moved)

    penalised = ["selector"] if config.penalty_step else []
    first = players.update(predictor_objective, (*players.predicting, *penalised))
    second = players.update(selector_objective, ("selector",))
    return gated_method(config, players, gate, control, first, second)


_PAPER = {
    "learning_rate": 1e-4,
    "batch_size": 128,
    "epochs": 150,
    "penalty_step": True,
    "sparsity_weight": 6.0,
    "continuity_weight": 6.0,
}
RECIPE = Recipe(
    MCDConfig,
    mcd,
    {**presets.GATES, "paper": presets.LIU | _PAPER},
    regression=False,  # Its divergence is between distributions over classes.
)
