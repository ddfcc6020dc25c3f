"""The sources of a language model's answer, in Python and through the commands."""

import csv
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import refused, run_command
from decoders import PASSAGES, QUESTION, saved_llama

import jaxrat
from jaxrat.blackbox.context import answer as answers
from jaxrat.blackbox.context import methods
from jaxrat.blackbox.predictor import Found, Question
from jaxrat.data.tables.contexts import ContextQuestion, read_questions, reading_options
from jaxrat.pretrained.decoders.language_model import pad_gates

ANSWER = "Ann signed it. It is red."
ASKED = {"context": PASSAGES, "question": QUESTION, "answer": ANSWER}
SENTENCES = [
    "The bridge is red.",
    "It opened in May.",
    "Ann signed it.",
    "Bob did not.",
    "They left.",
]

pytestmark = pytest.mark.filterwarnings("ignore:The answer to")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_llama(tmp_path_factory.mktemp("sources") / "lm")


@pytest.fixture(autouse=True)
def _short_answers(monkeypatch):
    monkeypatch.setattr(answers, "LONGEST_ANSWER", 5)


def explain(model, method=None, asked=ASKED, **options):
    [found] = jaxrat.explainer(model, method, **options).explain([asked])
    return found


def log_probability(model, context):
    return explain(
        model, "leave_one_out", ASKED | {"context": context}, unit="passage"
    ).log_probability


@pytest.mark.parametrize(
    ("unit", "first", "count"),
    [(None, SENTENCES[0], 5), ("word", "The", 21), ("passage", PASSAGES[0], 2)],
)
def test_every_unit_has_a_span_and_the_sentences_share_the_gain(model, unit, first, count):
    e = explain(model, unit=unit)
    assert (e.spans[0].text, len(e.spans), e.spans[-1].passage) == (first, count, 1)
    assert all(e.context[span.start : span.end] == span.text for span in e.spans)
    assert (
        e.prompt
        == f"<|start|>user\nContext: {e.context}\n\nQuestion: {QUESTION}<|end|><|start|>assistant\n"
    )
    assert [e.answer[c.start : c.end] for c in e.citations] == ["Ann signed it.", "It is red."]
    gain = e.log_probability - log_probability(model, "")
    assert sum(c.gain for c in e.citations) == pytest.approx(gain, abs=1e-4)


def test_leave_one_out_is_the_fall_when_a_sentence_is_cut(model):
    e = explain(model, "leave_one_out")
    without = log_probability(model, e.context.replace(" It opened in May.", ""))
    assert e.spans[1].score == pytest.approx(e.log_probability - without, abs=1e-4)


def test_shapley_values_add_up_to_the_gain_and_lime_agrees_with_them(model):
    exact, fitted = (explain(model, method) for method in ("shapley", "lime"))
    scores = [[span.score for span in e.spans] for e in (exact, fitted)]
    assert sum(scores[0]) == pytest.approx(sum(c.gain for c in exact.citations), abs=1e-4)
    assert np.corrcoef(*scores)[0, 1] > 0.8


def test_a_gates_slope_is_the_finite_difference_of_its_sentences_row(model):
    explainer = jaxrat.explainer(model)
    answer, question = explainer._ask(ContextQuestion(tuple(PASSAGES), QUESTION, ANSWER))
    gates, seen = np.full((2, 5), 0.5), []

    def record(function, values, weights):
        padded = pad_gates(values)
        seen.append(np.asarray(function(padded), float) @ weights(None))
        return values

    slopes = answer.gate_slopes(question.units, gates)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(answers, "gate_gradient", record)
        for place, step in itertools.product([(0, 2), (1, 0)], (0.01, -0.01)):
            moved = gates.copy()
            moved[place] += step
            answer.gate_slopes(question.units, moved)
    differences = -np.diff(np.reshape(seen, (2, 2))).ravel() / 0.02
    np.testing.assert_allclose([slopes[0, 2], slopes[1, 0]], differences, atol=5e-3)
    assert np.abs(differences).min() > 0.02


class Redundant:
    """An answer that needs unit 1 or unit 3, and gains a little from unit 0."""

    sentences, whole = [(0, 1)], np.zeros(1)
    without_context = answers.WithoutContext(np.array([21.0]), np.array([True]))

    def value(self, z):
        return 20 * (1 - (1 - z[1]) * (1 - 0.2 * z[3] ** 0.5) ** 9) + z[0] - 21

    def gate_slopes(self, units, gates):
        steps = 1e-6 * np.eye(5)
        return np.array([[(self.value(gates[0] + s) - self.value(gates[0])) / 1e-6 for s in steps]])

    def outputs(self, copies):
        return np.array([[self.value([s in copy for s in SENTENCES])] for (copy,) in copies])


