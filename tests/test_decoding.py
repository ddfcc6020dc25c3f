import itertools

import jax
import numpy as np
import pytest

from jaxrat.objectives.decoding import fuse_scores, threshold_for_rate


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.6, 1.0])
def test_calibration_meets_any_rate(rate):
    scores = np.random.default_rng(0).random(1000).astype(np.float32) ** 8
    assert np.mean(scores > threshold_for_rate(scores, rate)) == pytest.approx(rate, abs=1e-3)


def test_calibration_comes_as_close_as_ties_allow():
    scores = np.float32([0] * 5 + [1] * 4 + [np.nextafter(np.float32(1), np.float32(0))])
    shares = [np.mean(scores > threshold_for_rate(scores, rate)) for rate in (0.1, 0.3, 0.6, 0.9)]
    assert shares == [0, 0.4, 0.5, 1]


@pytest.mark.parametrize("cost", [0.05, 0.3, 2.0])
def test_every_threshold_on_fused_scores_gives_the_best_of_all_masks(cost):
    rng = np.random.default_rng(0)
    scores = rng.random((30, 12)).astype(np.float32)
    sentences = np.cumsum(rng.random((30, 12)) < 0.2, axis=1)
    valid = np.tile(np.arange(12) < 10, (30, 1))
    evened = np.asarray(jax.jit(fuse_scores)(scores, valid, sentences, cost))[:, :10]
    masks = np.array(list(itertools.product([0, 1], repeat=10)))
    for text, threshold in itertools.product(range(30), [0.3, 0.5, 0.7]):
        candidates = np.vstack([evened[text] > threshold, masks])
        switches = np.abs(np.diff(candidates)) @ (np.diff(sentences[text, :10]) == 0)
        worth = candidates @ (scores[text, :10] - threshold) - cost * switches
        assert worth[0] == pytest.approx(worth.max(), abs=1e-3)


def test_a_high_cost_levels_each_sentence_exactly():
    scores = np.random.default_rng(0).random((20, 150)).astype(np.float32)
    sentences = np.tile(np.arange(150) // 30, (20, 1))
    evened = np.asarray(jax.jit(fuse_scores)(scores, sentences >= 0, sentences, 100.0)).reshape(
        -1, 30
    )
    assert not np.diff(evened).any()
    np.testing.assert_allclose(evened[:, 0], scores.reshape(-1, 30).mean(-1), atol=1e-5)
