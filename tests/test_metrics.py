import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

from jaxrat.core.examples import from_sentences, from_tokens, spans_of
from jaxrat.core.parts import scores_of
from jaxrat.core.targets import Classes
from jaxrat.data.batching import encode
from jaxrat.data.input_kinds import TEXTS
from jaxrat.data.text.vocabulary import WordVocabulary
from jaxrat.evaluation.evaluators import prediction_measures
from jaxrat.evaluation.faithfulness import faithfulness_scores
from jaxrat.evaluation.highlights import score_agreement, span_agreement, token_agreement
from jaxrat.evaluation.inference import Prediction, batched


def score(examples, predictions):
    return scores_of(prediction_measures(examples, predictions, Classes("ab"), TEXTS))


def annotated(gold):
    return [from_tokens("a" * len(row), 0)._replace(evidence=spans_of(row)) for row in gold]


def test_micro_and_macro_are_different_f1s():
    first = np.arange(10) < 1
    found = scores_of(token_agreement(annotated([first, np.arange(10) < 9]), [first, first]))
    assert (found["token_f1_micro"], found["token_f1_macro"]) == pytest.approx((1 / 3, 0.6))


def test_no_predictions_score_zero():
    assert set(scores_of(token_agreement(annotated([[1] * 3]), [np.zeros(3, bool)])).values()) == {
        0
    }


def test_agreement_matches_scikit_learn():
    gold, masks = np.random.default_rng(0).random((2, 200, 4)) < 0.3
    found = scores_of(token_agreement(annotated(gold), masks))
    micro = precision_recall_fscore_support(gold.ravel(), masks.ravel(), average="binary")[:3]
    counted = (gold | masks).any(-1)
    macro = f1_score(gold[counted], masks[counted], average="samples")
    mean = f1_score(gold, masks, average="samples", zero_division=0)
    assert list(found.values()) == pytest.approx([*micro, macro, mean])


def test_a_text_with_no_gold_rationale_does_not_count():
    examples, masks = [from_tokens("abc", 0), *annotated([[1, 0]])], [np.ones(3), np.eye(2)[0]]
    found = {**token_agreement(examples, masks), **score_agreement(examples, masks)}
    found |= span_agreement(examples, list(map(spans_of, masks)))
    assert set(scores_of(found).values()) == {1}


def test_texts_of_many_lengths_are_padded_and_come_back_in_order():
    rows = [np.arange(length) for length in np.random.default_rng(0).permutation(150)]
    sums = batched(lambda padded, valid: padded.sum(-1, where=valid), rows, fill=7)
    assert sums == list(map(sum, rows))


def test_task_metrics_and_the_rate_pooled_over_words():
    examples = [from_tokens("a" * length, label) for length, label in [(1, 0), (3, 1), (4, 1)]]
    predictions = [
        Prediction(
            np.log(probabilities),
            np.ones(len(example.offsets)),
            np.arange(len(example.offsets)) < 1,
        )
        for example, probabilities in zip(
            examples, [(0.9, 0.1), (0.6, 0.4), (0.2, 0.8)], strict=True
        )
    ]
    expected = {"accuracy": 2 / 3, "balanced_accuracy": 3 / 4, "macro_f1": 2 / 3, "selected": 3 / 8}
    found = score(examples, predictions)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_spans_hit_at_half_their_union_and_macro_is_the_f1_of_the_means():
    gold = [[(0, 4)], [(0, 5), (8, 9)], []]
    predicted = [[(0, 2), (2, 4), (6, 7)], [(0, 2)], [(0, 1)]]
    precision, recall = (2 / 3 + 0 + 0) / 3, (2 + 0) / 2
    expected = {"iou_f1_micro": 0.5, "iou_f1_macro": 2 * precision * recall / (precision + recall)}
    examples = [from_tokens("a" * 9, 0)._replace(evidence=spans) for spans in gold]
    assert scores_of(span_agreement(examples, predicted)) == pytest.approx(expected)


def test_the_baselines_keep_as_many_words_as_the_model():
    example = from_sentences(["abcd", "efghij"], 0)._replace(evidence=((2, 7),))
    mask = np.isin(np.arange(10), [3, 4, 5])
    found = score([example] * 2000, [Prediction(np.log([0.9, 0.1]), mask * 1.0, mask)] * 2000)

    def with_baselines(name):
        return [found[name + suffix] for suffix in ("", "_random", "_first", "_everything")]

    assert with_baselines("token_precision_micro") == pytest.approx([1, 0.5, 1 / 3, 0.5], abs=0.02)
    assert with_baselines("token_recall_micro") == pytest.approx([0.6, 0.3, 0.2, 1], abs=0.02)
    assert (found["auprc_everything"], found["auprc_random"] < 0.6) == (0.75, True)
    assert with_baselines("first_sentence_share") == pytest.approx([1 / 3, 0.4, 1, 0.4], abs=0.02)


def test_faithfulness_of_a_model_that_counts_one_word():
    vocabulary = WordVocabulary(["good", "and"])
    example = from_tokens(["and"] * 26 + ["good"] * 4, 1)

    def predict(data):
        texts = np.split(data.ids[:, 0] == vocabulary.encode(["good"]).item(), data.starts[1:])
        shares = [0.5 + good.sum() / 10 for good in texts]
        pairs = zip(shares, texts, strict=True)
        return [Prediction(np.log([1 - p, p]), good * 1.0, good) for p, good in pairs]

    data = encode([example], vocabulary)
    found = faithfulness_scores(data, predict(data), predict)
    erased = np.array([1, 2, 3, 4, 4])  # Of the four, among the best 1, 2, 3, 6 and 15 words.
    expected = {
        "comprehensiveness": 0.4,
        "sufficiency": 0,
        "comprehensiveness_aopc": erased.mean() / 10,
        "sufficiency_aopc": (4 - erased).mean() / 10,
        "comprehensiveness_first": 0,
        "sufficiency_first": 0.4,
        "comprehensiveness_everything": 0.4,
        "sufficiency_everything": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