@pytest.mark.parametrize("method", [methods.gate_path, methods.search])
def test_a_source_that_another_would_replace_is_found_too(method):
    units = answers.units_of(ContextQuestion(tuple(PASSAGES), QUESTION), "sentence")
    found = method(Redundant(), Question(units, np.zeros(1), np.ones(1, bool), 0))
    assert set(np.argsort(-found.total)[:3]) == {0, 1, 3}
    assert found.by_sentence.sum() >= 21 - 1e-6


def test_a_sentence_that_the_context_does_not_help_has_no_source(model, monkeypatch):
    gains = sorted(c.gain for c in explain(model).citations)
    monkeypatch.setattr(answers, "_LEAST_GAIN", sum(gains) / 2)
    weak, strong = sorted(explain(model).citations, key=lambda each: each.gain)
    assert (weak.sources, bool(strong.sources)) == ([], True)
    assert strong.scores == sorted(strong.scores, reverse=True)
    assert all(c.sources == [] for c in explain(model, asked=ASKED | {"context": ""}).citations)


def test_the_models_answer_is_explained_as_if_it_were_given(model):
    with pytest.warns(jaxrat.JaxratWarning, match="was stopped"):
        written = explain(model, asked={"context": PASSAGES, "question": QUESTION})
    given = explain(model, asked=ASKED | {"answer": written.answer})
    assert (written.truncated, given.truncated) == (True, False)
    np.testing.assert_allclose(*([s.score for s in e.spans] for e in (written, given)), atol=1e-3)


def test_a_model_without_a_template_gets_a_plain_prompt_or_the_users(tmp_path):
    plain = saved_llama(tmp_path / "plain", template=None)
    e = explain(plain, "leave_one_out")
    assert (e.prompt + e.answer).endswith(f"Question: {QUESTION}\n\nAnswer: {ANSWER}")
    asked = ASKED | {"question": "{context}?"}
    e = explain(plain, "leave_one_out", asked, prompt='{"q": {question}}\n{context}\n')
    assert (e.prompt, e.answer) == (f'{{"q": {{context}}?}}\n{e.context}\n', ANSWER)


def test_of_two_close_sources_the_one_that_is_missed_more_comes_first():
    class Misleading(Redundant):
        def gate_slopes(self, units, gates):
            return np.array([[0, 12.0, 0, 9.0, 0]])

        def value(self, z):
            return 9 * z[1] + 12 * z[3] - 21

    units = answers.units_of(ContextQuestion(tuple(PASSAGES), QUESTION), "sentence")
    found = methods.gate_path(Misleading(), Question(units, np.zeros(1), np.ones(1, bool), 0))
    np.testing.assert_allclose(found.total, [0, 9, 0, 12, 0])


def test_repeated_sources_are_cited_though_no_single_cut_matters():
    class Repeated(Redundant):
        def value(self, z):
            return -21 * (1 - z[1]) * (1 - z[3]) - 0.1 * (1 - z[0])

    answer = Repeated()
    units = answers.units_of(ContextQuestion(tuple(PASSAGES), QUESTION), "sentence")
    question = Question(units, np.zeros(1), np.ones(1, bool), 0)
    cuts = [Found(np.array([0.1, 0, 0, 0, 0]))]
    found = methods._by_copies(lambda *_: cuts, answer, question)
    assert (set(np.argsort(-found.by_sentence[0])[:2]), found.total.argmax()) == ({1, 3}, 0)


def test_an_answer_that_fills_the_model_is_explained(model, monkeypatch):
    monkeypatch.setattr(answers, "LONGEST_ANSWER", 256)
    for count in (170, 174):
        e = explain(model, "leave_one_out", {"context": "z" * count, "question": "?"})
        assert e.answer and e.log_probability < 0


def test_an_array_of_passages_a_pickle_and_a_lone_surrogate_change_nothing(model):
    again = pickle.loads(pickle.dumps(jaxrat.explainer(model)))
    assert again.explain([ASKED | {"context": np.array(PASSAGES)}]) == [explain(model)]
    frame = jaxrat.to_frame(again.explain([ASKED | {"answer": "Ann\ud800"}]))
    assert frame["answer"].tolist() == ["Ann?"]


def test_max_queries_joins_units(model):
    with pytest.warns(jaxrat.JaxratWarning, match="joined"):
        assert len(explain(model, "leave_one_out", max_queries=5).spans) == 3


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, [ASKED | {"context": "Ann " * 200}], r"have 4\d\d tokens, but hf:.* reads only 200"),
        ({}, ["Who signed it?"], "list of dicts"),
        ({}, ASKED, "list of dicts"),
        ({}, [{"text": "a", "question": "b"}], "no column named context"),
        ({}, [ASKED | {"question": " "}], "the question is empty"),
        ({}, [ASKED | {"context": [{"title": "a"}]}], "a passage is not a text"),
        ({}, [{"context": "a", "query": "b", "user_input": "c"}], "several columns"),
        ({"method": "integrated_gradients"}, [], "cannot find the sources"),
        ({"selection": 0.5}, [], "--selection has no effect"),
        ({"prompt": "{question}"}, [], "must have"),
    ],
)
def test_a_mistake_is_named(model, options, inputs, message):
    with refused(message):
        jaxrat.explainer(model, **options).explain(inputs)


