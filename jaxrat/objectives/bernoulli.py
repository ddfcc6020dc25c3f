"""The objective of discrete rationales, whose gradient REINFORCE estimates.

Lei, Barzilay and Jaakkola, "Rationalizing Neural Predictions", EMNLP 2016. The complement
predictor is from Yu, Chang, Zhang and Jaakkola, "Rethinking Cooperative Rationalization", 2019.
"""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float

from jaxrat.core.batch import Units
from jaxrat.core.targets import target_of
from jaxrat.core.types import Extra, Info, Key, Logits, Params, PerUnit, Step
from jaxrat.objectives.gates import (
    Unroll,
    bernoulli_log_probability,
    bernoulli_quantile,
    draw_each_unit,
    draw_one_unit,
)
from jaxrat.objectives.objective import Masks, Objective, Outputs, SelectorAndPredictor, Terms
from jaxrat.objectives.rate_control import Counts, RateControl, expected_counts

Samples = Float[Array, "samples batch"]

# Each reward is a function of a prediction's losses, its logits and the batch.
REWARDS: dict[str, Callable[[Array, Logits, Any], Array]] = {
    "probability": lambda losses, logits, batch: jnp.exp(-losses),
    "log_probability": lambda losses, logits, batch: -losses,
    "correctness": lambda _, logits, b: 1.0 * target_of(b.labels).is_correct(logits, b.labels),
}
# The authors' baseline is the mean of the last 200 batches, whose mean age this decay shares.
_BASELINE_DECAY = 0.99


def reinforce_loss(
    rewards: Samples, log_probabilities: Samples, baseline: Float[ArrayLike, ""] = 0.0
) -> Samples:
    """Returns zeros whose mean has an unbiased gradient of minus the expected reward.

    It is the estimator of Lei et al. (2016), with a baseline that we add: a draw is compared with
    the mean reward of its example's other draws, or with `baseline` if it is the only one.

    >>> rewards = jnp.array([[1.0], [0.0]])
    >>> print(jax.grad(lambda log_p: reinforce_loss(rewards, log_p).mean())(jnp.zeros((2, 1))).T)
    [[-0.5  0.5]]
    """
    chex.assert_rank(rewards, 2)
    chex.assert_equal_shape([rewards, log_probabilities])
    if others := len(rewards) - 1:
        baseline = (rewards.sum(0, keepdims=True) - rewards) / others
    score = log_probabilities - stop_gradient(log_probabilities)
    return -stop_gradient(rewards - baseline) * score


def bernoulli_objective(
    players: SelectorAndPredictor,
    control: RateControl | None,
    samples: int,
    exploration: float,
    reward: str,
    unroll: Unroll | None = None,
    complement_weight: float | None = None,
) -> Objective:
    """Returns the task loss on masks z ~ Bernoulli(g(x)), REINFORCE for g, and the constraints.

    With no `control`, a mask is one unit, drawn from a softmax. With a `complement_weight`, the
    player `complement` predicts from the other units, and its reward counts against the selector.
    `extra["baseline"]` is the moving average of the reward.
    """
    policy = draw_each_unit if control else draw_one_unit

    def draw(params: Params, outputs: Outputs, units: Units, key: Key) -> tuple[Array, ...]:
        """Returns a mask, its log-probability, and the logits that it was drawn from."""
        if not unroll:
            return *policy(key, outputs[..., 0], units.valid, exploration), outputs[..., 0]

        def decide(outputs: Outputs, u: PerUnit) -> PerUnit:
            return bernoulli_quantile(outputs[..., 0], u, exploration)

        z, outputs = unroll(params, outputs, decide, key)
        logits = outputs[..., 0]
        return z, bernoulli_log_probability(z, logits, units.valid, exploration), logits

    def evaluate_masks(
        params: Params, batch: Any, masks: Masks, key: Key
    ) -> tuple[Array, Samples, Samples]:
        """Returns the predictor's logits, losses and rewards under each mask."""

        def evaluate(mask: PerUnit) -> tuple[Logits, Array, Array]:
            logits = players.predict(params, batch, mask, key)
            losses = players.task_loss(logits, batch)
            return logits, losses, REWARDS[reward](losses, logits, batch)

        return jax.vmap(evaluate)(masks)

    def mean_counts(logits: Masks, log_p: Samples, units: Units) -> Counts:
        """Returns the expected counts, which have a closed form given the earlier gates."""
        counts = jax.vmap(lambda each: expected_counts(jax.nn.sigmoid(-each), units))(logits)
        if unroll:  # A draw moves the expectations after it, and only REINFORCE sees how.
            counts = {name: count - reinforce_loss(count, log_p) for name, count in counts.items()}
        return {name: count.mean(0) for name, count in counts.items()}

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        selector_key, mask_key, predictor_key, complement_key = jax.random.split(key, 4)
        units = players.units(batch)
        outputs = players.select(params, units, selector_key)
        keys = jax.random.split(mask_key, samples)
        z, log_p, gate_logits = jax.vmap(lambda key: draw(params, outputs, units, key))(keys)
        masks = jax.vmap(units.to_words)(z)
        logits, losses, rewards = evaluate_masks(params, batch, masks, predictor_key)

        penalty, info, moved = jnp.zeros(()), Info(), Extra()
        if control:
            penalty, info, moved = control.penalty(
                extra, mean_counts(gate_logits, log_p, units), batch, step
            )
        if complement_weight is not None:
            swapped = params | {"predictor": params["complement"]}
            _, errors, leaked = evaluate_masks(
                swapped, batch, batch.valid[None] - masks, complement_key
            )
            info["complement_loss"] = batch.mean(errors.mean(0))
            penalty += info["complement_loss"]
            rewards -= complement_weight * leaked

        total = losses + reinforce_loss(rewards, log_p, extra["baseline"])
        info["reward"] = stop_gradient(batch.mean(rewards.mean(0)))
        decay = jnp.minimum(_BASELINE_DECAY, step / (step + 1))
        baseline = decay * extra["baseline"] + (1 - decay) * info["reward"]
        moved["baseline"] = baseline.astype(jnp.float32)
        scores = units.to_words(jax.nn.sigmoid(gate_logits[0]))
        return Terms(total, {"loss": losses}, masks, logits, scores, penalty, info, moved)

    return objective
