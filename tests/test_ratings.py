"""Regression: the loss, beer's ratings, and what a run on them shows."""

import csv
import json
import warnings

import jax
import numpy as np
import pytest
from conftest import assert_parts_add_up, run_command, write_file
from scipy.special import expit
from texts import assert_lowers_for_accelerators, packed, random_table, random_texts

import jaxrat
from benchmarks.cases import DEPENDENT
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem, task_loss
from jaxrat.data.datasets.beer import RATINGS
from jaxrat.report.explanation import Case, Explanation

DATA = random_texts([9, 4, 12])._replace(labels=np.float32([[0, 1], [0.5, 0.2], [0.9, 0.9]]))
BATCH = packed(DATA, [[0, 1], [2]], steps=13, spare=2)
WORDS = {"awful": 0.1, "plain": 0.5, "great": 0.9}


def test_the_loss_is_the_mean_squared_error_of_a_sigmoid_over_real_texts():
    logits = np.asarray(jax.random.normal(jax.random.key(0), (5, 2)))
    expected = np.mean((expit(logits[:3]) - DATA.labels) ** 2)
    assert task_loss(logits, BATCH) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "preset"), [("hardkuma", "paper"), ("bernoulli", "default"), ("full", "default")]
)
@pytest.mark.slow
def test_a_step_on_ratings_lowers_for_accelerators(name, preset):
    options = {"method": name, "task": "beer_rating", "preset": preset, "hidden_size": 4}
    run, config = resolve(options)
    method = run.recipe.build(config, Problem(2, 4, steps_per_epoch=3))
    assert_lowers_for_accelerators(method, random_table(4), BATCH)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One word of each review gives its rating."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("ratings")
    lines, records = [], []
    for word in rng.choice(list(WORDS), 1500):
        tokens, place = [f"w{i}" for i in rng.integers(20, size=8)], int(rng.integers(8))
        tokens[place] = str(word)
        lines.append(f"{WORDS[word]} 0 0 0 0\t{' '.join(tokens)}\n")
        records.append({"x": tokens, "y": [WORDS[word], 0, 0, 0, 0], "0": [[place, place + 1]]})
    (folder / "beer").mkdir()
    (folder / "beer/reviews.aspect0.train.txt").write_text("".join(lines[:1400]))
    (folder / "beer/reviews.aspect0.heldout.txt").write_text("".join(lines[1400:1450]))
    (folder / "beer/annotations.json").write_text("\n".join(map(json.dumps, records[1450:])))
    options = {"embeddings": "random", "embedding_size": 16, "hidden_size": 8, "switch_cost": 0.0}
    options |= {
        **DEPENDENT,
        "budget": "text",
        "transitions": 0.3,
        "warm_start": 2,
        "audit": False,
        "dropout": 0.0,
        "epochs": 3,
        "batch_size": 8,
        "selection": 0.125,
    }
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        return jaxrat.train(task="beer_rating", data_dir=folder, workdir=folder / "run", **options)


def test_dependent_hardkuma_finds_the_word_that_gives_the_rating(run):
    scores = run.metrics["test"]
    assert scores["mse"] < 0.02  # The ratings' variance is 0.107.
    assert scores["token_precision_micro"] > 0.9
    assert "accuracy" not in scores
    assert_parts_add_up(run, ["mse", "token_precision_micro"], run.workdir.parent)
    [e] = run.explain(["w1 w2 w3 great w4 w5 w6 w7"])
    assert (e.label, e.probabilities) == (pytest.approx(0.9, abs=0.15), {})
    assert f"<b>{e.label:.2f}</b>" in e._repr_html_()
    page = (run.workdir / "report.html").read_text()
    assert "A rating counts as a mistake" in page
    assert "<br>rated 0.90" in page


def test_the_checkpoint_is_the_one_with_the_least_dev_error(run):
    history = map(json.loads, (run.workdir / "history.jsonl").read_text().splitlines())
    records = [record for record in history if record["stage"] == "train"]
    on_target = [record for record in records if abs(record["train"]["selection_gap"]) <= 0.05]
    errors = [record["dev"]["mse"] for record in on_target or records]
    assert run.metrics["dev"]["mse"] == pytest.approx(min(errors), rel=1e-4)


def test_its_file_of_predictions_scores_as_the_run_does(run, capsys):
    data = run.workdir.parent
    scores = run.evaluate("test", data, output="out.jsonl")
    run_command("evaluate", "--task=beer_rating", "--predictions=out.jsonl", f"--data_dir={data}")
    scores = {name: value for name, value in scores.items() if not name.startswith("mse")}
    assert json.loads(capsys.readouterr().out) == pytest.approx(scores)


def test_several_ratings_get_a_column_each_and_the_worst_decides_a_mistake(tmp_path):
    ratings = dict.fromkeys(RATINGS, 0.5)
    e = Explanation("ok", ratings, {}, ["ok"], [(0, 2)], [1.0], [True])
    write_file([e], tmp_path / "out.csv")
    [row] = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert {name: float(row[name]) for name in RATINGS} == ratings
    assert "aroma 0.50, palate" in e._repr_html_()
    assert [Case(e, ratings | {"taste": taste}).wrong for taste in (0.6, 0.8)] == [False, True]
