"""`jaxrat.metrics`, against scikit-learn, SciPy and enumeration, with NumPy and under `jit`."""

import itertools
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cityblock, jensenshannon
from scipy.special import softmax
from sklearn.metrics import auc, precision_recall_curve, precision_recall_fscore_support

from jaxrat import metrics

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(1, 9, 40)
VALID = np.arange(8) < LENGTHS[:, None]
GOLD, MASK = RNG.random((2, *VALID.shape)) < 0.4  # Padding too, which must not count.
TIED, OTHER = np.where(VALID, RNG.integers(0, 4, (2, *VALID.shape)), np.nan)
WEIGHTS = RNG.normal(size=(*VALID.shape, 3))


@pytest.fixture(params=["numpy", "jit"])
def check(request):
    """Asserts that a function of arrays gives what is expected, in its library's precision."""

    def check(function, arrays, expected):
        on_host = request.param == "numpy"
        found = (function if on_host else jax.jit(function))(*arrays)
        assert all(isinstance(x, jax.Array) != on_host for x in jax.tree.leaves(found))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 if on_host else 1e-6)

    return check


def rows(*arrays):
    return [[array[i, :length] for array in arrays] for i, length in enumerate(LENGTHS)]


def best(scores, count):
    return set(sorted(range(len(scores)), key=lambda unit: -scores[unit])[:count])


def test_token_scores_are_scikit_learns(check):
    def each(gold, gates, valid):
        counts = metrics.token_counts(gold, gates, valid)
        return counts.precision, counts.recall, metrics.token_f1(gold, gates, valid)

    def micro(*arrays):
        total = metrics.token_counts(*arrays).total()
        return total.precision, total.recall, total.f1

    by_row = precision_recall_fscore_support((GOLD & VALID).T, (MASK & VALID).T, zero_division=0)
    check(each, (GOLD, 0.3 * MASK, VALID), by_row[:3])
    pooled = precision_recall_fscore_support(GOLD[VALID], MASK[VALID], average="binary")
    check(micro, (GOLD, MASK, VALID), pooled[:3])


def test_iou_f1_of_every_two_masks_of_five_units(check):
    def spans(mask):
        return [set(run) for on, run in itertools.groupby(range(5), mask.__getitem__) if on]

    def f1(gold, found):
        hits = sum(any(len(f & g) / len(f | g) >= 0.5 for g in gold) for f in found)
        return 2 * hits / max(len(gold) + len(found), 1)

    both = np.array(list(itertools.product([0, 1], repeat=10))).reshape(-1, 2, 5)
    expected = [f1(spans(gold), spans(mask)) for gold, mask in both]
    padded = np.pad(both, [(0, 0), (0, 0), (0, 2)], constant_values=1)
    valid = np.tile(np.arange(7) < 5, (len(both), 1))
    check(metrics.iou_f1, (padded[:, 0], padded[:, 1], valid), expected)


def test_spans_may_touch_and_padding_hits_nothing(check):
    gold, spans = np.array([[0, 4], [-1, -1]]), np.array([[0, 2], [2, 4], [6, 7], [-1, -1]])
    check(metrics.span_counts, (gold, spans), [2, 1, 3])


@pytest.mark.filterwarnings("ignore:No positive class")
def test_auprc_is_the_trapezoid_under_scikit_learns_curve(check):
    expected = [auc(*precision_recall_curve(*row)[1::-1]) for row in rows(GOLD, TIED)]
    check(metrics.auprc, (GOLD, TIED, VALID), expected)


def test_faithfulness_and_its_aopc_follow_their_definitions(check):
    def predict(shown):
        logits = (shown[..., None] * WEIGHTS).sum(1)
        return jax.nn.softmax(logits) if isinstance(shown, jax.Array) else softmax(logits, -1)

    def falls(weights, kept):
        everything = set(range(len(weights)))
        whole, *parts = (
            softmax(weights[list(units)].sum(0)) for units in (everything, everything - kept, kept)
        )
        return [whole.max() - part[whole.argmax()] for part in parts]

    expected = [falls(weights, set(np.flatnonzero(mask))) for weights, mask in rows(WEIGHTS, MASK)]
    check(lambda *x: metrics.faithfulness(predict, *x), (MASK, VALID), np.transpose(expected))
    expected = [
        [falls(weights, best(s, math.ceil(len(s) * percent / 100))) for weights, s in each]
        for each in [rows(WEIGHTS, TIED)]
        for percent in (1, 5, 10, 20, 50)
    ]
    check(lambda *x: metrics.aopc(predict, *x), (TIED, VALID), np.mean(expected, 0).T)


