"""`Model.explain`, and every place where a user's text is shown."""

import csv
import html.parser
import io
import json
import pickle
import re

import jax
import numpy as np
import optax
import pytest
from conftest import refused, write_file
from rich.console import Console
from saved_runs import assert_applies_as_it_explains

import jaxrat
from jaxrat import JaxratError
from jaxrat.data.batching import encode, inference_batches
from jaxrat.data.new_inputs import text_examples
from jaxrat.report import terminal
from jaxrat.report.summary import Case

HOSTILE = "a<b <!-- & \"q\" 'r' </div><script>x</script> [bold]y[/bold] :smile: {{ 1 }}"


@pytest.fixture(scope="module")
def model(tiny_run):
    return jaxrat.load(tiny_run)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.marked = [], "", []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "mark":
            self.marked.append(None)

    def handle_data(self, data):
        self.text += data
        if self.marked and self.marked[-1] is None:
            self.marked[-1] = data


def test_every_text_gets_one_whole_explanation_in_order(model):
    texts = ["Superb soup!", "", " \n", "bland  pasta. " * 400, "Ünï 😀 \udc80 it's", "x"]
    explanations = model.explain(texts)
    assert [e.text for e in explanations] == texts
    assert [len(e.tokens) for e in explanations] == [3, 0, 0, 1200, 5, 1]
    for e in explanations:
        assert [e.text[start:end] for start, end in e.offsets] == e.tokens
        assert len(e.scores) == len(e.mask) == len(e.tokens)
        assert tuple(e.probabilities) == model.labels
        assert sum(e.probabilities.values()) == pytest.approx(1)
        assert e.label == max(e.probabilities, key=e.probabilities.get)
        np.testing.assert_allclose(model.explain([e.text])[0].scores, e.scores, atol=1e-6)
    assert model.explain([]) == []


def test_apply_agrees_with_explain_at_any_width(model):
    texts = ["Superb soup! We sat outside.", "", "bland"]
    batch = model.encode(texts, width=9)
    out = jax.jit(model.apply)(model.params, batch)
    assert out.gates.shape == out.scores.shape == batch.valid.shape == (3, 9)
    assert batch.valid.sum(-1).tolist() == [7, 0, 1] and not out.gates[~batch.valid].any()
    assert model.encode(texts).valid.shape == (3, 7)
    assert_applies_as_it_explains(out, model.explain(texts))
    assert not np.allclose(out.probabilities, jax.nn.softmax(out.logits), atol=1e-3)
    assert pickle.loads(pickle.dumps(model)).labels == model.labels
    for arguments, message in [
        ((texts, 6), "is 6, but these texts need a width of 7"),
        (([],), "one text"),
    ]:
        with refused(message):
            model.encode(*arguments)
    with refused("what `encode` returns, not a list"):
        model.apply(model.params, texts)


def test_apply_gives_each_texts_gradient_under_vmap(model):
    def measure(params, text):
        out = model.apply(params, text)
        return out.logits[0] + out.scores.sum()

    batch, params = model.encode(["Superb soup! We sat outside.", "", "bland"]), model.params
    each = jax.jit(jax.vmap(jax.value_and_grad(measure), (None, 0)))
    _, slopes = each(params, batch)
    assert all(any(leaf.any() for leaf in jax.tree.leaves(own)) for own in slopes.values())
    rng = np.random.RandomState(0)
    step = jax.tree.map(lambda x: np.float32(1e-3 * rng.normal(size=x.shape)), params)
    ahead, behind = (each(optax.tree.add_scale(params, s, step), batch)[0] for s in (1, -1))
    expected = jax.vmap(optax.tree.vdot, (0, None))(slopes, step)
    np.testing.assert_allclose((ahead - behind) / 2, expected, rtol=0.02, atol=1e-6)


def test_a_cut_is_reported(model, monkeypatch):
    monkeypatch.setattr("jaxrat.data.new_inputs.MAX_WORDS", 5)
    with pytest.warns(jaxrat.JaxratWarning, match="too long. It was cut after 5"):
        long, empty = model.explain(["soup " * 9, ""])
    assert (len(long.tokens), len(empty.tokens)) == (5, 0)


@pytest.mark.parametrize(("texts", "message"), [("one", "list of texts"), (["a", None], "Text 2")])
def test_what_is_not_a_list_of_texts_is_refused(model, texts, message):
    with refused(message):
        model.explain(texts)


def test_evaluating_again_gives_the_saved_metrics(model):
    assert {split: model.evaluate(split) for split in ("dev", "test")} == model.metrics


def test_text_stays_text_in_html(model, tmp_path):
    [explanation] = model.explain([HOSTILE])
    explanation.mask[:] = [i in (1, 2, 4) for i in range(len(explanation.mask))]
    write_file([explanation], tmp_path / "out.html")
    for source in (explanation._repr_html_(), (tmp_path / "out.html").read_text()):
        page = Page(source)
        assert HOSTILE in page.text
        assert "script" not in page.tags
        assert page.marked == ["<b", "!"]


def test_text_stays_text_in_the_terminal(model):
    [explanation] = model.explain([HOSTILE + "\x1b[2J\u202e"])
    console = Console(file=io.StringIO(), width=500)
    terminal.print_case(console, Case(explanation), highlight=False)
    assert console.file.getvalue().endswith(HOSTILE + "\\x1b[2J\\u202e\n")


def test_text_stays_text_in_csv(model, tmp_path):
    texts = ["=SUM(A1)", " @x", "-1+2", 'two\nlines, "quoted"']
    write_file(model.explain(texts), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        found = [row["text"] for row in csv.DictReader(file)]
    assert found == ["'=SUM(A1)", "' @x", "'-1+2", texts[3]]


def test_a_failed_output_leaves_the_old_file(model, tmp_path):
    def failing():
        yield from model.explain(["soup"])
        raise JaxratError("bad line")

    (tmp_path / "out.jsonl").write_text("old")
    with refused("bad line"):
        write_file(failing(), tmp_path / "out.jsonl")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_report_is_one_offline_file_with_curves_highlights_and_mistakes(tiny_run):
    source = (tiny_run / "report.html").read_text()
    page = Page(source)
    assert page.tags.count("svg") == 3
    assert page.marked
    assert "but is" in page.text
    assert not re.search(r'https?://|src=|href="[^#]|@import', source)


def test_the_chosen_epochs_dev_scores_are_those_of_the_saved_model(model):
    records = map(json.loads, (model.workdir / "history.jsonl").read_text().splitlines())
    saved = [model.metrics["dev"][name] for name in ("accuracy", "selected")]
    assert saved in [[record["dev"]["accuracy"], record["dev"]["selected"]] for record in records]


def test_every_text_keeps_a_word_and_dev_still_meets_the_rate(tiny_run):
    model = jaxrat.load(tiny_run)
    assert model.metrics["dev"]["selected"] == pytest.approx(0.18, abs=0.002)
    trained = model._run.trained
    batch = next(
        inference_batches(
            encode(
                text_examples(["the", "", "we sat", "The soup was tasty"]),
                trained.embeddings.vocabulary,
            )
        )
    )[1]
    closed = trained.extra | {"threshold": np.float32(0.9999999)}
    _, gates, scores = jax.jit(trained.method.explain)(trained.params, closed, batch)
    best = np.eye(scores.shape[1], dtype=bool)[scores.argmax(-1)] & batch.valid
    assert best.sum() == 3 and ((gates > 0) == best).all()
