import csv
import json
import shutil
import subprocess
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
from conftest import ROOT, TINY, as_flags, contents, python_examples, refused, run_command, start

import jaxrat
from jaxrat import files
from jaxrat.compare import fairness, layout, plan, results, writing
from jaxrat.compare.experiment import EXPERIMENTS, Experiment, apply_flags
from jaxrat.compare.outcome import Clock, Sidecar, outcome_of
from jaxrat.core.examples import Corpus, from_tokens
from jaxrat.report import tables

SMALL = {name: value for name, value in TINY.items() if name not in ("audit", "task")}
HOSTILE = "=1+1 <script> a|b & 50% $x_1^2$ \\input{x} [a](b) *ж* é~#"


@pytest.fixture
def any_corpus(monkeypatch):
    examples = [from_tokens(["a"], 0)]
    splits = "train", "dev", "test", "test_tail", "test_paper"
    corpus = Corpus(("0", "1"), dict.fromkeys(splits, examples))
    monkeypatch.setattr(plan, "load_corpus", lambda *_: corpus)


def planned(methods, tasks, **fields):
    experiment = Experiment(methods, tasks, **fields)
    return plan.plan(experiment, Path("runs"), Path("data"), list(experiment.options))


# Under $HOLD, a cell says that it is about to train, and then waits to be killed.
HOLDING = """
import os, pathlib, time, jaxrat.run.train
if "HOLD" in os.environ:
    jaxrat.run.train.fit = lambda _: (pathlib.Path("held").touch(), time.sleep(300))
"""


@pytest.mark.slow
def test_a_killed_comparison_goes_on_and_a_failed_cell_stops_no_other(
    tmp_path, own_registry, monkeypatch, capsys
):
    Path("gaussian.py").write_text(python_examples("docs/architecture.md")[0] + HOLDING)
    own = {"encoder": "conv", "warm_start": 0, "faithfulness_examples": 0, "epochs": 1}
    flags = "--task=toy", "--seeds=0", "--workdir=out", "--jobs=2", *as_flags(SMALL | own)
    first = start("compare", "--methods=gaussian", "--plugin=gaussian.py", *flags, HOLD="1")
    while not Path("held").exists():
        assert first.poll() is None, first.communicate()
        time.sleep(0.05)
    first.kill()
    first.communicate()
    [run] = (path.parent for path in tmp_path.glob("out/runs/*/config.json"))
    with filelock.FileLock(run / ".lock", timeout=60):  # Its cell dies with it.
        assert not (run / "metrics.json").exists()

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    methods = "--methods=gaussian,full --encoder=hf:./absent/,l2x --k=0"
    with pytest.warns(jaxrat.JaxratWarning, match="left out"), refused("^The table is incomplete."):
        run_command("compare", methods, "--plugin=gaussian.py", *flags)
    table = capsys.readouterr().out
    assert table.strip() == Path("out/table.md").read_text("utf-8").strip()
    assert table.count(" failed |") == 2
    assert "failed with seed 0" in table and "cannot run: --k is 0" in table
    with Path("out/table.csv").open() as file:
        means = {(line["method"], line["metric"]): line["mean"] for line in csv.DictReader(file)}
    f1 = json.loads((run / "metrics.json").read_text())["test"]["token_f1_micro"]
    assert float(means["gaussian", "token_f1_micro"]) == f1
    assert float(means["gaussian", "seconds"]) > 0.1

    before = contents(tmp_path / "out/runs")
    run_command("compare", "--methods=gaussian", *flags)
    assert contents(tmp_path / "out/runs") == before


