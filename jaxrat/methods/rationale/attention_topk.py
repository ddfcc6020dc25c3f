"""An attention model, cut at test time to the units that it attends to most.

It is the baseline of Lei et al. (2016), and of table 2 in Bastings et al. (2019).
"""

import dataclasses

import jax

from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import Method, Problem, Recipe, task_losses
from jaxrat.core.options import Needs, never, rules
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.methods import presets
from jaxrat.methods.rationale.options import ALWAYS, RationaleConfig
from jaxrat.methods.rationale.players import Players, select_then_predict
from jaxrat.objectives.gates import Verdict, attention_verdict
from jaxrat.objectives.objective import Outputs, Terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionTopKConfig(RationaleConfig):
    GATES_COMPETE = ALWAYS
    RULES = rules(Needs(never("another `method`, since this one pools by attention"), ["pooling"]))


class _AttentionPlayers(Players):
    def predict(
        self,
        params: Params,
        batch: Batch,
        gates: PerUnit | None,
        key: Key | None = None,
        weights: PerUnit | None = None,
    ) -> Logits:
        """Returns the logits from the words' states, pooled with `weights`.

        Without `weights`, it reads only kept words, and weighs each by its gate.
        """
        if weights is None:
            weights = batch.valid * (1.0 if gates is None else gates)
            gates = (weights > 0) * 1.0
        return super().predict(params, batch, gates, key, weights)


def attention_topk(config: AttentionTopKConfig, problem: Problem) -> Method:
    players = _AttentionPlayers(config, problem, outputs=1)

    def attention(outputs: Outputs, units: Units) -> PerUnit:
        return jax.nn.softmax(outputs[..., 0], where=units.valid)

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        (selector_key, predictor_key), units = jax.random.split(key), players.units(batch)
        alpha = units.to_words(attention(players.select(params, units, selector_key), units))
        losses = task_losses(players.predict(params, batch, None, predictor_key, alpha), batch)
        return Terms(losses, {"loss": losses}, alpha)

    def judge(outputs: Outputs, units: Units) -> Verdict:
        return attention_verdict(outputs, units)._replace(openings=attention(outputs, units))

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), {}

    update = players.update(objective, ("selector", *players.predicting))
    return select_then_predict(players, init, (update,), judge)


RECIPE = Recipe(
    AttentionTopKConfig,
    attention_topk,
    {
        "": {"budget": "text"},
        "default toy": presets.TOY | {"encoder": "conv", "epochs": 3},
        "default toy word": {"switch_cost": 1.0},
        "default beer": presets.BEER,
        "default beer_rating": presets.BEER,
        **presets.on_beer("default word", presets.RELATIVE | {"switch_cost": 2.0}),
        "default movies": presets.MOVIES,
        "paper": presets.BASTINGS,
        **presets.on_beer("paper", presets.BASTINGS_BEER),
    },
)
