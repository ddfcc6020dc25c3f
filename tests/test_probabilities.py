"""Calibration, and the scores and intervals that tell whether to believe a probability."""

import dataclasses

import numpy as np
import pytest
from conftest import shared
from scipy.special import expit, log_softmax, softmax
from scipy.stats import binomtest
from sklearn.metrics import f1_score, log_loss, precision_recall_fscore_support, roc_auc_score
from texts import random_texts

import jaxrat
from jaxrat.core.parts import scores_of
from jaxrat.core.targets import SeveralLabels, calibration, classes, ratings
from jaxrat.evaluation.eraser import class_records
from jaxrat.evaluation.faithfulness import faithfulness_scores
from jaxrat.evaluation.inference import Prediction

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")


def drawn(rng, shares, texts, signal):
    """Labels, and the logits of a perfect reader of noisy evidence who assumes even classes."""
    labels = rng.permutation(
        np.repeat(range(len(shares)), np.round(np.multiply(shares, texts)).astype(int))
    )
    evidence = signal * np.eye(len(shares))[labels] + rng.normal(size=(texts, len(shares)))
    return labels, signal * evidence


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.95, 0.05), (0.7, 0.2, 0.1)])
def test_bayes_rule_is_recovered_from_bold_logits(shares):
    labels, logits = drawn(np.random.default_rng(0), shares, 20_000, 1.2)
    found = calibration.fit(4 * logits, labels, np.bincount(labels), with_bias=shares[0] > 0.5)
    expected = softmax(logits + np.log(shares), -1)
    assert np.abs(np.exp(found.log_probabilities(4 * logits)) - expected).mean() < 0.005


def test_thirty_texts_are_enough_to_beat_a_constant_guess():
    rng = np.random.default_rng(0)
    labels, logits = drawn(rng, (0.5, 0.5), 10_000, 0.6)
    losses = []
    for _ in range(50):
        dev_labels, dev_logits = drawn(rng, (0.5, 0.5), 30, 0.6)
        found = calibration.fit(5 * dev_logits, dev_labels, np.array([120, 120]), with_bias=False)
        losses.append(-found.log_probabilities(5 * logits)[range(len(labels)), labels].mean())
    assert log_loss(labels, softmax(5 * logits, -1)) > 0.9
    assert np.mean(np.less(losses, np.log(2))) > 0.9


@pytest.mark.parametrize("with_bias", [False, True])
def test_a_flawless_or_a_blank_dev_split_gives_no_certainty(with_bias):
    labels, counts = np.arange(30) % 2, np.array([120, 120, 1])
    sure = calibration.fit(50.0 * np.eye(3)[labels], labels, counts, with_bias)
    assert 0.8 < np.exp(sure.log_probabilities(np.array([50.0, 0, 0])))[0] < 0.99
    blank = calibration.fit(np.zeros((30, 3)), labels, counts, with_bias)
    assert np.isfinite(blank.log_probabilities(np.zeros(3))).all()


@pytest.mark.parametrize("count", [2, 4])
def test_the_scores_match_scikit_learns(count):
    labels, logits = drawn(np.random.default_rng(0), [1 / count] * count, 60, 1.0)
    log_p, predicted = log_softmax(logits.round(), -1).round(9), logits.argmax(-1)  # With ties.
    found, p = scores_of(classes.probability_measures(labels, log_p)), np.exp(log_p)
    auc = roc_auc_score(labels, p[:, 1] if count == 2 else p, multi_class="ovr")
    assert list(found.values()) == pytest.approx([log_loss(labels, p), np.log(count), auc])
    by_class = classes.class_scores(labels, predicted, "abcde")
    expected = np.transpose(precision_recall_fscore_support(labels, predicted))
    assert list(by_class.values()) == pytest.approx(expected.ravel().tolist())
    assert list(by_class)[:4] == ["precision[a]", "recall[a]", "f1[a]", "count[a]"]


@pytest.mark.parametrize("right", [0, 21, 30])
def test_the_interval_on_accuracy_is_wilsons(right):
    found = classes.accuracy_intervals(np.zeros(30, int), 1 * (np.arange(30) >= right))
    expected = binomtest(right, 30).proportion_ci(method="wilson")
    assert (found["accuracy_low"], found["accuracy_high"]) == pytest.approx(expected, abs=1e-6)