def test_a_row_has_the_mean_and_deviation_of_its_seeds_and_names_those_that_failed(outcome):
    values = [0.2, 0.3, 0.7]
    outcomes = [outcome._replace(scores={"accuracy": x, "selected": 1.0}) for x in values]
    result = results.Result(
        plan.PlannedRow("toy", "a"), dict(enumerate(outcomes)), {3: "No", 4: "No"}, []
    )
    experiment = Experiment([], [], seeds=range(5))
    comparison = results.Comparison(experiment, [results.Block([result], ["accuracy"])])
    line = next(layout.records(comparison))
    assert (line["mean"], line["deviation"]) == pytest.approx((0.4, np.std(values, ddof=1)))
    assert (line["seeds"], line["failed"]) == (3, 2)
    assert comparison.failures() == ["a on toy failed with seeds 3, 4: No"]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_cell_of_a_named_experiment_can_be_set_up(name, any_corpus):
    experiment = EXPERIMENTS[name]._replace(seeds=[0])
    rows = plan.plan(experiment, Path("runs"), Path("data"), [])
    assert not [row.misfit for row in rows if row.misfit]
    assert len(plan.cells_in(rows)) == len(rows)
    tasks = {row.task.rpartition(" ")[2] for row in rows}
    for figures in experiment.published.values():
        assert set(figures) == tasks or set(figures) < set(experiment.metrics)


@pytest.mark.parametrize("task", ["toy", "sst", "beer", "movies", "beer_rating"])
def test_methods_share_an_encoder_the_epochs_and_a_rate(task, any_corpus):
    methods = [
        "full",
        "hardkuma",
        "rnp",
        "fr",
        "attention_topk",
        "attention" if "rating" in task else "seat",
    ]
    rows = planned(methods, [task], rates=[0.2])
    own = planned(methods, [task], own_recipes=True)
    assert len({(row.settings["encoder"], row.settings["hidden_size"]) for row in rows}) == 1
    longest = max(fairness.total_epochs(row.settings) for row in own)
    assert {fairness.total_epochs(row.settings) for row in rows} == {longest}
    assert [row.settings.get("selection") for row in rows] == [None] + [0.2] * 5
    selectors = [row.settings["selector_encoder"] or row.settings["encoder"] for row in rows[1:3]]
    assert selectors[0] == selectors[1]


def test_an_option_goes_where_it_acts_and_a_methods_own_flags_win(any_corpus):
    options = {"js_weight": 3.0, "epochs": 2, "extra_data": True}
    rows = planned(["full", "a2r --epochs=9"], ["sst", "beer"], aspects=["aroma"], options=options)
    found = [(r.task, *map(r.cells[0].options.get, options)) for r in rows]
    assert found == [
        ("sst", None, 2, None),
        ("sst", 3.0, 9, None),
        ("beer aroma", None, 2, True),
        ("beer aroma", 3.0, 9, True),
    ]


def test_a_run_is_reused_only_while_it_is_current(tiny_run, monkeypatch):
    def folder():
        return planned(["hardkuma"], ["toy"], seeds=[0], options=SMALL)[0].cells[0].folder

    shutil.copytree(tiny_run, usual := folder())
    assert folder() == usual
    monkeypatch.setattr(Corpus, "fingerprint", lambda _: "other rows")
    assert folder() != usual


def test_a_black_box_that_is_trained_anew_gets_new_cells(run_copy):
    def folder():
        return planned(["gradient"], ["toy"], options={"black_box": "copy"})[0].cells[0].folder

    before, index = folder(), run_copy / "checkpoints/index.json"
    saved = files.verify_checksum(json.loads(index.read_text()))
    saved["best"]["sha256"] = "0" * 64
    files.write_json(index, files.add_checksum(saved))
    assert folder() != before


def test_a_preset_of_its_own_sets_a_method_apart():
    methods = ["hardkuma", "hardkuma --preset=paper"]
    fair, own = (planned(methods, ["toy"], own_recipes=each) for each in (False, True))
    assert [row.settings for row in fair] == [row.settings for row in own]


def test_published_figures_are_not_passed_off_as_those_of_other_flags():
    bias = EXPERIMENTS["beer_bias"]
    assert apply_flags(bias, {}, {"embeddings": "random"}).differences == bias.differences
    other = apply_flags(bias, {}, {"bias": 0.6})
    assert "This has --bias=0.6" in other.differences
    assert not other.conditions
    assert apply_flags(bias, {}, {"bias": 0.7}).conditions == ("bias=0.7",)
    assert not apply_flags(bias, {"tasks": ["beer_rating"]}, {}).published


