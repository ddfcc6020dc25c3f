"""Each check fires on the fault that it names, and is quiet without it."""

import random
import warnings

import numpy as np
import pytest
from conftest import TINY, corpus_of

import jaxrat
from jaxrat.config.settings import from_flat
from jaxrat.core.examples import Scale, from_tokens
from jaxrat.core.targets import Classes, Ratings, SeveralLabels
from jaxrat.evaluation.audit import accuracy, masks
from jaxrat.evaluation.audit import masks as mask_checks
from jaxrat.evaluation.audit.accuracy import (
    LinearBaselines,
    accuracy_checks,
    audited_target,
    constant_answer,
)
from jaxrat.evaluation.audit.verdict import Check, add_remedies, audit_of
from jaxrat.evaluation.inference import Prediction

TOY = corpus_of("toy", None)
DEV = TOY.splits["dev"]
LABELS = np.array([example.label for example in DEV])
STOP_WORDS = {"and", "the"}


def failed(checks):
    return {check.name for check in checks if check.advice}


def mask_faults(keep, examples=DEV):
    masks = [np.array([keep(e, i, word) for i, word in enumerate(e.tokens)]) for e in examples]
    return failed(
        [
            mask_checks.check_collapse(masks),
            mask_checks.check_position(examples, masks),
            *mask_checks.check_filler(examples, masks, STOP_WORDS),
            *mask_checks.check_mask_alone([1.0 * mask for mask in masks], LABELS, LABELS),
            *mask_checks.check_one_token(examples, masks, LABELS, TOY.labels),
        ]
    )


@pytest.mark.parametrize(
    ("keep", "faults"),
    [
        (lambda e, i, word: e.rationale[i], set()),
        (lambda e, i, word: i < 4, {"position"}),
        (lambda e, i, word: e.size - 6 < i < e.size - 1, {"position"}),
        (lambda e, i, word: (word in ",." and i < e.size - 1) or e.rationale[i], {"punctuation"}),
        (lambda e, i, word: word in ("and", "the") or e.rationale[i], {"stop_words"}),
        (lambda e, i, word: e.rationale[i] and len(e.text) % 2 == 0, {"collapse"}),
        (lambda e, i, word: i % 6 == 2 * e.label + 1, {"mask_alone"}),
    ],
)
def test_a_fault_of_the_masks_is_found_and_no_other(keep, faults):
    assert mask_faults(keep) == faults


def test_a_planted_token_is_found_only_if_it_is_highlighted():
    planted = [
        from_tokens(
            [*e.tokens[:9], "zork" if e.label else "fine", *e.tokens[10:]], e.label
        )._replace(evidence=e.evidence)
        for e in DEV
    ]
    assert mask_faults(lambda e, i, word: e.rationale[i] and i != 9, planted) == set()
    assert "one_token" in mask_faults(lambda e, i, word: e.rationale[i] or i == 9, planted)


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, set()),
        ({"majority": 0.83}, {"majority"}),
        ({"full_text": 0.93}, {"full_text"}),
        ({"bag_of_words": 0.93}, {"bag_of_words"}),
        ({"random_mask": 0.85}, {"random_mask"}),
        ({"reader": 0.6}, {"reader"}),
    ],
)
def test_a_reference_model_that_does_too_well_is_found(change, faults):
    accuracies = {"model": 0.85, "majority": 0.5, "full_text": 0.87, "bag_of_words": 0.8}
    accuracies |= {"random_mask": 0.7, "reader": 0.8, "reader_random": 0.65} | change
    rng = np.random.RandomState(0)
    errors = {name: 1.0 * (rng.permutation(1000) >= 1000 * x) for name, x in accuracies.items()}
    checks = list(accuracy_checks(errors, Classes()))
    assert failed(checks) == faults
    assert not any("`" in check.advice for check in checks)
    assert audit_of(checks, {}, 1000)["passed"] == (not faults)


