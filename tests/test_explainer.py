"""Explainers of any function, their comparison, and L2X on a Hugging Face model."""

import csv
import itertools
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same_results, imported, refused, run_command
from scipy.special import expit
from test_classifier import saved_classifier

import jaxrat
from jaxrat.data.text.tokenizer import cut, tokenize
from jaxrat.report import terminal
from jaxrat.report.explanation import Case

WEIGHTS = {"superb": 2.0, "fine": 0.7, "dull": -1.5, "mess": -2.5, "zzz": -4.0}
FILLERS = ["the", "plot", "is", "a", "film", "and", "so", "very", "cast"]


def words_in(text):
    return [text[start:end] for start, end in tokenize(text)]


def odds_of(words, twist=0.0):
    both = "superb" in words and "fine" in words and "the" in words
    return 0.1 + sum(WEIGHTS.get(word, 0) for word in words) + twist * both


def additive(texts, twist=0.0):
    odds = np.array([odds_of(words_in(text), twist) for text in texts])
    return np.stack([expit(-odds), expit(odds)], -1)


def random_texts(count, rng):
    known = list(WEIGHTS)
    each = (rng.sample(FILLERS, 6) + rng.sample(known, rng.randint(1, 3)) for _ in range(count))
    return [" ".join(rng.sample(words, len(words))) for words in each]


def test_cutting_leaves_exactly_the_kept_words_and_no_gap():
    rng = random.Random(0)
    for text in ["It isn't good,bad or (so-so) \U0001f600!", "one  two\nthree", "味道好 ok"]:
        offsets = tokenize(text)
        assert cut(text, offsets, [True] * len(offsets)) == text
        for _ in range(50):
            kept = [rng.random() < 0.6 for _ in offsets]
            found = cut(text, offsets, kept)
            assert words_in(found) == list(itertools.compress(words_in(text), kept))
            assert found == found.strip()
            assert "  " not in found.replace("  two", "")


@pytest.mark.parametrize("method", ["leave_one_out", "lime", "shapley"])
@pytest.mark.parametrize("text", ["superb, but a dull mess.", "so " * 20 + "fine mess, dull."])
def test_each_method_finds_the_signed_weights_of_an_additive_model(method, text):
    explainer = jaxrat.explainer(additive, method, labels=["bad", "good"])
    [own], [other] = explainer.explain([text]), explainer.explain([text], "good")
    assert (own.label, own.target, other.label, other.target) == ("bad", "bad", "bad", "good")
    assert list(own.probabilities.values()) == additive([text])[0].tolist()
    expected = [WEIGHTS.get(word, 0) for word in own.tokens]
    np.testing.assert_allclose(other.scores, expected, atol=0.08 if method == "lime" else 1e-9)
    np.testing.assert_allclose(own.scores, -np.array(other.scores), atol=1e-9)


def test_shapley_values_are_the_mean_over_all_orders_and_a_sample_comes_near():
    words = ["the", "superb", "dull", "fine", "plot"]
    expected = np.zeros(5)
    for order in itertools.permutations(range(5)):
        values = [odds_of([words[i] for i in order[:size]], 3) for size in range(6)]
        expected[list(order)] += np.diff(values) / math.factorial(5)
    explainer = jaxrat.explainer(lambda texts: additive(texts, 3))
    short, long = explainer.explain([" ".join(words), " ".join(words + ["so"] * 7)], 1)
    np.testing.assert_allclose(short.scores, expected, atol=1e-9)
    np.testing.assert_allclose(long.scores, [*expected, *[0] * 7], atol=0.35)
    assert sum(long.scores) == pytest.approx(expected.sum())


def test_search_finds_the_fewest_words_that_enumeration_does():
    for e in jaxrat.explainer(additive, "search").explain(random_texts(30, random.Random(0))):
        subsets = np.array(list(itertools.product([False, True], repeat=len(e.tokens))))

        def holds(kept, e=e):
            return (odds_of(list(itertools.compress(e.tokens, kept))) > 0) == (e.label == "1")

        flips = [mask.sum() for mask in subsets if not holds(~mask)]
        assert sum(e.flip) == min(flips, default=0)
        assert holds(~np.array(e.flip)) == (not flips)
        assert holds(e.keep)
        assert sum(e.keep) == min(mask.sum() for mask in subsets[1:] if holds(mask))
        assert all(np.compress(e.flip, e.scores) > 0)


