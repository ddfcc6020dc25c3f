"""An attention model, cut at test time to the units that it attends to most.

The baseline of Lei et al. (2016), and of table 2 in Bastings et al. (2019).
"""

import dataclasses

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import (
    Extra,
    Info,
    Logits,
    Method,
    Params,
    PerUnit,
    Problem,
    Recipe,
    task_losses,
)
from jaxrat.families import classifier
from jaxrat.families.selecting import (
    BEER,
    BEER_RATING,
    MOVIES,
    Outputs,
    Players,
    SelectingConfig,
    Verdict,
    attention_verdict,
    select_then_predict,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionTopKConfig(SelectingConfig):
    def competes(self) -> bool:
        return True

    def unused_options(self) -> dict[str, str]:
        return super().unused_options() | {
            "pooling": "another `method`, since attention is this one's"
        }


class _AttentionPlayers(Players):
    def predict(
        self, params: Params, batch: Batch, gates: PerUnit | None, key: PRNGKeyArray | None = None
    ) -> Logits:
        """Reads the kept words alone, and shares out the attention among them by their gates."""
        weights = batch.valid * (1.0 if gates is None else gates)
        return self.weigh(params, batch, (weights > 0) * 1.0, weights, key)


def attention_topk(config: AttentionTopKConfig, problem: Problem) -> Method:
    players = _AttentionPlayers(config, problem, outputs=1)

    def attention(outputs: Outputs, units: Units) -> PerUnit:
        return jax.nn.softmax(outputs[..., 0], where=units.valid)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, predictor_key = jax.random.split(key)
        units = players.units(batch)
        alpha = units.to_words(attention(players.select(params, units, selector_key), units))
        weights, mask_loss, info = players.mitigation.weigh(params, batch, alpha)
        logits = players.weigh(params, batch, None, alpha, predictor_key)
        error = batch.mean(weights * task_losses(logits, batch))
        return error + mask_loss, (extra, {"loss": error, **info})

    def judge(outputs: Outputs, units: Units) -> Verdict:
        return attention_verdict(outputs, units)._replace(openings=attention(outputs, units))

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), {}

    update = players.update(("selector", *players.predicting), loss)
    return select_then_predict(players, init, (update,), judge)


RECIPE = Recipe(
    AttentionTopKConfig,
    attention_topk,
    {
        "": {"budget": "text"},
        "default toy": classifier.TOY | {"encoder": "conv", "epochs": 3},
        "default toy word": {"switch_cost": 1.0},
        "default beer": BEER,
        "default beer word": {"switch_cost": 2.0},
        "default beer_rating": BEER_RATING,
        "default movies": MOVIES,
        "paper": classifier.PAPER,
        "paper beer_rating": classifier.PAPER_BEER,
    },
)
