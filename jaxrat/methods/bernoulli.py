"""Discrete rationales, trained by REINFORCE.

`bernoulli`, or RNP: Lei, Barzilay and Jaakkola, "Rationalizing Neural Predictions", EMNLP 2016.
`3player` adds a predictor of the words left out, which the selector tries to starve: Yu, Chang,
Zhang and Jaakkola, "Rethinking Cooperative Rationalization", 2019.
"""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.batch import Batch
from jaxrat.methods import policies
from jaxrat.methods.base import Extra, Info, Method, Params, Problem, Recipe
from jaxrat.methods.constraints import ConstrainedConfig, Constraints
from jaxrat.methods.gates import bernoulli_verdict
from jaxrat.methods.selecting import (
    BEER,
    MOVIES,
    Players,
    attention_verdict,
    select_then_predict,
)
from jaxrat.options import NOT_NEGATIVE, POSITIVE, one_of, option

Samples = Float[Array, "samples texts"]

# The authors' baseline is the mean of the last 200 batches, whose mean age this decay shares.
_BASELINE_DECAY = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class BernoulliConfig(ConstrainedConfig, policies.ExploringConfig):
    samples: int = option(4, "Masks drawn for each text in a step of REINFORCE.", POSITIVE)
    reward: str = option(
        "probability",
        "What REINFORCE earns from a prediction of the right class.",
        one_of(["probability", "log_probability", "correctness"]),
    )

    def competes(self) -> bool:
        return self.budget == "one"

    def idle(self) -> dict[str, str]:
        if self.budget != "one":
            return super().idle()
        penalties = inspect.get_annotations(ConstrainedConfig)
        return super().idle() | dict.fromkeys(penalties, "--budget=corpus or text")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ThreePlayerConfig(BernoulliConfig):
    complement_weight: float = option(
        0.5, "How much of the complement predictor's reward 3player's selector loses.", NOT_NEGATIVE
    )


def bernoulli(config: BernoulliConfig, problem: Problem) -> Method:
    players, constraints = Players(config, problem, outputs=1), Constraints(config, problem)
    complement_weight = config.complement_weight if isinstance(config, ThreePlayerConfig) else None
    rivals = () if complement_weight is None else ("complement",)
    single = config.competes()
    policy = policies.one_unit if single else policies.each_unit

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        own_key, rival_key = jax.random.split(key)
        params = players.init(own_key, batch)
        params |= {rival: players.init(rival_key, batch)["predictor"] for rival in rivals}
        return params, {"baseline": jnp.float32(0), **constraints.init()}

    def play(
        params: Params, batch: Batch, masks: Float[Array, "samples texts units"], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Samples]:
        """The predictor's loss on these masks, and the reward of each."""
        logits = jax.vmap(lambda mask: players.predict(params, batch, mask, key))(masks)
        labels = jnp.broadcast_to(batch.labels, logits.shape[:-1])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        rewards = {
            "probability": jnp.exp(-losses),
            "log_probability": -losses,
            "correctness": (logits.argmax(-1) == labels).astype(losses.dtype),
        }
        return batch.mean(losses.mean(0)), rewards[config.reward]

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, mask_key, predictor_key, rival_key = jax.random.split(key, 4)
        units = players.units(batch)
        logits = players.select(params, units, selector_key)[..., 0]
        draw = jax.vmap(lambda key: policy(key, logits, units.valid, config.exploration))
        z, log_probabilities = draw(jax.random.split(mask_key, config.samples))
        masks = jax.vmap(units.to_words)(z)

        total, rewards = play(params, batch, masks, predictor_key)
        info = {"loss": total}
        if complement_weight is not None:
            rival = params | {"predictor": params["complement"]}
            info["complement_loss"], leaked = play(
                rival, batch, batch.valid[None] - masks, rival_key
            )
            total, rewards = total + info["complement_loss"], rewards - complement_weight * leaked
        total += batch.mean(policies.reinforce(rewards, log_probabilities, extra["baseline"]))

        if not single:
            # The penalties' expectations have a closed form, so they add no variance.
            penalty, extra, rates = constraints.penalty(extra, jax.nn.sigmoid(-logits), units, step)
            total, info = total + penalty, info | rates
        reward = jax.lax.stop_gradient(batch.mean(rewards.mean(0)))
        decay = jnp.minimum(_BASELINE_DECAY, step / (step + 1))
        extra = {**extra, "baseline": decay * extra["baseline"] + (1 - decay) * reward}
        return total, (extra, info | {"reward": reward})

    update = players.update(("selector", *rivals, *players.predicting), loss)
    judge = attention_verdict if single else bernoulli_verdict
    return select_then_predict(players, init, (update,), judge)


_PAPER = {"samples": 1, "reward": "correctness", "controller": "fixed", "warmup": 0.0}
_LAYERS: dict[str, dict[str, Any]] = {
    "": {"pooling": "max_kept"},
    "default toy": policies.TOY,
    "default toy word": {"switch_cost": 1.0, "pretrain": 2},
    "default beer": BEER | {"unit": "sentence", "samples": 2, "epochs": 6},
    "default beer word": {"budget": "text", "switch_cost": 2.0, "pretrain": 1},
    "default movies": MOVIES | {"samples": 2, "pretrain": 2},
    **policies.YU,
    "paper": policies.YU["paper"] | _PAPER,
    "paper word": {"exploration": 0.05},
    "sentence": {"budget": "one"},
}
RECIPE = Recipe(BernoulliConfig, bernoulli, _LAYERS)
# Their reward is 0.1 c + 1.2 (c - c'), for the correctness c of the predictor and c' of its rival.
_RIVALRY = {
    "complement_weight": 1.2 / 1.3,
    "sparsity_weight": 1 / 1.3,
    "continuity_weight": 1 / 1.3,
}
THREE_PLAYER_RECIPE = Recipe(
    ThreePlayerConfig, bernoulli, _LAYERS | {"paper": _LAYERS["paper"] | _RIVALRY}
)
