"""VIBI: L2X, with the explainer's distribution held near a uniform prior (Bang et al., 2019)."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Problem, Recipe
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods.posthoc.shared import (
    L2X_OVERRIDES,
    ApproximatorConfig,
    ExplainerAndApproximator,
)
from jaxrat.methods.training import make_stage, trained_players
from jaxrat.objectives.l2x import approximator_losses
from jaxrat.objectives.objective import Terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class VIBIConfig(ApproximatorConfig):
    beta: float = option(
        0.1, "The weight of vibi's KL divergence from a uniform prior.", NOT_NEGATIVE
    )


def vibi(config: VIBIConfig, problem: Problem) -> Method:
    players = ExplainerAndApproximator(config, problem, queries=False)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        explainer_key, approximator_key = jax.random.split(key)
        approximator = players.init_approximator(approximator_key, batch)
        return players.explainer.init(explainer_key, batch) | {"approximator": approximator}, {}

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        """Returns the cross-entropy in bits + beta k KL(uniform || p), as in the authors' code."""
        logits = players.explainer.logits(params, batch)
        mask = players.relax(key, logits, batch.valid)
        error, _ = approximator_losses(players, params, batch, mask, key, config.softening)
        units = jnp.maximum(batch.valid.sum(-1), 1)
        log_p = jnp.where(batch.valid, jax.nn.log_softmax(jnp.where(batch.valid, logits, -1e9)), 0)
        divergence = -jnp.log(units) - log_p.sum(-1) / units
        total = error / math.log(2) + config.beta * config.k * divergence
        return Terms(total, {"loss": error, "divergence": divergence})

    learning = trained_players(config, "explainer", "approximator")
    stage = make_stage(config, problem, objective, learning)
    return Method(init, (stage,), players.explainer.explain)


_OVERRIDES = L2X_OVERRIDES | {
    "texts": {"temperature": 0.7},
    "paper": L2X_OVERRIDES["paper"] | {"target": "class"},
}
RECIPE = Recipe(VIBIConfig, vibi, _OVERRIDES, regression=False)
