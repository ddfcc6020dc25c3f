"""Each paper's loss, against its equation written out with SciPy."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.special import log_softmax, softmax

from jaxrat import losses

RNG = np.random.default_rng(0)
P, Q, R = RNG.normal(0, 2, (3, 4, 3)).astype(np.float32)
LABELS, LENGTHS = np.array([0, 2, 1, 2]), np.array([5, 1, 3, 4])
VALID = np.arange(5) < LENGTHS[:, None]


def entropy_against(p, q):
    return -(softmax(p, -1) * log_softmax(q, -1)).sum(-1)


def test_hardkuma_is_equations_11_to_13():
    a, b = RNG.uniform(0.2, 3, (2, 4, 5)).astype(np.float32)
    p_zero = 1 - (1 - (1 / 12) ** a) ** b  # The distribution function, at (0 - l) / (r - l).
    expected = []
    for error, row, n in zip(P[:, 0], p_zero, LENGTHS, strict=True):
        p = row[:n]
        lasso = np.sum(p[:-1] * (1 - p[1:]) + (1 - p[:-1]) * p[1:])
        expected.append(error + 2 * (np.sum(1 - p) / n - 0.3) + 5 * (lasso / n - 0.1))
    found = jax.jit(losses.hardkuma_loss)(P[:, 0], a, b, VALID, 0.3, 2.0, 0.1, 5.0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a2r_adds_both_losses_and_their_divergence():
    each = -(log_softmax(P, -1) + log_softmax(Q, -1))[np.arange(4), LABELS]
    js = jensenshannon(softmax(P, -1), softmax(Q, -1), axis=-1) ** 2
    np.testing.assert_allclose(jax.jit(losses.a2r_loss)(P, Q, LABELS, 3.0), each + 3 * js, 1e-5)


def test_seat_is_equations_5_and_6():
    w, old = softmax(np.where(VALID, RNG.normal(size=(2, 4, 5)), -np.inf), -1).astype(np.float32)
    top_k = [
        sum(abs(u - v)[np.argsort(-x)[: min(2, n)]].sum() for x in (u, v)) / (2 * min(2, n))
        for u, v, n in zip(w, old, LENGTHS, strict=True)
    ]
    expected = entropy_against(Q, P) + 3 * entropy_against(P, R) + 7 * np.array(top_k)
    found = jax.jit(losses.seat_loss)(P, w, Q, old, R, VALID, 2, 3.0, 7.0)
    np.testing.assert_allclose(found, expected, 1e-5)


def test_l2x_takes_classes_or_probabilities_and_weights_of_at_most_10():
    prior = np.float32([0.2, 0.3, 0.5])
    ratios = prior[LABELS] / softmax(-3 * R, -1)[np.arange(4), LABELS]
    assert ratios.min() < 10 < ratios.max()
    weights = jax.jit(losses.instance_weights)(-3 * R, LABELS, prior)
    np.testing.assert_allclose(weights, np.minimum(ratios, 10), 1e-5)
    loss = jax.jit(losses.l2x_loss)
    np.testing.assert_allclose(
        loss(P, softmax(Q, -1), weights), weights * entropy_against(Q, P), 1e-5
    )
    np.testing.assert_allclose(loss(P, LABELS), -log_softmax(P, -1)[np.arange(4), LABELS], 1e-5)


def test_labels_of_another_shape_are_refused_and_not_broadcast():
    for labels in (LABELS[:, None], softmax(Q, -1)[:1]):
        with pytest.raises(AssertionError, match="shape"):
            losses.cross_entropy(P, labels)