@pytest.mark.parametrize(
    ("overlap", "at_random", "faults"),
    [
        (0.2, 0.85, {"random_mask", "reader"}),
        (0.55, 0.85, set()),
        (0.55, 0.95, {"random_mask", "reader"}),
        (1.0, 0.95, set()),
    ],
)
def test_highlights_need_no_lead_over_masks_that_share_most_words(overlap, at_random, faults):
    accuracies = {"model": 0.85, "reader": 0.85, "majority": 0.5}
    accuracies |= dict.fromkeys(("random_mask", "reader_random"), at_random)
    errors = {name: 1.0 * (np.arange(1000) >= 1000 * x) for name, x in accuracies.items()}
    checks = list(accuracy_checks(errors, Classes(), overlap))
    assert failed(checks) == faults
    assert ("every word is highlighted" in checks[1].finding) == (overlap == 1)


def test_the_overlap_by_chance_is_that_of_moved_masks():
    gates = [1.0 * np.array(example.rationale) for example in TOY.splits["train"]]
    own = [Prediction(np.zeros(2), z, z) for z in gates]
    moved = np.concatenate([p.mask for p in accuracy.rotate_masks(own)])
    expected = moved[np.concatenate(gates) > 0].mean()
    assert accuracy.overlap_by_chance(own) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("dropped", [0, 3])
def test_keeping_all_but_a_greeting_is_no_fault(dropped):
    assert mask_faults(lambda e, i, word: i >= dropped) == set()


def test_a_word_that_every_class_has_is_no_telling_token():
    masks = [np.isin(e.tokens, ["and"] if e.label else ["stale"]) for e in DEV]
    assert np.mean([mask.any() for mask, y in zip(masks, LABELS, strict=True) if y]) > 0.7
    assert failed(mask_checks.check_one_token(DEV, masks, LABELS, TOY.labels)) == set()


def test_highlights_must_beat_random_ones_on_marked_words():
    from sklearn.metrics import f1_score

    rng, marked = np.random.RandomState(0), [np.array(example.rationale) for example in DEV]
    noisy = [mask ^ (rng.rand(len(mask)) < 0.3) for mask in marked]
    [found] = masks.check_agreement(DEV, noisy, "dev")
    assert f"F1 of {f1_score(np.concatenate(marked), np.concatenate(noisy)):.1%}" in found.finding
    assert not found.advice
    assert failed(masks.check_agreement(DEV, list(map(rng.permutation, marked)), "dev")) == {
        "agreement"
    }
    assert failed(masks.check_agreement(DEV, list(map(np.ones_like, marked)), "dev")) == set()
    assert not list(masks.check_agreement(DEV[:5], noisy[:5], "dev"))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"method": "rnp"}, "Try more `epochs`, `mitigation='pretrain'` or `method='a2r'`."),
        ({"method": "fr"}, "Try more `epochs` or `method='a2r'`."),
        ({"method": "rnp", "mitigation": "pretrain"}, "Try more `epochs` or `method='a2r'`."),
        ({"method": "fr", "task": "mine.csv", "kind": "texts"}, "Try more `epochs`."),
    ],
)
def test_advice_names_only_what_the_run_can_change(options, advice):
    config = from_flat({"task": "toy", "embeddings": "random"} | options)
    remedies = ["more `epochs`", "a larger `k`", "`mitigation='pretrain'`", "`method='a2r'`"]
    assert add_remedies(Check("name", "So.", "Bad.", remedies), config).advice == f"Bad. {advice}"


def test_under_balance_models_are_compared_by_macro_f1_and_a_guesser_is_found():
    from sklearn.metrics import f1_score

    assert audited_target(Classes(balanced=True)).metric == "balanced_accuracy"
    target, rng = audited_target(Classes(uneven=True)), np.random.RandomState(0)
    labels, guesses, shuffled = rng.choice(3, (3, 2000), p=[0.6, 0.25, 0.15])
    answers = {"model": guesses, "majority": 0, "shuffled": shuffled}
    errors = {name: target.errors(labels, each) for name, each in answers.items()}
    expected = f1_score(labels, guesses, average="macro")
    assert target.score(errors["model"]) == pytest.approx(expected)
    assert failed(accuracy_checks(errors, target)) == {"majority"}