def test_files_of_one_name_get_their_own_rows_and_runs():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        lines = (f"the {folder} text number {i} is here,{'xy'[i % 2]}\n" for i in range(40))
        Path(folder, "data.csv").write_text("text,label\n" + "".join(lines))
    rows = planned(["full"], ["a/data.csv", "b/data.csv"])
    assert [row.task for row in rows] == ["a/data.csv", "b/data.csv"]
    assert len(plan.cells_in(rows)) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task=toy"], "--methods is missing"),
        (["--experiment=table9"], "must be one of: sst,"),
        (["--methods=full,hardkum", "--task=toy"], "'hardkum', but must be one of"),
        (["--methods=full,full", "--task=toy"], "repeated"),
        (["--methods=full --epoch=2", "--task=toy"], "no option --epoch"),
        (["--methods=full --epochs=two", "--task=toy"], "no value that it can take"),
        (["--methods=full --seed=2", "--task=toy"], "the same for all"),
        (["--methods=full --max_examples=9", "--task=toy"], "the same for all"),
        (["--methods=full,seat", "--task=toy", "--teacher=absent"], "there is no run there"),
        (["--methods=full", "--task=toys"], "--task is 'toys'"),
        (["--methods=full", "--task=absent.csv"], "does not exist"),
        (["--methods=full", "--task=toy", "--js_weight=1"], "acts on none"),
        (["--methods=full", "--task=toy", "--aspect=aroma"], "acts on none"),
        (["--methods=full", "--task=toy", "--rates=0.1"], "--rates varies --selection"),
        (["--methods=a2r", "--task=toy", "--rates=10,20"], "must be fractions"),
        (["--methods=a2r", "--task=toy", "--rates=0.1", "--selection=0.2"], "either"),
        (["--methods=a2r", "--task=toy", "--split=valid"], "--split is 'valid'"),
        (["--methods=a2r", "--task=toy", "--metrics=accuracy,acuracy"], "has acuracy, but"),
        (["--methods=a2r", "--task=toy", "--metrics=mse"], "can have only: accuracy,"),
        (["--methods=a2r", "--task=toy", "--metrics=attention_jsd"], "has attention_jsd, but"),
        (["--methods=a2r", "--task=toy", "--epochs=0"], "--epochs is 0"),
        (["--methods=a2r", "--task=toy", "--workdir=mine"], "holds a report.html"),
    ],
)
def test_a_mistake_stops_it_before_any_training(arguments, message):
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    with refused(message):
        run_command("compare", *arguments)
    assert list(contents(Path()).values()) == [b"mine"]


def test_a_runs_metrics_are_foreseen(tiny_run):
    scores = json.loads((tiny_run / "metrics.json").read_bytes())["test"]
    rows = planned(["hardkuma"], ["toy"], options={"max_examples": 100})
    plan.require_metrics([*scores, "accuracy_constant"], rows)
    assert set(rows[0].metrics) <= set(scores)


@pytest.fixture(scope="module")
def outcome(tiny_run):
    return outcome_of(jaxrat.load(tiny_run)._run, "test", None)


@pytest.fixture(scope="module")
def comparison(tiny_run, outcome, tmp_path_factory):
    """Two tasks, two rates and two seeds, all of one run, with a hostile name and a failure."""
    folder = tmp_path_factory.mktemp("comparison")
    run_copy = shutil.copytree(tiny_run, folder / "copy")
    (sidecar := Sidecar(run_copy)).path.mkdir()
    sidecar.write_outcome("test", outcome)
    sidecar.write_clock(Clock(90.0, "1 CPU core"))
    cells = [plan.Cell(seed, {}, run_copy) for seed in (0, 1)]
    rows = [
        plan.PlannedRow(task, method, rate, own, {"epochs": len(method)})
        for task in ("toy", HOSTILE)
        for method, own in (("a", cells), (HOSTILE, [cells[0], plan.Cell(1, {}, Path("bad"))]))
        for rate in (0.1, 0.2)
    ]
    experiment = Experiment([], [], seeds=[0, 1], metrics=["token_f1_micro", "accuracy"])
    experiment = experiment._replace(published={"Paper": {"toy": 12.3}})
    writing.write(results.gather_results(experiment, rows, {Path("bad"): HOSTILE}), folder)
    return folder


