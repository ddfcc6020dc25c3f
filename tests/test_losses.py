"""Each paper's loss, against its equation written out with SciPy, and as training uses it."""

import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.special import log_softmax, softmax
from texts import ROWS, packed, random_table, random_texts, random_weights

from jaxrat import losses
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.methods.posthoc import shared as posthoc
from jaxrat.objectives import a2r, bernoulli, seat

RNG = np.random.default_rng(0)
P, Q, R = RNG.normal(0, 2, (3, 4, 3)).astype(np.float32)
LABELS, LENGTHS = np.array([0, 2, 1, 2]), np.array([5, 1, 3, 4])
VALID = np.arange(5) < LENGTHS[:, None]
KEY, TABLE, DATA = jax.random.key(0), random_table(5), random_texts(LENGTHS)
DATA = DATA._replace(answers=np.eye(2, dtype="f")[DATA.labels], importance=np.ones(13, "f"))
BATCH = packed(DATA, [[0, 1], [2, 3]], steps=7)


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


def build(method, **options):
    """Returns the loss of the method's last stage, and its `params` and `extra`."""
    run, config = resolve({"method": method, "task": "sst2", "hidden_size": 3, **options})
    built = run.recipe.build(config, Problem(2, 5, 10, ROWS))
    params, extra = jax.device_put(random_weights(built, TABLE, BATCH))
    return built.stages[-1].updates[0].loss, {"embeddings": jax.numpy.array(TABLE)} | params, extra


def test_hardkuma_trains_on_the_value_and_the_gradient_of_hardkuma_loss():
    rates = {"selection": 0.3, "transitions": 0.1, "warmup": 0.0, "damping": 0.0}
    loss, params, extra = build("hardkuma", encoder="conv", **rates)
    for name, value in {"selection": 2.0, "transitions": 5.0}.items():
        extra["multipliers"][name] = extra["multipliers"][name]._replace(value=np.float32(value))

    def trained(bias):
        head = {"kernel": 0 * params["selector"]["head"]["kernel"], "bias": bias}
        selector = params["selector"] | {"head": head}  # Every word gets the same shapes.
        total, (_, info) = loss(params | {"selector": selector}, extra, BATCH, KEY, 0)
        return total - info["loss"]

    def public(bias):
        a, b = (jax.numpy.full(BATCH.valid.shape, shape) for shape in jax.nn.softplus(bias))
        return losses.hardkuma_loss(np.zeros(4), a, b, BATCH.valid, 0.3, 2.0, 0.1, 5.0).mean()

    bias = np.float32([0.3, 1.0])
    found, expected = (jax.jit(jax.value_and_grad(f))(bias) for f in (trained, public))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "module", "name"),
    [
        ("a2r", a2r, "a2r_loss"),
        ("bernoulli", bernoulli, "reinforce_loss"),
        ("l2x", posthoc, "l2x_loss"),
        ("seat", seat, "equation_6"),
    ],
)
def test_a_change_to_a_papers_loss_reaches_training(method, module, name, monkeypatch):
    original = getattr(module, name)

    def raised(*arguments):
        return jax.tree.map(lambda value: value + 1000, original(*arguments))

    monkeypatch.setattr(module, name, raised)
    if method == "seat":  # `seat_loss` passes its arguments on to `equation_6`.
        assert losses.seat_loss(P, 1.0 * VALID, Q, 1.0 * VALID, R, VALID, 2).min() > 1000
    else:
        assert original is getattr(losses, name)
    loss, params, extra = build(method, **{} if method == "l2x" else {"encoder": "conv"})
    assert jax.jit(lambda: loss(params, extra, BATCH, KEY, 0)[0])() > 999
