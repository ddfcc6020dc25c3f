"""Vanilla attention (Jain and Wallace, 2019), trained on the task alone."""

import dataclasses

import jax

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe, task_losses
from jaxrat.core.types import Extra, Key, Logits, Params, Step
from jaxrat.methods.attention.shared import OVERRIDES, AttentionConfig, AttentionModel
from jaxrat.methods.mitigation import Mitigation, MitigationConfig
from jaxrat.methods.training import train_stage, trained_players
from jaxrat.objectives.mitigation import random_attention
from jaxrat.objectives.objective import Terms, supervised_objective


@dataclasses.dataclass(frozen=True, kw_only=True)
class VanillaConfig(AttentionConfig, MitigationConfig):
    """The options of attention, and of a remedy for shortcuts."""


def attention(config: VanillaConfig, problem: Problem) -> Method:
    model, mitigation = AttentionModel(config, problem), Mitigation(config, problem)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        params, extra = model.init(key, batch)
        return params | mitigation.init(jax.random.fold_in(key, 3), batch), extra

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        logits, attention = model.read(params, batch, key).attended()
        losses = task_losses(logits, batch)
        return Terms(losses, {"loss": losses}, attention)

    def predict_from_random_attention(params: Params, batch: Batch, key: Key) -> Logits:
        attention_key, dropout_key = jax.random.split(key)
        attention = random_attention(attention_key, batch.valid)
        return model.read(params, batch, dropout_key).logits(attention)

    update = mitigation.update(objective, model.players)
    stage = train_stage(config, update)
    predicting = trained_players(config, "predictor")
    stages = mitigation.stages(
        (stage,), predicting, supervised_objective(predict_from_random_attention, task_losses)
    )
    return model.method(*stages)._replace(init=init)


RECIPE = Recipe(VanillaConfig, attention, OVERRIDES)
