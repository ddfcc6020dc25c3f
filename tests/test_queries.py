"""Units, the budget of queries, the words that an answer needs, and the verdict."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from conftest import refused, run_command
from scipy.special import expit
from test_classifier import saved_classifier
from test_explainer import FILLERS, WEIGHTS, additive

import jaxrat
from jaxrat.report import terminal
from jaxrat.report.explanation import Case
from jaxrat.report.method_comparison import MethodComparison

REVIEW = "The cast is superb. A fine plot!\n\nSo dull, and a mess."


def counting(function):
    def counted(texts):
        counted.asked += len(texts)
        return function(texts)

    counted.asked = 0
    return counted


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("sentence", {"The cast is superb.": 2, "A fine plot!": 0.7, "So dull, and a mess.": -4}),
        ("passage", {"The cast is superb. A fine plot!": 2.7, "So dull, and a mess.": -4}),
    ],
)
def test_a_larger_unit_gets_the_sum_of_its_words(unit, expected):
    model = counting(additive)
    [e] = jaxrat.explainer(model, unit=unit, selection=1).explain([REVIEW], 1)
    assert dict(zip(e.tokens, e.scores, strict=True)) == pytest.approx(expected)
    assert {span.text: span.score for span in e.spans} == pytest.approx(expected)
    assert model.asked <= 12


def test_a_transformers_sentences_share_their_gates(tmp_path):
    model = saved_classifier(tmp_path / "bert")
    [e] = jaxrat.explainer(model, unit="sentence").explain([("a film . the films .", "the a")])
    assert (e.tokens, e.boundary) == (["a film .", "the films .", "the a"], 2)
    assert max(e.scores) > 0


@pytest.mark.filterwarnings("ignore:`max_queries")
@pytest.mark.parametrize("method", ["shapley", "lime", "leave_one_out", "search"])
def test_no_text_costs_more_than_max_queries(method):
    rng = random.Random(0)
    for size, most in [(1, 25), (4, 25), (9, 600), (30, 30), (30, 100), (150, 200), (150, 999)]:
        words, model = rng.choices([*FILLERS, *WEIGHTS], k=size), counting(additive)
        [e] = jaxrat.explainer(model, method, max_queries=most).explain([" ".join(words)], 1)
        assert model.asked <= most
        assert " ".join(e.tokens).split() == words
        if method in ("shapley", "leave_one_out") and size < 150:  # Longer ones saturate.
            sums = [sum(WEIGHTS.get(word, 0) for word in token.split()) for token in e.tokens]
            np.testing.assert_allclose(e.scores, sums, atol=1e-6)


def test_too_few_queries_join_words_with_a_warning_or_are_refused(capsys):
    with pytest.warns(jaxrat.JaxratWarning, match="too few for the 6 words.*joined into 3"):
        [e] = jaxrat.explainer(additive, "leave_one_out", max_queries=4).explain(["a b c d e f"])
    assert e.tokens == ["a b", "c d", "e f"]
    with refused("--max_queries is 3, but shapley needs 6"):
        jaxrat.explainer(additive, max_queries=3)
    with refused("--unit is 'line'"):
        jaxrat.explainer(additive, unit="line")
    Path("texts.csv").write_text("text,rationale\n" + 'the plot is so very dull,"[0,0,0,0,0,1]"\n')
    given = "--model=test_explainer:additive", "--input=texts.csv", "--max_queries=12"
    with pytest.warns(jaxrat.JaxratWarning, match="too few"):
        run_command("evaluate", *given)
    found = json.loads(capsys.readouterr().out)["methods"]
    assert found["leave_one_out"]["auprc"] == 1 and found["shapley"]["auprc"] == 0.75


@pytest.mark.parametrize("method", ["shapley", "lime", "leave_one_out"])
def test_several_labels_share_their_queries(method):
    def tagger(texts):
        return expit([[0.5 + (word in text.split()) for word in FILLERS] for text in texts])

    one, every = counting(tagger), counting(tagger)
    jaxrat.explainer(one, method, label_type="multi").explain([" ".join(FILLERS)], 0)
    [e] = jaxrat.explainer(every, method, label_type="multi").explain([" ".join(FILLERS)])
    assert len(e.masks) == len(FILLERS) and every.asked <= one.asked + len(FILLERS)
    assert all(mask[int(label)] for label, mask in e.masks.items())


def test_a_needed_word_keeps_its_shapley_value_and_is_not_drawn_against(capsys):
    def negation(texts):
        odds = {"": 0, "not": -1, "bad": -6, "not bad": 2}
        return [[expit(-odds[text]), expit(odds[text])] for text in texts]

    [e] = jaxrat.explainer(negation).explain(["not bad"])
    assert (e.scores, e.needed) == (pytest.approx([3.5, -1.5]), [1])
    assert 'class="against"' not in e._repr_html_()
    terminal.print_case(terminal.make_console(), Case(e))
    assert "[+not] bad\n    also needs: bad" in capsys.readouterr().out


def test_both_limes_give_a_lone_word_its_score_and_agree():
    texts = [f"parcel {n} was {('dull', 'superb')[n % 2]} today" for n in range(40)]
    options = {"k": 2, "sample": 4, "audit": False, "quiet": True}
    run = jaxrat.train(method="lime", task=(texts, [0, 1] * 20), black_box=additive, **options)
    lone, trained = run.explain(["superb", "a superb and fine film"])
    [direct] = jaxrat.explainer(additive, "lime").explain([trained.text])
    assert lone.scores == [1]
    np.testing.assert_allclose(trained.scores, np.divide(direct.scores, max(direct.scores)), 1e-5)


@pytest.mark.parametrize(
    ("ahead", "behind", "verdict"),
    [
        (["lds"], [], "Believe a: it beats b on LDS; random on comprehensiveness"),
        ([], [], "It is a tie: these texts cannot tell a and b apart. The quickest is b."),
        (["comprehensiveness_aopc"], ["lds"], "a leads on comprehensiveness; b leads on LDS"),
    ],
)
def test_one_measure_does_not_pick_the_winner(ahead, behind, verdict):
    leads = {("a", "b"): ahead, ("b", "a"): behind, ("random", "a"): [], ("random", "b"): []}
    leads |= {(name, "random"): ["comprehensiveness_aopc"] for name in "ab"}
    measures, seconds = {"a": {}, "b": {}, "random": {}}, {"a": 2, "b": 1}
    assert (
        verdict
        in MethodComparison("", None, 50, 50, 0, measures, seconds, leads, "", {}, {}).verdict
    )


@pytest.mark.parametrize(("text", "expected"), [("good", [4]), ("good film", [4, 0])])
def test_lime_finds_an_additive_model_in_one_or_two_words(text, expected):
    def count(texts):
        return [4.0 * each.count("good") - 1 for each in texts]

    [e] = jaxrat.explainer(count, "lime", label_type="number").explain([text])
    np.testing.assert_allclose(e.scores, expected, atol=0.05)
