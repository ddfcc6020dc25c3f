"""The measures and the baselines of a black box's explanations, on a box whose rule is known."""

import numpy as np
import pytest
from conftest import box_of
from scipy.special import expit

from jaxrat.core.examples import from_pixels, from_tokens
from jaxrat.evaluation import posthoc
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.posthoc import Surrogates

WEIGHTS = {"good": 2.0, "bad": -2.0}
RNG = np.random.default_rng(0)
TEXTS = [
    from_tokens(RNG.permutation([RNG.choice(list(WEIGHTS)), *"abcdefg"]).tolist(), 0)
    for _ in range(400)
]


def lexicon(texts):
    odds = np.array([sum(WEIGHTS.get(word, 0) for word in text.split()) for text in texts])
    return np.stack([expit(-odds), expit(odds)], -1)


def coded(texts):
    """As `lexicon` on whole texts, but a lone "a" or "b" confuses it."""
    return lexicon([{"a": "bad", "b": "good"}.get(text.strip(), text) for text in texts])


def scores(function, choose):
    box = box_of(function, ["no", "yes"])
    train, dev = TEXTS[:300], TEXTS[300:]
    answers = box.on(dev)()
    masks = [np.equal(e.tokens, choose(p.argmax())) for e, p in zip(dev, answers, strict=True)]
    predictions = [Prediction(np.log(p), 1.0 * m, m) for p, m in zip(answers, masks, strict=True)]
    found = posthoc.posthoc_measures(box, posthoc.surrogates_of(box, train, 1), dev, predictions)
    found[posthoc.ACCURACY] = found[posthoc.ACCURACY][:, 0, 0].mean()
    failed = {c.name for c in posthoc.checks(found, answers.argmax(-1).tolist()) if c.advice}
    return found, failed


def test_the_true_word_passes_and_the_list_finds_it():
    found, failed = scores(lexicon, ["bad", "good"].__getitem__)
    assert not failed
    for end in ("", "_list"):
        assert found[f"posthoc_accuracy{end}"] == found[f"evaluator_accuracy{end}"] == 1
        assert found[f"comprehensiveness{end}"] == pytest.approx(expit(2) - 0.5)
    assert found["comprehensiveness_random"] == pytest.approx((expit(2) - 0.5) / 8, abs=0.03)


def test_a_code_gets_a_perfect_posthoc_accuracy_and_no_comprehensiveness():
    found, failed = scores(coded, "ab".__getitem__)
    assert found["posthoc_accuracy"] == 1
    assert found["comprehensiveness"] == pytest.approx(0, abs=1e-6)
    assert "comprehensiveness" in failed
    assert "fidelity" not in failed


def test_a_word_that_says_nothing_fails_every_check():
    assert scores(lexicon, lambda _: "c")[1] == {"fidelity", "evaluator", "comprehensiveness"}


def test_the_black_box_is_never_asked_about_a_text_with_every_word_hidden():
    def fussy(texts):
        assert all(map(str.strip, texts))
        return lexicon(texts)

    box = box_of(fussy, ["no", "yes"])
    dev, logits = [from_tokens(["good"], 0), from_tokens(["good", "a"], 0)], np.array([0.0, 2])
    predictions = [Prediction(logits, np.ones(e.size), np.arange(e.size) < 1) for e in dev]
    found = posthoc.posthoc_measures(box, posthoc.surrogates_of(box, TEXTS, 1), dev, predictions)
    assert found["comprehensiveness"] == pytest.approx(expit(2) - 0.5)


def test_a_list_argues_for_whichever_class_it_is_told_and_ignores_unknown_words():
    surrogates = Surrogates(TEXTS, np.array(["good" in e.tokens for e in TEXTS], int), k=1)
    mixed = from_tokens(["new", "Good", "but", "bad"], 0)
    assert [surrogates.mask_from_list(mixed, told, 1).argmax() for told in (0, 1)] == [3, 1]


def test_a_pixel_is_listed_by_its_place_and_its_level():
    pixels = RNG.integers(0, 256, (300, 2, 3, 1), np.uint8)
    images, classes = list(map(from_pixels, pixels)), (pixels[:, 1, 1, 0] > 127).astype(int)
    surrogates = Surrogates(images, classes, k=2)
    masks = [
        surrogates.mask_from_list(image, y, 1) for image, y in zip(images, classes, strict=True)
    ]
    assert {mask.argmax() for mask in masks} == {4}
    np.testing.assert_array_equal(surrogates.evaluate(images, masks), classes)
