"""Attention to rationale.

Yu, Zhang, Chang and Jaakkola, "Understanding Interlocking Dynamics of Cooperative
Rationalization", NeurIPS 2021. The model is sections 4.1 and 5.2; their generator is our selector.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat import samplers
from jaxrat.components import policies
from jaxrat.components.divergences import jensen_shannon
from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import Extra, Info, Method, Params, PerUnit, Problem, Recipe, task_losses
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.families.selecting import (
    BEER,
    MOVIES,
    Outputs,
    Players,
    attention_verdict,
    select_then_predict,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2RConfig(policies.ExploringConfig):
    js_weight: float = option(
        1.0, "Weight of the Jensen-Shannon term between a2r's two predictors.", NOT_NEGATIVE
    )

    def competes(self) -> bool:
        return True


def a2r(config: A2RConfig, problem: Problem) -> Method:
    players = Players(config, problem, outputs=1)

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        players_key, soft_key = jax.random.split(key)
        soft_head = players.init(soft_key, batch)["predictor"]["head"]
        return players.init(players_key, batch) | {"soft_head": soft_head}, {}

    def draw(key: PRNGKeyArray, outputs: Outputs, units: Units) -> PerUnit:
        """M ~ alpha(X) for sentences, or the largest q% of alpha(X) for words."""
        if units.by_sentence:
            return policies.one_unit(key, outputs[..., 0], units.valid, config.exploration)[0]
        scores = outputs[..., 0]
        explore_key, noise_key = jax.random.split(key)
        explores = jax.random.bernoulli(explore_key, config.exploration, (len(scores), 1))
        scores = jnp.where(explores, jax.random.uniform(noise_key, scores.shape), scores)
        return samplers.top_k_mask(scores, config.quota(units), units.valid)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """L_r + L_a + lambda L_JS, whose gradients are those of equations 11 and 12."""
        selector_key, mask_key, hard_key, soft_key = jax.random.split(key, 4)
        units = players.units(batch)
        outputs = players.select(params, units, selector_key)
        mask = units.to_words(draw(mask_key, jax.lax.stop_gradient(outputs), units))
        f_r = players.predict(params, batch, mask, hard_key)
        f_a = players.attend(params, params["soft_head"], units, outputs[..., 0], soft_key)
        weights, mask_loss, info = players.mitigation.weigh(params, batch, mask)
        l_r, l_a = (batch.mean(weights * task_losses(f, batch)) for f in (f_r, f_a))
        l_js = batch.mean(weights * jensen_shannon(f_r, f_a))
        info = {"loss": l_r, "soft_loss": l_a, "divergence": l_js, **info}
        return l_r + l_a + config.js_weight * l_js + mask_loss, (extra, info)

    update = players.update(("selector", "soft_head", *players.predicting), loss)
    return select_then_predict(players, init, (update,), attention_verdict)


RECIPE = Recipe(
    A2RConfig,
    a2r,
    {
        "": {"pooling": "max_kept"},
        "default toy": policies.TOY,
        "default beer": BEER | {"unit": "sentence", "selector_rate": 1.0},
        "default beer appearance": {"selector_rate": 0.2},
        # From a cold start, attention often learns the words of one class only.
        "default movies": MOVIES | {"pretrain": 1, "selector_rate": 2.0},
        **policies.YU,
        "paper movies": policies.YU["paper movies"] | {"selector_rate": 1.0, "exploration": 0.0},
        "word": {"budget": "text"},
        "sentence": {"budget": "one"},
        "default toy word": {"switch_cost": 1.0},
        "default beer word": {"switch_cost": 2.0},
        "default beer sentence": {"budget": "corpus"},
    },
    regression=False,  # Its divergence is between distributions over classes.
)
