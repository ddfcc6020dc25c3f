import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

from jaxrat.data.examples import from_tokens
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.metrics import score, token_agreement


def test_micro_and_macro_are_different_f1s():
    first = np.arange(10) < 1
    found = token_agreement([first, np.arange(10) < 9], [first, first])
    assert (found["token_f1_micro"], found["token_f1_macro"]) == pytest.approx((1 / 3, 0.6))


def test_no_predictions_score_zero():
    assert set(token_agreement([np.ones(3, bool)], [np.zeros(3, bool)]).values()) == {0}


def test_agreement_matches_scikit_learn():
    gold, masks = np.random.default_rng(0).random((2, 200, 4)) < 0.3
    found = token_agreement(gold, masks)
    micro = precision_recall_fscore_support(gold.ravel(), masks.ravel(), average="binary")[:3]
    counted = (gold | masks).any(-1)
    macro = f1_score(gold[counted], masks[counted], average="samples")
    assert list(found.values()) == pytest.approx([*micro, macro])


def test_task_metrics_and_the_rate_pooled_over_words():
    examples = [from_tokens("a" * length, label) for length, label in [(1, 0), (3, 1), (4, 1)]]
    predictions = [
        Prediction(np.log(probabilities), None, np.arange(len(example.offsets)) < 1)
        for example, probabilities in zip(
            examples, [(0.9, 0.1), (0.6, 0.4), (0.2, 0.8)], strict=True
        )
    ]
    expected = {"accuracy": 2 / 3, "macro_f1": 2 / 3, "selected": 3 / 8}
    assert score(examples, predictions) == pytest.approx(expected)
