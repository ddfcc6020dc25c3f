"""L2X's loss on what hiding words costs the black box."""

import conftest
import numpy as np
import pytest
from scipy.special import softmax

import jaxrat
from jaxrat.core.examples import from_tokens
from jaxrat.objectives import l2x

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")


def box_of(function, classes=2):
    return conftest.box_of(function, "abc"[:classes])


def summing(texts):
    """Each word is a number, and their sum is the log-odds of class 1."""
    return softmax([[0, sum(map(float, text.split()))] for text in texts], -1)


def test_the_true_effects_of_an_additive_black_box_have_no_loss(monkeypatch):
    monkeypatch.setattr(l2x, "_AT_ONCE", 2)
    rng = np.random.default_rng(0)
    words = [rng.normal(size=size).round(2) for size in (3, 8, 9, 21, 2)]
    examples = [from_tokens(list(map(str, each)), 0) for each in words]
    shares = l2x.occlusion_falls(box_of(summing), examples, 0)

    effects = [each * np.sign(each.sum()) for each in words]  # For the class that it answers.
    falls = [each[group::8].sum() for each in effects for group in range(8)]
    scale = np.sqrt(np.mean(np.square(falls)))
    np.testing.assert_allclose(shares[1], effects[1] / scale, atol=1e-6)

    def padded(rows):
        return np.stack([np.pad(row, (0, 21 - len(row)), constant_values=7) for row in rows])

    valid = np.arange(21) < np.array([[len(each)] for each in words])
    scores = padded(effects) / scale
    np.testing.assert_allclose(l2x.occlusion_loss(scores, padded(shares), valid), 0, atol=1e-9)
    scores[:, 0] += 2
    np.testing.assert_allclose(l2x.occlusion_loss(scores, padded(shares), valid), 4 / 8, 1e-5)


def test_a_word_counts_even_where_the_black_box_is_sure_without_it():
    [shares] = l2x.occlusion_falls(box_of(summing), [from_tokens(["40", "5", "0"], 0)], 0)
    assert shares / shares[1] == pytest.approx([8, 1, 0])


def test_hard_and_constant_answers_give_finite_falls_and_no_text_is_emptied():
    def hard(texts):
        assert all(text.strip() for text in texts)
        return np.eye(3)[[2 * ("cue" in text) for text in texts]]

    examples = [from_tokens(["a", "cue", "b"], 0), from_tokens(["cue"], 0)]
    three, one = l2x.occlusion_falls(box_of(hard, 3), examples, 0)
    assert three == pytest.approx([0, 4, 0]) and one == [0]  # One fall in sixteen has all the size.
    [unmoved] = l2x.occlusion_falls(box_of(hard, 3), [from_tokens("xyz", 0)], 0)
    assert unmoved.tolist() == [0, 0, 0]


@pytest.mark.slow
def test_l2x_keeps_the_word_that_the_black_box_uses_and_not_one_that_comes_with_it(optimised):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 600)
    # A class has five cues and one companion, so that the companion is its most typical word.
    texts = [
        " ".join(rng.permutation([f"cue{y}{rng.integers(5)}", f"with{y}", *"abcdefgh"]))
        for y in labels
    ]

    def black_box(texts):
        return softmax([[3 * ("cue0" in text), 3 * ("cue1" in text)] for text in texts], -1)

    def share_of_cues(**options):
        model = jaxrat.train(
            method="l2x", task=(texts, labels), black_box=black_box, k=1, quiet=True, **options
        )
        found = model.explain(texts[:100])
        return np.mean([e.tokens[e.mask.index(True)].startswith("cue") for e in found])

    assert share_of_cues(audit=False) > 0.95
    assert share_of_cues(audit=False, occlusion_weight=0) < 0.7
