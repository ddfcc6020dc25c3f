"""Expected penalties on stochastic gates, and the multipliers that hold them at a target.

The penalties need only each gate's probability of being exactly zero, so they serve any gate.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float

__all__ = [
    "Controller",
    "Multiplier",
    "augmented_lagrangian",
    "expected_l0",
    "expected_transitions",
    "geco",
]


def expected_l0(
    p_zero: Float[Array, "... units"], valid: Bool[Array, "... units"]
) -> Float[Array, "..."]:
    """Expected number of non-zero gates.

    Equation 11 of Bastings et al. (2019).

    >>> float(expected_l0(jnp.array([0.25, 0.5, 0.0]), jnp.array([True, True, False])))
    1.25
    """
    chex.assert_equal_shape([p_zero, valid])
    return jnp.sum(1 - _without_padding(p_zero, valid), axis=-1)


def expected_transitions(
    p_zero: Float[Array, "... units"], valid: Bool[Array, "... units"]
) -> Float[Array, "..."]:
    """Expected fused lasso: the number of switches between zero and non-zero gates.

    Equation 12 of Bastings et al. (2019). The step into padding does not count.

    >>> float(expected_transitions(jnp.array([1.0, 0.0, 0.0]), jnp.ones(3, bool)))
    1.0
    """
    chex.assert_equal_shape([p_zero, valid])
    valid = jnp.asarray(valid, bool)
    p_zero = _without_padding(p_zero, valid)
    left, right = p_zero[..., :-1], p_zero[..., 1:]
    switches = left * (1 - right) + (1 - left) * right
    return jnp.sum(switches, axis=-1, where=valid[..., :-1] & valid[..., 1:])


def _without_padding(
    p_zero: Float[Array, "... units"], valid: Bool[Array, "... units"]
) -> Float[Array, "... units"]:
    # Half precision cannot count past 256.
    return jnp.where(valid, p_zero, 1).astype(jnp.result_type(jnp.float32, p_zero))


class Multiplier(NamedTuple):
    """A controller's state: the Lagrange multiplier, and the violation that it last acted on."""

    value: Float[Array, ""]
    violation: Float[Array, ""]


class Controller(NamedTuple):
    """Solves max over lambda of lambda (R - r), the constraint in equation 13 of Bastings et al.

    `penalty, state = update(state, R - r)` gives the term to add to the loss, and the state for
    the next step. Gradients reach R alone. Call it in training steps only.
    """

    init: Callable[[], Multiplier]
    update: Callable[[Multiplier, Float[ArrayLike, ""]], tuple[Float[Array, ""], Multiplier]]


def augmented_lagrangian(
    step_size: float = 0.01, damping: float = 1.0, limit: float = 100.0, *, at_most: bool = False
) -> Controller:
    """Gradient ascent on lambda, with a quadratic term that damps its swings.

    With c = R - r, the penalty is lambda c + damping c^2 / 2, and then lambda grows by
    step_size c, within +-limit. With `at_most`, r is a ceiling: nothing pushes R up to it.

    >>> controller = augmented_lagrangian(step_size=0.5, damping=2.0)
    >>> penalty, state = controller.update(controller.init(), 0.5)
    >>> float(penalty), float(state.value)
    (0.25, 0.25)
    """

    def init() -> Multiplier:
        return Multiplier(jnp.zeros((), jnp.float32), jnp.zeros((), jnp.float32))

    def update(
        state: Multiplier, violation: Float[ArrayLike, ""]
    ) -> tuple[Float[Array, ""], Multiplier]:
        c = jnp.asarray(violation, jnp.float32)
        # Far enough under a ceiling, the slope lambda + damping c would turn negative.
        active = jnp.maximum(c, -state.value / damping) if at_most and damping else c
        penalty = state.value * active + damping * active**2 / 2
        value = jnp.clip(state.value + step_size * c, 0.0 if at_most else -limit, limit)
        return penalty, stop_gradient(Multiplier(value, c))

    return Controller(init, update)


def geco(
    step_size: float = 0.01, decay: float = 0.99, initial: float = 1e-4, limit: float = 100.0
) -> Controller:
    """The multiplicative rule of Rezende and Viola (2018), which HardKuma's authors used.

    With m a moving average of c = R - r, lambda is multiplied by exp(step_size m). The penalty
    has the value lambda m and the gradient of lambda c. Lambda stays positive: r is a ceiling.

    >>> controller = geco(step_size=1.0, decay=0.0, initial=1.0)
    >>> round(float(controller.update(controller.init(), 1.0)[1].value), 3)
    2.718
    """

    def init() -> Multiplier:
        return Multiplier(jnp.asarray(initial, jnp.float32), jnp.zeros((), jnp.float32))

    def update(
        state: Multiplier, violation: Float[ArrayLike, ""]
    ) -> tuple[Float[Array, ""], Multiplier]:
        c = jnp.asarray(violation, jnp.float32)
        average = stop_gradient(decay * state.violation + (1 - decay) * c)
        # A lambda that reached 0 could never grow again.
        value = jnp.clip(state.value * jnp.exp(step_size * average), 1e-12, limit)
        return value * (average + c - stop_gradient(c)), Multiplier(value, average)

    return Controller(init, update)