def test_search_lets_the_model_overrule_a_proposal():
    def either(
        texts,
    ):  # Leaving out one word shows nothing of the two that stand in for each other.
        odds = [3 * ("a" in w or "b" in w) + 0.5 * ("c" in w) - 1 for w in map(str.split, texts)]
        return np.stack([expit(-np.array(odds)), expit(odds)], -1)

    [e] = jaxrat.explainer(either, "search").explain(["c a b"])
    assert (e.flip, e.keep) == ([False, True, True], [False, True, False])


def test_search_on_a_transformer_gives_sets_that_the_model_confirms(tmp_path):
    model, rng = saved_classifier(tmp_path / "bert"), random.Random(0)
    texts = [" ".join(rng.choices(["a", "film", "the", "films", "."], k=6)) for _ in range(12)]
    explainer = jaxrat.explainer(model, "search")
    found = explainer.explain(texts)
    assert any(any(e.flip) for e in found)
    for e in found:
        copies = cut(e.text, e.offsets, ~np.array(e.flip)), cut(e.text, e.offsets, e.keep)
        without, alone = explainer.explain(copies)
        assert (without.label != e.label, alone.label) == (any(e.flip), e.label)


def test_estimators_bring_their_classes_and_kind():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def fitted(estimator, labels):
        return make_pipeline(CountVectorizer(), estimator).fit(
            ["dull mess", "fine", "mess"], labels
        )

    for model in (
        pipeline := fitted(LogisticRegression(), ["no", "ok", "no"]),
        pipeline.predict_proba,
    ):
        [e] = jaxrat.explainer(model).explain(["dull fine mess"], "ok")
        np.testing.assert_allclose(e.scores, pipeline[1].coef_[0])
    [e] = jaxrat.explainer(rater := fitted(LinearRegression(), [1, 5, 2])).explain(["dull fine"])
    np.testing.assert_allclose(
        [e.label, *e.scores], [*rater.predict([e.text]), *rater[1].coef_[:2]]
    )
    tagger = fitted(OneVsRestClassifier(LogisticRegression(C=99)), [[1, 1], [0, 0], [0, 1]])
    [e] = jaxrat.explainer(tagger).explain(["dull mess"])
    assert e.masks == {"0": [True, False], "1": [False, True]}
    margins = fitted(LinearSVC(), ["no", "ok", "no"])
    [e] = jaxrat.explainer(margins.decision_function, label_type="number").explain(["dull fine"])
    assert (e.target, e.scores) == ("ok", pytest.approx(margins[1].coef_[0][:2]))
    with refused("--labels would swap the labels.*no, ok"):
        jaxrat.explainer(pipeline, labels=["OK", "no"])
    with refused("no predict_proba.*decision_function"):
        jaxrat.explainer(fitted(LinearSVC(), [0, 1, 0]))


def test_a_number_is_no_place_among_labels_that_look_like_numbers():
    assert jaxrat.explainer(additive, labels=[1.0, 2.0]).explain(["a"], 1)[0].target == "1.0"
    with refused("labels of The model are: 1 star, 2 stars"):
        jaxrat.explainer(additive, labels=["1 star", "2 stars"]).explain(["a"], 1)


def test_lines_with_a_tab_are_pairs_and_a_rationale_has_no_word_against(tmp_path):
    model = saved_classifier(tmp_path / "bert")
    Path("pairs.txt").write_text("the film is a film .\ta film is the film\n" * 3)
    run_command("explain", f"--model={model}", "--input=pairs.txt", "--output=out.jsonl")
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["boundary"] == 6
    given = "--model=test_explainer:additive", "--text=dull", "--target_label=1"
    run_command("explain", *given, "--output=out.csv")
    [row] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (row["rationale"], row["against"]) == ("", "dull")
    with refused("no run there. Load your model in a Python file"):
        jaxrat.explainer("out.csv")