def test_the_other_intervals_cover_the_truth_about_as_often_as_they_say():
    rng, labels, covered = np.random.default_rng(0), np.repeat([0, 1], [285, 15]), []
    for _ in range(1000):
        right = rng.random(300) < np.array([0.8, 0.6])[labels]
        found = classes.accuracy_intervals(labels, np.where(right, labels, 1 - labels))
        found |= ratings.mse_interval(rng.normal(size=100) ** 2)
        truths = {"balanced_accuracy": 0.7, "mse": 1}
        covered.append([found[f"{k}_low"] < v < found[f"{k}_high"] for k, v in truths.items()])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_under_balance_the_dev_loss_counts_classes_alike():
    shares = [0.85, 0.1, 0.05]
    labels, logits = drawn(np.random.default_rng(0), shares, 20_000, 1.0)
    target = classes.Classes(balanced=True)
    expected = log_loss(labels, softmax(logits, -1), sample_weight=1 / np.take(shares, labels))
    assert scores_of(target.epoch_measures(labels, logits))["loss"] == pytest.approx(expected)


def calibrated(shares, texts, signal, seed=0, **fields):
    """A balanced target that is fitted on so many texts, and new labels and logits for it."""
    rng, target = np.random.default_rng(seed), classes.Classes("abc"[: len(shares)], balanced=True)
    labels, logits = drawn(rng, shares, texts, signal)
    target = dataclasses.replace(target, **{"uneven": True} | fields)
    found = target.fit_calibration(3 * logits, labels, labels)
    labels, logits = drawn(rng, shares, 2000, signal)
    return dataclasses.replace(target, calibration=found), labels, 3 * logits


def test_under_balance_the_label_is_nearly_always_the_likeliest_class():
    runs = [calibrated((0.6, 0.25, 0.15), 400, 1.6, seed) for seed in range(20)]
    unmoved = [(target, logits) for target, _, logits in runs if not target.thresholds()]
    assert len(unmoved) >= 18
    for target, logits in unmoved:
        likeliest = target.calibration.log_probabilities(logits).argmax(-1)
        assert target.predicted(logits).tolist() == likeliest.tolist() != logits.argmax(-1).tolist()


def test_a_rare_class_gets_a_lower_threshold_that_gives_its_label():
    target, labels, logits = calibrated((0.97, 0.03), 2000, 1.0)
    thresholds = np.array(list(target.thresholds().values()))
    assert thresholds.sum() == pytest.approx(1) and thresholds[1] < 0.35
    p, given = np.exp(target.calibration.log_probabilities(logits)), target.predicted(logits)
    assert given.tolist() == (p / thresholds).argmax(-1).tolist()
    assert f1_score(labels, given) > f1_score(labels, p.argmax(-1)) + 0.1


@pytest.mark.parametrize("fields", [{"uneven": False}, {"uneven": False, "balanced": False}])
def test_other_runs_give_the_largest_logit_and_say_if_that_needs_thresholds(fields):
    target, _, logits = calibrated((0.8, 0.2), 1000, 1.0, **fields)
    assert target.predicted(logits).tolist() == logits.argmax(-1).tolist()
    expected = {"a": 0.8, "b": 0.2} if target.balanced else {}
    assert target.thresholds() == pytest.approx(expected, abs=0.05)


def test_several_labels_always_have_thresholds_and_ratings_never():
    found = calibration.Calibration(2.0, [0.5, -1.0], [0.0, 1.0])
    thresholds = SeveralLabels("ab", calibration=found).thresholds()
    assert thresholds == pytest.approx({"a": expit(0.5), "b": expit(1.0)})
    assert ratings.Ratings().thresholds() == {}