def test_the_targets_errors_agree_with_scikit_learn():
    from sklearn.metrics import balanced_accuracy_score, mean_squared_error

    rng = np.random.RandomState(0)
    labels, answers = rng.choice(3, 200, p=[0.8, 0.15, 0.05]), rng.choice(3, 200)
    target = Classes(balanced=True)
    assert target.score(target.errors(labels, answers)) == pytest.approx(
        balanced_accuracy_score(labels, answers)
    )
    ratings, guesses = rng.rand(2, 50, 1)
    target = Ratings(scale=Scale(1, 5))
    assert target.score(target.errors(ratings, guesses)) == pytest.approx(
        mean_squared_error(4 * ratings, 4 * guesses)
    )


def test_stop_words_are_those_that_say_nothing_in_any_language():
    rows = [(["der", "Film", "ist", ("schlecht", "gut")[i % 2]], i % 2) for i in range(40)]
    examples = [from_tokens(*row) for row in rows]
    assert mask_checks.stop_words(examples, np.arange(40) % 2) == {"der", "film", "ist"}


@pytest.mark.parametrize(("named", "faults"), [(3, set()), (20, {"one_token"})])
def test_the_topic_of_a_small_class_is_a_fair_clue_unless_most_classes_have_one(named, faults):
    classes = np.arange(400) % 20
    examples = [from_tokens(["a", f"w{c if c < named else 99}", "b"], c) for c in classes]
    masks, names = [np.array([False, True, False])] * 400, list(map(str, range(20)))
    assert failed(mask_checks.check_one_token(examples, masks, classes, names)) == faults


def bag_of_words(train, target):
    return lambda texts: LinearBaselines(train, target).bag_of_words(texts, np.zeros(len(texts)))


def test_the_rival_reads_a_word_by_its_letters_and_the_reader_needs_the_right_words():
    baselines = LinearBaselines(
        [from_tokens([f"n{i}", ("refunded", "delivered")[i % 2]], i % 2) for i in range(60)],
        Classes(),
    )
    assert baselines.bag_of_words([["delivery"], ["refunds"]], np.zeros(2)).tolist() == [1, 0]
    read = LinearBaselines(TOY.splits["train"], Classes()).reader(0.2)
    marked, rest = (
        [
            [word for word, mark in zip(e.tokens, e.rationale, strict=True) if mark == kept]
            for e in DEV
        ]
        for kept in (True, False)
    )
    assert (
        np.mean(read(marked, LABELS) == LABELS) > 0.95 > 0.7 > np.mean(read(rest, LABELS) == LABELS)
    )


def test_the_bag_of_words_learns_classes_and_ratings():
    texts = [example.tokens for example in DEV]
    assert np.mean(bag_of_words(TOY.splits["train"], Classes())(texts) == LABELS) > 0.95
    words = [from_tokens(["a", f"w{i % 60}"], i % 60) for i in range(120)]
    assert bag_of_words(words, Classes())([["w7"], ["w59"]]).tolist() == [7, 59]
    train = [example._replace(label=(1.0 * example.label,)) for example in TOY.splits["train"]]
    ratings, target = 1.0 * LABELS[:, None], Ratings()
    constant = constant_answer(train, ratings, target)
    assert target.errors(ratings, constant).mean() == pytest.approx(0.25, abs=0.01)
    assert target.errors(ratings, bag_of_words(train, target)(texts)).mean() < 0.05