def test_a_run_is_a_model_too(tiny_run):
    text = "The soup was tasty."
    [e] = jaxrat.explainer(tiny_run, "leave_one_out").explain([text])
    whole, without = jaxrat.load(tiny_run).explain([text, "The soup was."])
    assert (e.label, e.probabilities) == (whole.label, pytest.approx(whole.probabilities))
    odds = [math.log((p := x.probabilities[e.label]) / (1 - p)) for x in (whole, without)]
    assert e.scores[3] == pytest.approx(odds[0] - odds[1], abs=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "texts", "message"),
    [
        (additive, {"method": "gate_path"}, [], "needs the gradients.*search, leave_one_out"),
        (additive, {"method": "lrp"}, [], "must be one of: gate_path"),
        (additive, {"selection": 20}, [], "--selection is 20"),
        (additive, {"method": "search", "label_type": "number"}, [], "needs a model with classes"),
        (additive, {"labels": ["a", "b", "c"]}, ["a"], r"shape \(1, 2\) where \(1, 3\)"),
        (additive, {}, "a text", r"pass \[text\]"),
        (additive, {}, ["a", None], "Text 2 is a NoneType"),
        (lambda texts: [[2.0, -1.0]], {}, ["a"], "not the probabilities.*--label_type=number"),
        (lambda texts: [0.3], {}, ["a"], "not the probabilities.*--label_type=multi"),
        (lambda texts: [{"label": "x"}], {}, ["a"], "not a table of numbers"),
        (lambda texts: [[np.nan, 1]], {}, ["a"], "NaN"),
        (lambda texts: 1 / 0, {}, ["a"], "ZeroDivisionError"),
        (3, {}, [], "--model is a int"),
    ],
)
def test_what_cannot_work_is_refused(model, options, texts, message):
    with refused(message):
        jaxrat.explainer(model, **options).explain(texts)


def test_a_function_reads_all_of_a_text_too_long_to_score(monkeypatch):
    monkeypatch.setattr("jaxrat.blackbox.units.MOST_UNITS", 3)
    with pytest.warns(jaxrat.JaxratWarning, match="jaxrat scores only 3"):
        [e] = jaxrat.explainer(lambda t: additive(t, 3)).explain(["the so fine superb"])
    assert e.truncated
    np.testing.assert_allclose(e.scores, [1.5, 0, 2.2], atol=1e-9)


def test_every_output_shows_both_signs_and_keeps_text_as_text(capsys):
    Path("texts.txt").write_text("=<b>dull</b> mess but superb\n")
    given = "--model=test_explainer:additive", "--input=texts.txt", "--labels=<i>,good"
    for name in ("out.html", "out.csv", "out.jsonl"):
        run_command("explain", *given, "--method=search", f"--output={name}")
    page = Path("out.html").read_text("utf-8")
    assert 'class="for" style="--strength: 1.00" title="+2.50">mess<' in page
    assert 'class="against" style="--strength: 0.80" title="-2.00">superb<' in page
    assert "Flips without:</i> mess" in page
    assert "<b>dull" not in page
    assert "<b><i>" not in page
    [row] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (row["text"][:2], row["against"], row["flips without"]) == ("'=", "superb", "mess")
    e = jaxrat.SignedExplanation(**json.loads(Path("out.jsonl").read_text()))
    terminal.print_case(terminal.make_console(), Case(e))
    assert "[+mess] but [-superb]\n    flips without: mess\n" in capsys.readouterr().out
    with refused("would overwrite"):
        run_command("explain", given[0], "--input=out.csv", "--output=out.csv")
    with refused("--method only acts with --model"):
        run_command("explain", "--workdir=run", "--text=a", "--method=lime")