def test_the_errors_of_macro_f1_have_its_mean_and_its_spread():
    rng, scores, estimates = np.random.default_rng(0), [], []
    for _ in range(300):
        labels = rng.choice(3, 500, p=[0.8, 0.15, 0.05])
        given = np.where(rng.random(500) < 0.7, labels, rng.choice(3, 500))
        errors = classes.macro_f1_errors(labels, given)
        scores.append(1 - errors.mean())
        estimates.append(errors.std() / np.sqrt(500))
    assert scores[-1] == pytest.approx(f1_score(labels, given, average="macro"))
    assert np.mean(estimates) == pytest.approx(np.std(scores), rel=0.1)


def test_faithfulness_and_erasers_file_follow_the_label_that_users_get():
    """Each word adds 1 to the second logit, but that class's threshold is higher still."""

    def predict(data):
        return [
            Prediction(np.array([0.0, n]), *[1.0 * (np.arange(n) < 2)] * 2) for n in data.lengths
        ]

    data, moved = random_texts([4]), calibration.Calibration(thresholds=[0.0, 5.0])
    [record] = class_records(predict(data), "ab", data, predict, moved)
    assert record["classification"] == "a"
    assert record["classification_scores"]["a"] == pytest.approx(expit(1))
    found = faithfulness_scores(data, predict(data), predict, moved)
    assert found["comprehensiveness"] == pytest.approx(expit(1) - expit(3))


def test_the_linear_recipe_finds_a_rare_class_in_new_texts():
    """It learns the few rare texts by heart, through their other words."""
    rng, words = np.random.default_rng(0), [f"w{n}" for n in range(3000)]

    def rows(common, rare):
        labels = ["common"] * common + ["rare"] * rare
        clues = [["odd"] * (rng.random() < (0.85 if x == "rare" else 0.15)) for x in labels]
        return [" ".join([*rng.choice(words, 20), *clue]) for clue in clues], labels

    options = {"embeddings": "random", "embedding_size": 4, "faithfulness_examples": 0}
    model = jaxrat.train(task=rows(1300, 200), method="full", quiet=True, **options)
    texts, labels = rows(300, 300)
    found = model.explain(texts)
    likeliest = [max(e.probabilities, key=e.probabilities.get) for e in found]
    given, otherwise = (
        f1_score(labels, each, pos_label="rare") for each in ([e.label for e in found], likeliest)
    )
    assert given > otherwise + 0.2


def test_a_balanced_run_gives_probabilities_for_the_files_own_mix(capsys):
    """Every fifth lid is cracked, and two in five of those are returned."""
    texts = [f"{'cracked' if n % 5 == 0 else 'plain'} lid {n % 7} {n}" for n in range(1000)]
    labels = ["returned" if n % 25 in (0, 5) else "kept" for n in range(1000)]
    options = {"method": "cnn", "vocabulary_size": 8, "embedding_size": 4, "hidden_size": 4}
    options |= {"epochs": 2, "learning_rate": 0.02, "audit": False, "faithfulness_examples": 0}
    model = jaxrat.train(task=(texts, labels), **options)
    found, test = model.explain(texts), model.metrics["test"]
    assert np.mean([e.probabilities["returned"] for e in found]) == pytest.approx(0.08, abs=0.02)
    assert found[0].probabilities["returned"] == pytest.approx(0.4, abs=0.15)
    assert found[0].label == "returned" and test["recall[returned]"] == 1
    assert test["log_loss"] < 0.7 * test["log_loss_constant"]
    said = capsys.readouterr().out
    assert "Test accuracy is 0.8" in said and "(threshold 0.2" in said


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(150, 150), (2850, 150)])
def test_real_reviews_beat_a_constant_guess(counts, optimised):
    rows, others = [], []
    for name, count in zip(("neg", "pos"), counts, strict=True):
        lines = shared(f"data/rt-polaritydata/rt-polarity.{name}").read_bytes().splitlines()
        own = [(line.decode("cp1252"), name) for line in lines]
        rows += own[:count]
        others += own[-count * 2400 // sum(counts) :]
    vectors = shared("data/vectors/explosion.300d.txt.gz")
    model = jaxrat.train(task=rows, embeddings=vectors, audit=False, quiet=True)
    texts, labels = zip(*others, strict=True)
    p = [e.probabilities["pos"] for e in model.explain(texts)]
    assert log_loss(labels, p) < log_loss(labels, [counts[1] / sum(counts)] * len(p))
