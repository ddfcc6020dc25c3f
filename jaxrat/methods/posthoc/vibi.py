"""VIBI: L2X, with the explainer's distribution held near a uniform prior (Bang et al., 2019)."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    Extra,
    Info,
    Method,
    Params,
    Problem,
    Recipe,
    Stage,
    Update,
)
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.families.posthoc import Explainer
from jaxrat.families.training import make_optimizer, trained_players
from jaxrat.methods.posthoc import l2x


@dataclasses.dataclass(frozen=True, kw_only=True)
class VIBIConfig(l2x.ApproximatingConfig):
    beta: float = option(0.1, "Weight of vibi's divergence from even scores.", NOT_NEGATIVE)


def vibi(config: VIBIConfig, problem: Problem) -> Method:
    explainer = Explainer(config, problem, query_prediction=False)
    approximator = l2x.Approximator(config, problem)

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        first, second = jax.random.split(key)
        return explainer.init(first, batch) | {"approximator": approximator.init(second, batch)}, {}

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """The cross-entropy in bits + beta k KL(uniform || p), as in the authors' code."""
        logits = explainer.logits(params, batch)
        mask = config.relaxed(key, logits, batch)
        error = batch.mean(approximator.errors(params, batch, mask))
        units = jnp.maximum(batch.valid.sum(-1), 1)
        log_p = jnp.where(batch.valid, jax.nn.log_softmax(jnp.where(batch.valid, logits, -1e9)), 0)
        divergence = batch.mean(-jnp.log(units) - log_p.sum(-1) / units)
        total = error / math.log(2) + config.beta * config.k * divergence
        return total, (extra, {"loss": error, "divergence": divergence})

    players = trained_players(config, "explainer", "approximator")
    update = Update(players, loss, make_optimizer(config, problem))
    stage = Stage("train", (update,), config.epochs, average_decay=config.average_decay)
    return Method(init, (stage,), explainer.explain)


_LAYERS = l2x.LAYERS | {
    "texts": {"temperature": 0.7},
    "paper": l2x.LAYERS["paper"] | {"target": "class"},
}
RECIPE = Recipe(VIBIConfig, vibi, _LAYERS, regression=False)