def test_evaluate_measures_each_method_and_finds_the_planted_cue(capsys):
    texts = random_texts(60, random.Random(1))
    marks = [[int(word in WEIGHTS) for word in text.split()] for text in texts]
    with Path("texts.csv").open("w", newline="") as file:
        rows = [("text", "rationale"), *zip(texts, marks, strict=True), ("", ""), (" ", "[]")]
        csv.writer(file).writerows(rows)
    given = (
        "--model=test_explainer:additive",
        "--input=texts.csv",
        "--methods=leave_one_out,search",
    )
    run_command("evaluate", *given)
    found = json.loads((printed := capsys.readouterr()).out)

    def expected(text, marked):
        words, sign = text.split(), 1 if odds_of(text.split()) > 0 else -1
        scores = [sign * WEIGHTS.get(word, 0) for word in words]
        ranked = sorted(words, key=lambda word: -scores[words.index(word)])
        sizes = [math.ceil(share * len(words)) for share in (0.01, 0.05, 0.1, 0.2, 0.5)]
        parts = [ranked[k:] for k in sizes], [ranked[:k] for k in sizes]
        left = expit([[sign * odds_of(each) for each in part] for part in parts])
        falls = expit(sign * odds_of(words)) - left
        hits = sum(word in WEIGHTS for word in ranked[: sizes[3]])
        return *falls.mean(-1), 2 * hits / (sizes[3] + sum(marked)), *falls[:, 3]

    own = found["methods"]["leave_one_out"]
    means = np.mean(list(map(expected, texts, marks)), 0)
    np.testing.assert_allclose(
        [own[f"{k}_aopc"] for k in ("comprehensiveness", "sufficiency")], means[:2]
    )
    np.testing.assert_allclose([own["comprehensiveness"], own["sufficiency"]], means[3:])
    assert own["token_f1"] == pytest.approx(means[2], abs=0.03)  # Rounding breaks the ties at 0.
    assert found["methods"]["random"]["comprehensiveness_high"] < own["comprehensiveness_low"]
    assert own["lds"] > 0.99 > 0.3 > abs(found["methods"]["random"]["lds"])
    assert found["verdict"].startswith("It is a tie: these texts cannot tell leave_one_out and")
    assert "\n  0: zzz, mess, dull" in printed.err
    carrying = sum("zzz" in text for text in texts)
    assert found["drivers"]["0"][0] == {"word": "zzz", "texts": carrying, "score": pytest.approx(4)}
    [page] = Path("runs").glob("*.html")
    assert "<u>" in page.read_text("utf-8")

    run_command("evaluate", *given[:2], "--methods=random", "--max_examples=20")
    printed = capsys.readouterr()
    sampled = json.loads(printed.out)
    assert "every text by leave_one_out" in printed.err  # Shapley values would take hours.
    assert (sampled["texts"], sampled["sampled"], sampled["drivers"]) == (60, 20, found["drivers"])
    assert "believe none" in sampled["verdict"]


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
@pytest.mark.slow
def test_l2x_learns_from_a_hugging_face_model_with_no_labels_and_is_exported(
    tmp_path, capsys, monkeypatch
):
    model, rng = saved_classifier(Path("bert")), random.Random(0)
    texts = [" ".join(rng.choices(["a", "film", "the", "films", "."], k=6)) for _ in range(60)]
    Path("texts.txt").write_text("\n".join(texts))
    small = {"epochs": 1, "hidden_size": 4, "embedding_size": 4, "k": 2, "audit": False}
    jaxrat.train(
        method="l2x", black_box=model, task="texts.txt", workdir="run", quiet=True, **small
    )
    run, theirs = jaxrat.load("run"), jaxrat.explainer(model).explain(texts)
    assert run.labels == ("Bad", "so-so", "good")
    assert sum(map(len, run._run.corpus(None).splits.values())) == 60
    assert run.metrics["test"]["accuracy"] == 1
    found = run.explain(texts)
    for ours, other in zip(found, theirs, strict=True):
        assert (ours.probabilities, sum(ours.mask)) == (pytest.approx(other.probabilities, 1e-4), 2)

    run._run.export(Path("exported"))
    assert str(tmp_path) not in Path("exported/model.json").read_text()
    package, answers = imported(Path("exported")), [[*e.probabilities.values()] for e in theirs]
    assert_same_results(package.explain(texts, answers), found)
    assert_same_results(
        [*map(vars, jaxrat.load("exported", black_box=model).explain(texts))], found
    )
    with pytest.raises(ValueError, match="in this order: Bad, so-so, good"):
        package.explain(texts)
    with refused("needs its black box's answers"):
        jaxrat.load("exported")

    run_command("evaluate", f"--model={model}", "--input=texts.txt", "--methods=run,exported")
    rows = json.loads(capsys.readouterr().out)["methods"]
    assert rows["run"]["sufficiency"] == pytest.approx(rows["exported"]["sufficiency"])
    assert rows["run"]["sufficiency"] != rows["random"]["sufficiency"]
    with refused("--black_box"):
        jaxrat.train(black_box=model, task="texts.txt")

    # From another folder, the name that the run was given means another model.
    run_folder, export = Path("run").resolve(), Path("exported").resolve()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    other = saved_classifier(Path("bert"), id2label={"0": "ham", "1": "spam", "2": "eggs"})
    assert jaxrat.load(run_folder).explain(texts) == found
    for folder in (run_folder, export):
        with refused("black box has the classes ham,spam,eggs"):
            jaxrat.load(folder, black_box=other)
