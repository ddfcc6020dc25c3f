import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrat import regularizers


def test_expectations_match_enumeration_whatever_the_padding_holds():
    p_zero = np.random.default_rng(0).random(6)
    masks = np.array(list(itertools.product([0, 1], repeat=6)))
    chances = np.where(masks, 1 - p_zero, p_zero).prod(-1)
    padded, valid = jnp.array([*p_zero, 0.0, jnp.nan]), jnp.arange(8) < 6
    for penalty, counts in [
        (regularizers.expected_l0, masks.sum(-1)),
        (regularizers.expected_transitions, np.abs(np.diff(masks)).sum(-1)),
    ]:
        value, gradient = jax.value_and_grad(penalty)(padded, valid)
        assert value == pytest.approx(chances @ counts, rel=1e-5)
        assert penalty(padded, valid.astype(float)) == value
        assert jnp.isfinite(gradient).all()
        assert not gradient[6:].any()


def minimise(controller, target, steps=4000):
    """(x - 1)^2 under a constraint on x, by gradient descent."""

    def loss(x, state):
        penalty, state = controller.update(state, x - target)
        return (x - 1) ** 2 + penalty, state

    def step(carry, _):
        gradient, state = jax.grad(loss, has_aux=True)(*carry)
        return (carry[0] - 0.05 * gradient, state), None

    (x, state), _ = jax.lax.scan(step, (jnp.float32(1), controller.init()), length=steps)
    return float(x), float(state.value)


CEILINGS = [regularizers.augmented_lagrangian(0.05, at_most=True), regularizers.geco(0.05, 0.5)]


@pytest.mark.parametrize("controller", [regularizers.augmented_lagrangian(0.05), *CEILINGS])
def test_a_controller_finds_the_saddle_point(controller):
    assert minimise(controller, 0.3) == pytest.approx((0.3, 1.4), abs=1e-3)


def test_only_an_equality_pushes_upward():
    equality = regularizers.augmented_lagrangian(0.05)
    assert minimise(equality, 1.5) == pytest.approx((1.5, -1.0), abs=1e-3)
    for ceiling in CEILINGS:
        assert minimise(ceiling, 1.5) == pytest.approx((1.0, 0.0), abs=1e-3)


def test_geco_follows_the_authors_order_of_updates():
    controller = regularizers.geco(step_size=0.01, decay=0.99, initial=1e-4)
    state, multiplier, average = controller.init(), 1e-4, 0.0
    for violation in [0.6, 0.5, -0.2]:
        average = 0.99 * average + 0.01 * violation
        multiplier *= math.exp(0.01 * average)
        (penalty, state), slope = jax.value_and_grad(controller.update, 1, True)(state, violation)
        assert (penalty, slope) == pytest.approx((multiplier * average, multiplier), rel=1e-5)


@pytest.mark.parametrize("make", [regularizers.augmented_lagrangian, regularizers.geco])
def test_a_multiplier_stays_finite_under_an_unreachable_target(make):
    controller = make(step_size=10.0, limit=5.0)
    state = jax.lax.fori_loop(
        0, 10_000, lambda _, s: controller.update(s, 1.0)[1], controller.init()
    )
    assert state.value == 5