@pytest.mark.parametrize("classes", [40, 770])
def test_the_rival_finds_the_one_rare_word_that_decides(classes, monkeypatch):
    monkeypatch.setattr(accuracy, "_MOST_WEIGHTS", 200 * classes)
    rng = random.Random(0)
    names, others = (
        ["".join(rng.choices("abcdefgh", k=7)) for _ in range(n)] for n in (classes, 99)
    )
    rows = [
        ([*rng.choices(others, k=6), names[n % classes]], n % classes) for n in range(9 * classes)
    ]
    rival = bag_of_words([from_tokens(*row) for row in rows[classes:]], Classes())
    assert np.mean(rival([words for words, _ in rows[:classes]]) == np.arange(classes)) >= 0.99


def audited(**options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = jaxrat.train(**{"task": "toy", "quiet": True, "faithfulness_examples": 0} | options)
    faults = [check["name"] for check in model.audit["checks"] if not check["passed"]]
    assert sum(warning.category is jaxrat.JaxratWarning for warning in caught) == len(faults)
    return model, set(faults)


def test_a_healthy_run_passes_and_keeps_its_verdict(optimised, capsys):
    model, faults = audited(method="a2r")
    assert (faults, model.audit["passed"]) == (set(), True)
    assert model.audit["scores"]["accuracy_model"] == pytest.approx(
        model.metrics["dev"]["accuracy"]
    )
    assert model.audit["scores"]["accuracy_full_text"] > 0.95
    names = {check["name"] for check in model.audit["checks"]}
    assert names >= {"hidden_flips", "added_words", "agreement"}
    assert model.audit["scores"]["splices"] > 100
    assert jaxrat.load(model.workdir).audit == model.audit
    again = jaxrat.train(task="toy", method="a2r", faithfulness_examples=0)
    assert again.audit == model.audit
    assert f"Verdict: {model.audit['verdict']}" in capsys.readouterr().out
    page = (model.workdir / "report.html").read_text()
    assert page.index(model.audit["verdict"]) < page.index("<h2>Metrics")


def test_a_small_dev_is_joined_by_test():
    model, _ = audited(method="a2r", max_examples=60, epochs=1)
    assert model.audit["verdict"].endswith(
        "The dev split has only 60 texts, so most checks also use 60 test texts."
    )
    both = np.mean([scores["accuracy"] for scores in model.metrics.values()])
    assert model.audit["scores"]["accuracy_model"] == pytest.approx(both)


def test_a_planted_sign_is_caught(optimised, monkeypatch):
    monkeypatch.setattr(
        "jaxrat.evaluation.audit.auditor._errors", lambda *_: {}
    )  # The masks alone must show it.
    assert audited(method="a2r", bias=1.0)[1] >= {"position", "one_token"}


@pytest.mark.slow
def test_shuffled_labels_are_caught(optimised):
    rng = random.Random(0)
    rows = [(example.text, rng.choice("ab")) for example in TOY.splits["train"]]
    small = {"embeddings": "random", "embedding_size": 8, "hidden_size": 8, "encoder": "conv"}
    model, faults = audited(task=rows, method="a2r", epochs=3, **small)
    assert faults >= {"majority", "random_mask"}
    assert "guessing" in model.audit["verdict"]


def test_it_can_be_switched_off(tiny_run):
    assert TINY["audit"] is False
    assert jaxrat.load(tiny_run).audit is None


def test_a_rival_sets_its_thresholds_on_the_first_texts_alone():
    rows = [(["a", "x"], (1, 0)), (["b", "x"], (0, 1)), (["c", "x"], (0, 0))] * 10
    baselines = LinearBaselines([from_tokens(*row) for row in rows], SeveralLabels(("one", "two")))
    texts, labels = [["a", "x"], ["b", "x"]] * 20, np.array([[1, 0], [0, 1]] * 20)
    alone = baselines.bag_of_words(texts, labels)
    joined = baselines.bag_of_words(texts + [["c", "x"]] * 50, labels)
    assert joined.tolist() == alone.tolist() + [[0, 0]] * 50