def test_a_log_gives_the_same_questions_however_it_was_saved():
    rows = [ASKED | {"id": "007"}, {"context": ["[1] A note [2]"], "question": "Why?", "id": "8"}]
    names = {"context": "retrieved_contexts", "question": "user_input", "answer": "response"}
    frame = pd.DataFrame(rows)
    frame.to_csv("lists.csv", index=False, encoding="utf-16")
    frame.rename(columns=names).to_parquet("ragas.parquet")
    objects = frame.assign(context=[[{"page_content": p} for p in each] for each in frame.context])
    objects.to_json("objects.jsonl", orient="records", lines=True)
    frame.assign(context=[json.dumps(PASSAGES), "[1] A note [2]"]).to_excel("a.xlsx", index=False)
    expected = [(tuple(PASSAGES), QUESTION, ANSWER), (("[1] A note [2]",), "Why?", None)]
    for name in ("lists.csv", "ragas.parquet", "objects.jsonl", "a.xlsx"):
        found = list(read_questions(Path(name), reading_options(print)))
        assert [row.input for row in found] == expected, name
        assert found[0].others == {"id": "007"}


@pytest.mark.parametrize(
    "gold",
    [
        {"evidence": "Ann"},
        {"evidence": [[38, 41]]},
        {"answers": {"text": ["Ann"], "answer_start": [38]}},
        {"answers": [{"text": "Ann", "answer_start": 38}]},
    ],
)
def test_gold_evidence_is_read_in_each_form(gold):
    Path("gold.jsonl").write_text(json.dumps(ASKED | gold))
    [row] = read_questions(Path("gold.jsonl"), reading_options(print), gold=True)
    assert list(itertools.compress(row.annotated.offsets, row.annotated.rationale)) == [(38, 41)]


def test_the_command_explains_a_file_of_context(model, capsys):
    Path("report.txt").write_text("\r\n\r\n".join(PASSAGES), "utf-8-sig", newline="")
    flags = f"--model={model}", f"--question={QUESTION}", f"--answer={ANSWER}"
    run_command("explain", *flags, "--context=report.txt")
    found = json.loads(capsys.readouterr().out)
    assert [span["text"] for span in found["spans"]] == SENTENCES
    assert found["log_probability"] == pytest.approx(explain(model).log_probability)
    with refused("must name a text file"):
        run_command("explain", *flags, "--context=" + "Ann signed it. " * 30)
    with refused("Give it --context and --question"):
        run_command("explain", flags[0], "--text=Hello")


def test_every_output_keeps_the_users_text_as_text(model, monkeypatch):
    monkeypatch.setattr(answers, "_LEAST_GAIN", -np.inf)
    hostile = {"context": "=1+1 <i>x</i>.", "question": "@<u>y", "answer": "-<s>z\x1b", "id": "007"}
    Path("log.jsonl").write_text(json.dumps(hostile))
    for name in ("out.csv", "out.html"):
        run_command("explain", f"--model={model}", "--input=log.jsonl", f"--output={name}")
    [row] = csv.DictReader(Path("out.csv").open(encoding="utf-8-sig", newline=""))  # noqa: SIM115
    assert (row["context"], row["cited_answer"], row["id"]) == (
        "'=1+1 <i>x</i>.",
        "'-<s>z\\x1b [1]",
        "007",
    )
    page = Path("out.html").read_text("utf-8")
    assert not any(tag in page for tag in ("<i>x", "<u>y", "<s>z", "\x1b"))
    assert "&lt;s&gt;z" in page
    frame = jaxrat.to_frame(jaxrat.explainer(model).explain(pd.DataFrame([hostile], ["a"])))
    assert (list(frame), frame.loc["a", "id"]) == (list(row), "007")


def test_evaluate_gives_the_drops_that_cutting_gives(model, capsys):
    Path("log.jsonl").write_text(json.dumps(ASKED | {"evidence": "Ann"}))
    run_command("evaluate", f"--model={model}", "--input=log.jsonl", "--output=page.html")
    found = json.loads(capsys.readouterr().out)["methods"]
    assert list(found) == ["gate_path", "leave_one_out", "random"]
    scores = [span.score for span in explain(model, "leave_one_out").spans]
    assert found["leave_one_out"]["drop_1"] == pytest.approx(max(scores), abs=1e-4)
    assert found["leave_one_out"]["gold_first"] == (np.argmax(scores) == 2)
    assert {"drop_3", "lds", "auprc"} <= found["random"].keys()
    assert "The same answers under each method" in Path("page.html").read_text("utf-8")
