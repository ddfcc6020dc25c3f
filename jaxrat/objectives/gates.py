"""Gates, which turn a selector's outputs into a random mask, and into scores for test time.

A `Gate` passes a gradient through its draw. The `draw_` functions make discrete masks instead, with
the log-probabilities that REINFORCE needs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from jaxrat import samplers
from jaxrat.core.batch import Units
from jaxrat.core.types import Key, Params, PerUnit, Valid
from jaxrat.objectives.objective import Outputs

# Returns a unit's gate, from the selector's outputs for it and its uniform noise.
Decide = Callable[[Float[Array, "*units outputs"], Float[Array, " *units"]], Array]
# Decides dependent gates one after another. It returns them, and the outputs behind each.
Unroll = Callable[[Params, Outputs, Decide, Key], tuple[PerUnit, Outputs]]

PerText = Float[Array, " texts"]


class Verdict(NamedTuple):
    """A selector's deterministic output, for test time.

    Attributes:
        scores: How much the selector wants each unit, from 0 to 1.
        kept: The gate's test-time mask, which applies when no threshold is calibrated.
        openings: The gates of the units that are kept.
    """

    scores: PerUnit
    kept: Bool[Array, "texts units"]
    openings: PerUnit | float = 1.0

    def gates(self, kept: Array) -> PerUnit:
        """Returns the gates if these units are kept. A kept unit's gate is never 0."""
        return kept * jnp.maximum(self.openings, 1e-6)


class Gate(NamedTuple):
    """A distribution over masks, through whose draws a gradient passes.

    Attributes:
        outputs: How many numbers the selector gives each unit.
        draw: Returns the gates z and P(z = 0), from a key, those numbers and the units.
        judge: Returns the `Verdict` for test time, from those numbers and the units.
        quantile: The inverse distribution function of z, which dependent gates need.
    """

    outputs: int
    draw: Callable[[Key, Outputs, Units], tuple[PerUnit, PerUnit]]
    judge: Callable[[Outputs, Units], Verdict]
    quantile: Decide | None = None


def gumbel_gate(temperature: float) -> Gate:
    """Returns a Bernoulli gate with the gradient of its Gumbel-softmax (Jang et al., 2017)."""

    def draw(key: Key, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits = outputs[..., 0]
        # The difference of the two classes' Gumbel noises is logistic.
        noisy = logits + jax.random.logistic(key, logits.shape)
        z = _straight_through(noisy > 0, jax.nn.sigmoid(noisy / temperature))
        return z, jax.nn.sigmoid(-logits)

    return Gate(1, draw, bernoulli_verdict)


def hard_concrete_gate(temperature: float) -> Gate:
    """Returns the gate of Louizos et al. (2018). A unit's score is P(z > 0)."""
    # The stretch takes 1/12 to 0, and logit(1/12) = -log(11).
    shift = temperature * math.log(11)

    def draw(key: Key, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits = outputs[..., 0]
        z = samplers.hard_concrete_sample(key, logits, temperature)
        return z, jax.nn.sigmoid(-logits - shift)

    def judge(outputs: Outputs, units: Units) -> Verdict:
        logits = outputs[..., 0]
        openings = samplers.stretch_and_rectify(jax.nn.sigmoid(logits))
        return Verdict(jax.nn.sigmoid(logits + shift), openings > 0, openings)

    return Gate(1, draw, judge)


def top_k_gate(temperature: float, quota: Callable[[Units], Int[Array, " texts"]]) -> Gate:
    """Returns a gate that draws k units without replacement, with the relaxed draw's gradient."""

    def draw(key: Key, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits, k = outputs[..., 0], quota(units)
        # With one key, the relaxed and the hard draw perturb the logits alike.
        relaxed = samplers.relaxed_top_k(key, logits, k, temperature, units.valid)
        z = _straight_through(samplers.gumbel_top_k(key, logits, k, units.valid), relaxed)
        return z, 1 - z  # P(z = 0) has no closed form, and the draw is an unbiased estimate.

    return Gate(1, draw, attention_verdict)


def bernoulli_verdict(outputs: Outputs, units: Units) -> Verdict:
    return Verdict(jax.nn.sigmoid(outputs[..., 0]), outputs[..., 0] >= 0)


def attention_verdict(outputs: Outputs, units: Units) -> Verdict:
    """Scores units that share a softmax. A unit with an even share of it scores 1/2.

    The best sentence scores 1, so that no threshold leaves a text without one.
    """
    log_share = jax.nn.log_softmax(outputs[..., 0], where=units.valid)
    count = jnp.maximum(units.valid.sum(-1, keepdims=True), 1)
    scores = jnp.where(units.valid, jax.nn.sigmoid(log_share + jnp.log(count)), 0)
    if units.by_sentence:
        scores = jnp.maximum(scores, jax.nn.one_hot(scores.argmax(-1), scores.shape[-1]))
    return Verdict(scores, scores > 0.5)


def _straight_through(hard: Array, soft: PerUnit) -> PerUnit:
    return hard + (soft - stop_gradient(soft))


def draw_one_unit(
    key: Key, logits: PerUnit, valid: Valid, exploration: float
) -> tuple[PerUnit, PerText]:
    """Draws one unit a text from the softmax, and returns the mask and its log-probability.

    With probability `exploration`, the draw is uniform.
    """
    log_share = jnp.where(valid, jax.nn.log_softmax(jnp.where(valid, logits, -1e9)), 0)
    log_p = _mix_with_uniform(
        log_share, 1 / jnp.maximum(valid.sum(-1, keepdims=True), 1), exploration
    )
    chosen = jax.random.categorical(key, jnp.where(valid, log_p, -jnp.inf))
    mask = valid * jax.nn.one_hot(chosen, valid.shape[-1])
    return mask, jnp.sum(mask * log_p, axis=-1)


def draw_each_unit(
    key: Key, logits: PerUnit, valid: Valid, exploration: float
) -> tuple[PerUnit, PerText]:
    """Draws independent Bernoulli gates, and returns the mask and its log-probability.

    With probability `exploration`, a fair coin decides a gate.
    """
    mask = valid * bernoulli_quantile(logits, jax.random.uniform(key, logits.shape), exploration)
    return mask, bernoulli_log_probability(mask, logits, valid, exploration)


def bernoulli_quantile(logits: PerUnit, u: PerUnit, exploration: float) -> PerUnit:
    return (u < jnp.exp(_mix_with_uniform(jax.nn.log_sigmoid(logits), 0.5, exploration))).astype(
        logits.dtype
    )


def bernoulli_log_probability(
    mask: PerUnit, logits: PerUnit, valid: Valid, exploration: float
) -> PerText:
    drawn = jax.nn.log_sigmoid(jnp.where(mask > 0, logits, -logits))
    return jnp.sum(_mix_with_uniform(drawn, 0.5, exploration), -1, where=valid)


def _mix_with_uniform(log_p: PerUnit, uniform: Array | float, exploration: float) -> PerUnit:
    if not exploration:
        return log_p
    return jnp.logaddexp(log_p + jnp.log1p(-exploration), jnp.log(exploration * uniform))