@pytest.fixture
def written(comparison, outcome):
    """Its files, in the test's own folder, and the scores of every cell."""
    shutil.copytree(comparison, Path(), dirs_exist_ok=True)
    return outcome.scores


def test_the_table_has_scores_intervals_baselines_time_and_agreement(written):
    overview, toy, _ = Path("table.md").read_text("utf-8").split("\n\n")[1:6:2]
    header, _, *rows = ([c.strip() for c in row[2:-2].split(" | ")] for row in toy.splitlines())
    rows = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    f1 = f"{100 * written['token_f1_micro']:.1f}"
    first, *_, other = list(rows.values())[:4]
    assert (first["Token F1"], first["Δ Token F1"]) == (f"{f1} ± 0.0", "")
    assert (first["Minutes"], first["Seeds agree"]) == ("1.5", "100.0 / 100.0")
    assert other["Token F1"] == f"{f1} (1 of 2 failed)"
    assert other["Δ Accuracy"] == "+0.0 [+0.0, +0.0]"
    assert (
        rows["Baseline: first at 20%"]["Token F1"] == f"{100 * written['token_f1_micro_first']:.1f}"
    )
    assert float(rows["Baseline: constant"]["Accuracy"]) >= 50
    assert "the difference from a, with" in Path("table.md").read_text("utf-8")
    assert rows["Paper"]["Token F1"] == "12.3"
    assert f"{f1} ± 0.0 ({100 * written['selected']:.1f})" in overview


def test_users_text_stays_text(written):
    page = Path("report.html").read_text("utf-8")
    assert "<script" not in page + Path("plot.svg").read_text("utf-8")
    assert (page.count('class="example"'), page.count("<svg")) == (16, 1)
    with Path("table.csv").open(encoding="utf-8") as file:
        assert {line["method"] for line in csv.DictReader(file)} == {"a", f"'{HOSTILE}"}
    escaped = tables.markdown([], ["a|b <i> [a](b) *c* _d_ e_f [-1, 2]"])
    assert escaped == "- a\\|b \\<i\\> [a\\](b) \\*c\\* \\_d\\_ e_f [-1, 2]\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_the_latex_compiles(written):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout


def test_an_outcome_is_dropped_if_it_is_damaged_or_its_run_has_changed(written):
    sidecar = Sidecar(Path("copy"))
    assert sidecar.read_outcome("test").scores == written
    whole = (saved := sidecar.path / "test.npz").read_bytes()
    saved.write_bytes(whole[:-9])
    assert sidecar.read_outcome("test") is None
    saved.write_bytes(whole)
    sidecar.run.metrics.write_text(sidecar.run.metrics.read_text() + " ")
    assert sidecar.read_outcome("test") is None


@pytest.mark.parametrize(
    ("metric", "mean", "deviation", "shown"),
    [
        ("mse", 0.02468, 0.000154, "0.0247 ± 0.0002"),
        ("mse", 12.34, 0.567, "12.3 ± 0.6"),
        ("mse", 12340.0, 5670.0, "1.23e+04 ± 5.67e+03"),
        ("accuracy", 0.489, 0.0031, "48.9 ± 0.3"),
        ("attention_jsd_swap", 0.0055, 0.00123, "55 ± 12"),
        ("accuracy", 0.489, None, "48.9"),
    ],
)
def test_a_deviation_has_the_decimals_of_its_mean(metric, mean, deviation, shown):
    assert layout.unit_of(metric).show_spread(mean, deviation) == shown
