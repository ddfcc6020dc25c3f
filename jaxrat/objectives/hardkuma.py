"""HardKuma's gate and objective. The objective serves any other differentiable gate too.

Bastings, Aziz and Titov, "Interpretable Neural Predictions with Differentiable Binary
Variables", ACL 2019.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat import samplers
from jaxrat.core.batch import Units
from jaxrat.core.types import Extra, Key, Params, PerUnit, Step
from jaxrat.objectives.gates import Gate, Unroll, Verdict
from jaxrat.objectives.objective import Objective, Outputs, SelectorAndPredictor, Terms
from jaxrat.objectives.rate_control import RateControl, expected_counts
from jaxrat.samplers.hardkuma import opening


def hardkuma_loss(
    task_losses: Float[Array, " batch"],
    a: Float[Array, "batch units"],
    b: Float[Array, "batch units"],
    valid: Bool[Array, "batch units"],
    selection: Float[ArrayLike, ""],
    multiplier: Float[ArrayLike, ""],
    transitions: Float[ArrayLike, ""] = 0.0,
    transitions_multiplier: Float[ArrayLike, ""] = 0.0,
) -> Float[Array, " batch"]:
    """Returns the Lagrangian -E + lambda (R - r): equation 13 of Bastings et al. (2019).

    R holds the expected L0 (equation 11) and fused lasso (equation 12), as shares of a text's
    length. Minimise it in the networks and maximise it in the multipliers, for which
    `jaxrat.regularizers` has controllers. `gated_objective` trains on this loss's mean, with the
    same R. Only its default controller adds a term of ours, which damps the multipliers.

    Args:
        task_losses: -E, the predictor's loss under gates from `samplers.hardkuma_sample`.
        a: Each gate's first shape.
        b: Each gate's second shape.
        valid: False on padding.
        selection: The target share of units that are kept.
        multiplier: The lambda of `selection`.
        transitions: The target number of switches between kept and dropped units, for each unit.
        transitions_multiplier: The lambda of `transitions`.

    >>> ones = jnp.ones((1, 4))  # HardKuma(1, 1) is 0 with probability 1/12.
    >>> print(hardkuma_loss(jnp.zeros(1), ones, ones, ones > 0, 5 / 12, multiplier=2.0).round(3))
    [1.]
    """
    chex.assert_equal_shape([a, b, valid])
    chex.assert_shape(task_losses, valid.shape[:-1])
    counts = expected_counts(samplers.hardkuma_masses(a, b)[0], Units(valid))
    length = jnp.maximum(valid.sum(-1), 1)
    return (
        task_losses
        + multiplier * (counts["selection"] / length - selection)
        + transitions_multiplier * (counts["transitions"] / length - transitions)
    )


def hardkuma_shapes(
    raw_a: Float[Array, "*units"], raw_b: Float[Array, "*units"]
) -> tuple[Float[Array, "*units"], Float[Array, "*units"]]:
    """Returns the shapes from a selector's outputs. A larger a opens a gate, and b closes it."""
    a, b = (jnp.clip(jax.nn.softplus(raw), 1e-6, 100.0) for raw in (raw_a, raw_b))
    return a, b


def hardkuma_gate() -> Gate:
    """Returns the gate z ~ HardKuma(a, b) of section 5. A unit's score is P(z > 0)."""

    def shapes(outputs: Outputs) -> tuple[PerUnit, PerUnit]:
        return hardkuma_shapes(*jnp.unstack(outputs, axis=-1))

    def draw(key: Key, outputs: Outputs, units: Units) -> tuple[PerUnit, PerUnit]:
        a, b = shapes(outputs)
        return samplers.hardkuma_sample(key, a, b), samplers.hardkuma_masses(a, b)[0]

    def judge(outputs: Outputs, units: Units) -> Verdict:
        a, b = shapes(outputs)
        p_zero, _, _ = samplers.hardkuma_masses(a, b)
        return Verdict(1 - p_zero, samplers.hardkuma_deterministic(a, b) > 0, opening(a, b))

    def quantile(outputs: Outputs, u: PerUnit) -> PerUnit:
        return samplers.stretch_and_rectify(samplers.kumaraswamy_quantile(u, *shapes(outputs)))

    return Gate(2, draw, judge, quantile)


def gated_objective(
    players: SelectorAndPredictor, gate: Gate, control: RateControl, unroll: Unroll | None = None
) -> Objective:
    """Returns equation 13, with one reparameterised draw for the expectation E of equation 15.

    With `unroll`, each gate depends on those before it (equation 16), and R is taken given the
    gates that were drawn (equation 29).
    """

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        units = players.units(batch)
        outputs = players.select(params, units, selector_key)
        if unroll and gate.quantile:
            z, outputs = unroll(params, outputs, gate.quantile, gate_key)
            _, p_zero = gate.draw(gate_key, outputs, units)
        else:
            z, p_zero = gate.draw(gate_key, outputs, units)
        gates = units.to_words(z)
        penalty = control.penalty(extra, control.counts(z, p_zero, units), batch, step)
        logits = players.predict(params, batch, gates, predictor_key)
        losses = players.task_loss(logits, batch)
        return Terms(losses, {"loss": losses}, gates, logits, units.to_words(1 - p_zero), *penalty)

    return objective
