"""The differentiable gates. Each turns a selector's outputs into a draw, and into a verdict."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Int, PRNGKeyArray

from jaxrat import samplers
from jaxrat.core.batch import Units
from jaxrat.core.method import PerUnit
from jaxrat.families.selecting import Outputs, Verdict, attention_verdict
from jaxrat.nets.memory import Decide
from jaxrat.samplers.hardkuma import opening


class Gate(NamedTuple):
    """`draw` gives the gates z and P(z = 0). Dependent gates need z's `quantile` too."""

    outputs: int
    draw: Callable[[PRNGKeyArray, Outputs, Units], tuple[PerUnit, PerUnit]]
    judge: Callable[[Outputs, Units], Verdict]
    quantile: Decide | None = None


def hardkuma_gate() -> Gate:
    """z ~ HardKuma(a, b), of Bastings et al. (2019). A unit's score is P(z > 0)."""

    def shapes(outputs: Outputs) -> tuple[PerUnit, PerUnit]:
        """a, b = g(x; phi)."""
        positive = jnp.clip(jax.nn.softplus(outputs), 1e-6, 100.0)
        return positive[..., 0], positive[..., 1]

    def draw(key: PRNGKeyArray, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        a, b = shapes(outputs)
        return samplers.hardkuma_sample(key, a, b), samplers.hardkuma_masses(a, b)[0]

    def judge(outputs: Outputs, units: Units) -> Verdict:
        a, b = shapes(outputs)
        p_zero, _, _ = samplers.hardkuma_masses(a, b)
        return Verdict(1 - p_zero, samplers.hardkuma_deterministic(a, b) > 0, opening(a, b))

    def quantile(outputs: Outputs, u: PerUnit) -> PerUnit:
        return samplers.stretch_and_rectify(samplers.kumaraswamy_quantile(u, *shapes(outputs)))

    return Gate(2, draw, judge, quantile)


def gumbel_gate(temperature: float) -> Gate:
    """A Bernoulli draw with the gradient of its Gumbel-softmax (Jang et al., 2017)."""

    def draw(key: PRNGKeyArray, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits = outputs[..., 0]
        # The difference of the two classes' Gumbel noises is logistic.
        noisy = logits + jax.random.logistic(key, logits.shape)
        z = _straight_through(noisy > 0, jax.nn.sigmoid(noisy / temperature))
        return z, jax.nn.sigmoid(-logits)

    return Gate(1, draw, bernoulli_verdict)


def hard_concrete_gate(temperature: float) -> Gate:
    """Louizos et al. (2018). A unit's score is P(z > 0)."""
    # The stretch takes 1/12 to 0, and logit(1/12) = -log(11).
    shift = temperature * math.log(11)

    def draw(key: PRNGKeyArray, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits = outputs[..., 0]
        z = samplers.hard_concrete_sample(key, logits, temperature)
        return z, jax.nn.sigmoid(-logits - shift)

    def judge(outputs: Outputs, units: Units) -> Verdict:
        logits = outputs[..., 0]
        openings = samplers.stretch_and_rectify(jax.nn.sigmoid(logits))
        return Verdict(jax.nn.sigmoid(logits + shift), openings > 0, openings)

    return Gate(1, draw, judge)


def top_k_gate(temperature: float, quota: Callable[[Units], Int[Array, " texts"]]) -> Gate:
    """Exactly k units, drawn without replacement, with the gradient of the relaxed draw."""

    def draw(key: PRNGKeyArray, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        logits, k = outputs[..., 0], quota(units)
        # With one key, both perturb the logits alike.
        relaxed = samplers.relaxed_top_k(key, logits, k, temperature, units.valid)
        z = _straight_through(samplers.gumbel_top_k(key, logits, k, units.valid), relaxed)
        return z, 1 - z  # P(z = 0) has no closed form, and the draw is an unbiased estimate.

    return Gate(1, draw, attention_verdict)


def bernoulli_verdict(outputs: Outputs, units: Units) -> Verdict:
    return Verdict(jax.nn.sigmoid(outputs[..., 0]), outputs[..., 0] >= 0)


def _straight_through(hard: Array, soft: PerUnit) -> PerUnit:
    return hard + (soft - stop_gradient(soft))
