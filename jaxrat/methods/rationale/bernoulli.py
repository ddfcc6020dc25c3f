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
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components import policies
from jaxrat.components.constraints import (
    ConstrainedConfig,
    Constraints,
    ControlledConfig,
    Counts,
    expected_counts,
)
from jaxrat.components.gates import bernoulli_verdict
from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import Extra, Info, Method, Params, PerUnit, Problem, Recipe, task_losses
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.core.targets import target_of
from jaxrat.families import classifier
from jaxrat.families.cooperative import RATING_GAME
from jaxrat.families.selecting import (
    BEER,
    BEER_RATING,
    DEPENDENT,
    MOVIES,
    DependentConfig,
    Outputs,
    Players,
    attention_verdict,
    select_then_predict,
)
from jaxrat.families.warm_start import WarmStartConfig, warm_start

Samples = Float[Array, "samples texts"]

# The authors' baseline is the mean of the last 200 batches, whose mean age this decay shares.
_BASELINE_DECAY = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class BernoulliConfig(WarmStartConfig, DependentConfig, policies.ExploringConfig):
    samples: int = option(4, "Masks drawn for each text in a step of REINFORCE.", POSITIVE)
    reward: str = option(
        "probability",
        "What REINFORCE earns from a prediction. Minus the loss is `log_probability`.",
        one_of(["probability", "log_probability", "correctness"]),
    )

    def competes(self) -> bool:
        return self.budget == "one"

    def unused_options(self) -> dict[str, str]:
        if self.budget != "one":
            return super().unused_options()
        of_each_gate = (ControlledConfig, ConstrainedConfig, DependentConfig)
        names = [name for config in of_each_gate for name in inspect.get_annotations(config)]
        return super().unused_options() | dict.fromkeys(names, "`budget='corpus'` or text")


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

    def draw(
        params: Params, outputs: Outputs, units: Units, key: PRNGKeyArray
    ) -> tuple[PerUnit, Float[Array, " texts"], PerUnit]:
        """A mask, its log-probability, and the logits that it was drawn from."""
        if not config.memory():
            return *policy(key, outputs[..., 0], units.valid, config.exploration), outputs[..., 0]

        def decide(outputs: Outputs, u: PerUnit) -> PerUnit:
            return policies.bernoulli_quantile(outputs[..., 0], u, config.exploration)

        z, outputs = players.unroll(params, outputs, decide, key)
        logits = outputs[..., 0]
        log_p = policies.bernoulli_log_probability(z, logits, units.valid, config.exploration)
        return z, log_p, logits

    def expected(
        logits: Float[Array, "samples texts units"], log_probabilities: Samples, units: Units
    ) -> Counts:
        """The penalties' expectations have a closed form, given the gates before each."""
        counts = jax.vmap(lambda each: expected_counts(jax.nn.sigmoid(-each), units))(logits)
        means = {name: count.mean(0) for name, count in counts.items()}
        if not config.memory():
            return means
        # A draw moves the expectations after it, and only REINFORCE sees how.
        return {
            name: mean - policies.reinforce(counts[name], log_probabilities, jnp.float32(0))
            for name, mean in means.items()
        }

    def play(
        params: Params, batch: Batch, masks: Float[Array, "samples texts units"], key: PRNGKeyArray
    ) -> tuple[Samples, Samples]:
        """The predictor's loss on each mask, and its reward."""
        logits = jax.vmap(lambda mask: players.predict(params, batch, mask, key))(masks)
        losses = jax.vmap(lambda each: task_losses(each, batch))(logits)
        correct = jax.vmap(lambda each: target_of(batch.labels).is_correct(each, batch.labels))(
            logits
        )
        rewards = {
            "probability": jnp.exp(-losses),
            "log_probability": -losses,
            "correctness": correct.astype(losses.dtype),
        }
        return losses, rewards[config.reward]

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, mask_key, predictor_key, rival_key = jax.random.split(key, 4)
        units = players.units(batch)
        outputs = players.select(params, units, selector_key)
        keys = jax.random.split(mask_key, config.samples)
        z, log_probabilities, logits = jax.vmap(lambda key: draw(params, outputs, units, key))(keys)
        masks = jax.vmap(units.to_words)(z)

        weights, mask_loss, info = players.mitigation.weigh(params, batch, masks)
        losses, rewards = play(params, batch, masks, predictor_key)
        info = {"loss": batch.mean((weights * losses).mean(0)), **info}
        total = info["loss"] + mask_loss
        if complement_weight is not None:
            rival = params | {"predictor": params["complement"]}
            losses, leaked = play(rival, batch, batch.valid[None] - masks, rival_key)
            info["complement_loss"] = batch.mean(losses.mean(0))
            total, rewards = total + info["complement_loss"], rewards - complement_weight * leaked
        # A weight on the reward itself would pay the selector for masks that mislead.
        weighted = weights * log_probabilities
        total += batch.mean(policies.reinforce(rewards, weighted, extra["baseline"]))

        if not single:
            counts = expected(logits, log_probabilities, units)
            penalty, extra, rates = constraints.penalty(extra, counts, batch, step)
            total, info = total + penalty, info | rates
        reward = jax.lax.stop_gradient(batch.mean(rewards.mean(0)))
        decay = jnp.minimum(_BASELINE_DECAY, step / (step + 1))
        extra = {**extra, "baseline": decay * extra["baseline"] + (1 - decay) * reward}
        return total, (extra, info | {"reward": reward})

    update = players.update(("selector", *rivals, *players.predicting), loss)
    judge = attention_verdict if single else bernoulli_verdict
    warm = warm_start(config, players, lambda key, outputs, units: jax.nn.sigmoid(-outputs[..., 0]))
    return select_then_predict(players, init, (update,), judge, (warm,))


_PAPER = {"samples": 1, "reward": "correctness", "controller": "fixed", "warmup": 0.0}
# Lei's objective, with the networks and the weights that Bastings et al. (2019) gave it.
_LEI = {
    **classifier.PAPER,
    "encoder": "lstm",
    "selector_rate": 1.0,
    "exploration": 0.0,
    "reward": "log_probability",
    "controller": "counts",
    "calibrate": False,
    "sparsity_weight": 0.01,
    "continuity_weight": 0.0,
}
_LEI_BEER = {"dependent": True, "sparsity_weight": 3e-4, "continuity_weight": 6e-4}
_SST = {"warm_start": 2, "epochs": 4, "warmup": 0.0, "samples": 2, "learning_rate": 2e-3}
_LAYERS: dict[str, dict[str, Any]] = {
    "": {"pooling": "max_kept"},
    "default toy": policies.TOY,
    "default toy word": {"switch_cost": 1.0, "pretrain": 2},
    "default sst word": _SST,
    "default sst2 word": _SST,
    "default beer": BEER | {"unit": "sentence", "samples": 2, "epochs": 6},
    "default beer word": {"budget": "text", "switch_cost": 2.0, "pretrain": 1},
    "default beer_rating": BEER_RATING | RATING_GAME | DEPENDENT | {"samples": 2},
    "default movies": MOVIES | {"samples": 2, "pretrain": 2},
    **policies.YU,
    "paper": policies.YU["paper"] | _PAPER,
    "paper word": {"exploration": 0.05},
    "paper sst word": _LEI,
    "paper beer_rating word": _LEI | classifier.PAPER_BEER | _LEI_BEER,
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