def test_a_given_label_replaces_the_likeliest(check):
    arrays = np.array([[0.25, 0.75]]), np.array([[0.5, 0.5]]), np.array([0])
    check(metrics.comprehensiveness, arrays, [-0.25])


def test_a_share_is_rounded_up_but_not_by_rounding_error(check):
    lengths = np.arange(101)
    valid = np.arange(100) < lengths[:, None]
    check(lambda v: metrics.top_share(v, 0.07, v).sum(-1), [valid], -(-7 * lengths // 100))


def test_the_distances_are_scipys(check):
    p, q = (x / np.nansum(x, -1, keepdims=True) for x in (TIED + ~VALID[:, ::-1] + 1, OTHER + 1))
    p[0], q[1] = np.eye(8)[0], np.eye(8)[0]
    check(metrics.jensen_shannon, (p, q, VALID), [jensenshannon(*r) ** 2 for r in rows(p, q)])
    check(metrics.total_variation, (p, q, VALID), [cityblock(*r) / 2 for r in rows(p, q)])


def test_a_tiny_divergence_survives_single_precision_and_zeros_have_a_gradient():
    p, q = np.float32([0.3, 0.7, 0]), np.float32([0.3001, 0.6999, 0])
    found, slope = jax.jit(jax.value_and_grad(metrics.jensen_shannon))(p, q)
    assert found == pytest.approx(1e-8 / 8 / 0.21, rel=0.01)
    assert np.isfinite(slope).all()


def test_top_k_overlap_is_that_of_sets(check):
    ks = 1 + np.arange(len(LENGTHS)) % 4
    pairs = zip(rows(TIED, OTHER), ks, strict=True)
    expected = [len(best(a, k) & best(b, k)) / min(k, len(a)) for (a, b), k in pairs]
    check(metrics.top_k_overlap, (TIED, OTHER, ks, VALID), expected)
    check(lambda *x: metrics.top_k_overlap(*x[:2], 2, x[2]), (TIED, OTHER, 0 * VALID), 1)


@pytest.mark.parametrize(
    "function", [metrics.token_f1, metrics.iou_f1, metrics.auprc, metrics.jensen_shannon]
)
def test_an_example_with_no_units_gets_zero(function):
    assert function(np.zeros((2, 0)), np.zeros((2, 0))).tolist() == [0, 0]
    assert function([1, 0], [0, 1], [False, False]) == 0


def test_it_works_under_vmap():
    found = jax.jit(jax.vmap(metrics.auprc))(GOLD, TIED, VALID)
    np.testing.assert_allclose(found, metrics.auprc(GOLD, TIED, VALID), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.token_f1(GOLD, MASK[0]), r"mask has the shape \(8,\), but gold"),
        (lambda: jax.jit(metrics.auprc)(GOLD, TIED, LENGTHS), r"valid has the shape \(40,\)"),
        (lambda: metrics.total_variation(0.5, 0.5), "p is a single number"),
        (lambda: metrics.span_counts([[0, 1]], [0, 1]), r"spans has the shape \(2,\)"),
        (lambda: metrics.sufficiency(TIED, TIED[:3]), "alone has the shape"),
        (lambda: metrics.comprehensiveness(TIED, TIED, 0), "label has the shape"),
        (lambda: metrics.faithfulness(lambda x: x.sum(-1), MASK), "predict gave the shape"),
        (lambda: metrics.aopc(jnp.asarray, TIED, shares=[10]), "share must be from 0 to 1"),
        (lambda: metrics.top_k_overlap(TIED, OTHER, [1, 2]), "k has the shape"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_importing_it_loads_no_heavier_library():
    code = "import sys, jaxrat.metrics; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jax" in loaded and not {"flax", "optax", "sklearn", "jaxrat.core"} & set(loaded)
