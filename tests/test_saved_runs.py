"""What each release wrote opens whole, and its command resumes it. See `saved_runs.py`."""

import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import assert_same_results, contents, imported, refused, run_command
from saved_runs import (
    EXPORTED,
    FAMILIES,
    FIRST_FORMAT,
    FIXTURES,
    PAIRS,
    RELEASED_FORMAT,
    TEXTS,
    assert_applies_as_it_explains,
)

import jaxrat
from jaxrat.config.resolve import resolve
from jaxrat.core.targets.calibration import Calibration
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import load_run
from jaxrat.run.request import refuse_conflicts
from jaxrat.training.checkpoints import Checkpoints

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
ARCHIVES = sorted(f"{path.parent.name}/{path.stem}" for path in FIXTURES.glob("format-*/*.zip"))

EXPORTS = [name for name in ARCHIVES if name >= "format-2" and name.partition("/")[2] in EXPORTED]


def unpacked(name):
    shutil.unpack_archive(FIXTURES / f"{name}.zip")
    return json.loads(Path("saved.json").read_text())


def assert_explains_as_saved(model, explained):
    found = model.explain([saved["text"] for saved in explained])
    for saved, one in zip(explained, json.loads(json.dumps(list(map(vars, found)))), strict=True):
        assert (one["tokens"], one["mask"]) == (saved["tokens"], saved["mask"])
        np.testing.assert_allclose(one["scores"], saved["scores"], atol=1e-4)
        for name in ("label", "probabilities"):
            assert one[name] == pytest.approx(saved[name], abs=1e-4)


def assert_scores_as_saved(found, saved):
    assert {name: found[name] for name in saved} == pytest.approx(saved, abs=0.01)


def test_every_format_has_its_runs():
    for family in FAMILIES:
        for version in range(FIRST_FORMAT.get(family, 1), RELEASED_FORMAT + 1):
            assert f"format-{version}/{family}" in ARCHIVES


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_saved_run_opens_whole_from_its_folder_alone(name):
    saved = unpacked(name)
    for path in set(Path().iterdir()) - {Path("runs")}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    model = jaxrat.load(saved["workdir"])
    assert_explains_as_saved(model, saved["explained"])
    if model.metrics:
        assert_scores_as_saved(model.evaluate("test"), model.metrics["test"])


@pytest.mark.parametrize("name", EXPORTS)
def test_a_saved_export_explains_as_its_run_did(name):
    saved, family = unpacked(name), name.partition("/")[2]
    shutil.rmtree("runs")
    box = {"black_box": "box"} if family == "l2x" else {}
    assert_explains_as_saved(jaxrat.load("export", **box), saved["explained"])


@pytest.mark.parametrize("family", ["pairs", "ratings", "bert"])
def test_a_saved_run_is_a_function_of_arrays(family):
    model = jaxrat.load(unpacked(f"format-1/{family}")["workdir"])
    texts = PAIRS if family == "pairs" else TEXTS
    out = jax.device_get(model.apply(model.params, model.encode(texts)))
    assert_applies_as_it_explains(out, model.explain(texts))


def test_an_explainer_of_a_black_box_is_no_function_of_arrays():
    model = jaxrat.load(unpacked("format-1/l2x")["workdir"])
    for attempt in (lambda: model.params, lambda: model.encode(TEXTS), lambda: model.apply({}, ())):
        with refused("needs its black box, .* no params, encode or apply"):
            attempt()


def test_the_first_hardkuma_run_opens_whole():
    model = jaxrat.load(shutil.copytree(FIXTURES / "format-1/run", "run"))
    assert_scores_as_saved(model.evaluate("test"), model.metrics["test"])
    lines = (FIXTURES / "format-1/explained.jsonl").read_text().splitlines()
    assert_explains_as_saved(model, list(map(json.loads, lines)))


@pytest.fixture
def chosen(monkeypatch):
    """The folder and the settings with which a command would go on. Nothing trains."""

    def run(request, *_):
        if request.folder.config.exists():
            saved = request.folder.read_manifest()
            refuse_conflicts(request.folder.path, saved, request.config.flat())
        return request.folder.path.as_posix(), request.config.flat()

    monkeypatch.setattr("jaxrat.api._train_one", run)
    return jaxrat.train


@pytest.mark.parametrize("name", ARCHIVES)
def test_the_command_that_started_a_run_finds_it_and_its_settings(name, chosen):
    saved = unpacked(name)
    theirs = RunFolder(Path(saved["workdir"])).read_manifest().config
    if theirs.retired:  # The next test has those.
        assert chosen(**saved["options"], seed=1)[0] != saved["workdir"]
        return
    # A default of this run has changed, and with it the folder's default name.
    named = {"workdir": saved["workdir"]} if name == "format-1/bert" else {}
    workdir, settings = chosen(**saved["options"], **named)
    assert workdir == saved["workdir"] and theirs.in_effect().items() <= settings.items()
    assert chosen(**saved["options"], seed=1)[0] != workdir
    assert chosen(workdir=workdir) == (workdir, theirs.flat())


@pytest.mark.parametrize("family", ["linear", "linear_full", "several_labels"])
def test_the_linear_recipe_of_format_2_opens_with_one_warning_and_trains_no_more(family):
    saved = unpacked(f"format-2/{family}")
    workdir, before = Path(saved["workdir"]), contents(Path("runs"))
    for opened in (
        lambda: jaxrat.load("export"),
        lambda: jaxrat.load(workdir),
        lambda: jaxrat.train(**saved["options"]),
    ):
        with pytest.warns(jaxrat.JaxratWarning, match="Train it again") as warned:
            model = opened()
        assert len(warned) == 1
    assert model.workdir == workdir and contents(Path("runs")) == before
    with refused("can give away names and numbers"):
        model._run.export(Path("again"))
    with refused("with other settings or rows"):
        jaxrat.train(**saved["options"] | {"epochs": 2, "workdir": workdir})
    (workdir / "metrics.json").unlink()
    with refused("has not finished and cannot resume"):
        jaxrat.train(**saved["options"])


@pytest.mark.parametrize(
    ("typed", "then"),
    [
        (
            {"method": "mcd", "task": "beer"},
            {"budget": "text", "switch_cost": 2.0, "transitions": 0.0, "epochs": 3},
        ),
        (
            {"method": "dr", "task": "sst", "preset": "paper"},
            {"controller": "fixed", "layer_norm": True},
        ),
        ({"task": "sst"}, {"encoder": "lstm", "hidden_size": 150, "dropout": 0.5}),
        ({"task": "beer_rating"}, {"multiplier_rate": 4e-4, "transitions": 0.03}),
        ({"method": "word_at", "task": "sst2", "encoder": "hf:bert"}, {"radius": 3.0}),
    ],
)
def test_a_run_of_format_1_keeps_the_defaults_of_its_preset_that_have_changed(typed, then):
    saved = resolve(typed).flat() | then
    assert resolve(typed, saved=saved).flat() == saved != resolve(typed).flat()


def test_a_flag_that_has_become_the_default_does_not_take_an_older_runs_folder(chosen):
    saved = unpacked("format-1/l2x")
    options = saved["options"]
    today = Path(chosen(**options, mitigation="pretrain")[0])
    Path(saved["workdir"]).rename(today)
    assert chosen(**options, workdir=today)[1]["mitigation"] == "none"
    assert chosen(**options, mitigation="pretrain")[0] != today.as_posix()


@pytest.mark.parametrize("version", [1, 3])  # Format 2's is of its linear recipe.
def test_an_unfinished_run_is_finished_as_it_would_have_been(version):
    saved = unpacked(f"format-{version}/unfinished")
    model = jaxrat.train(quiet=True, audit=False, **saved["options"])
    assert model.workdir.as_posix() == saved["workdir"]
    history = Checkpoints(model.workdir / "checkpoints").history
    assert [r["epoch"] for r in history if r["stage"] == "train"] == [1, 2, 3]
    for name in ("accuracy", "selected"):
        assert model.metrics["test"][name] == pytest.approx(saved["finished"]["test"][name])


def test_a_run_that_was_trained_under_brackets_opens():
    """There, Orbax left each checkpoint's parts unmerged."""
    saved = unpacked("format-1/selector")
    for state in Path(saved["workdir"]).glob("checkpoints/*/state"):
        shutil.rmtree(state / "d")
        (state / "manifest.ocdbt").unlink()
    checkpoints = Checkpoints(Path(saved["workdir"], "checkpoints"))
    assert checkpoints.read(checkpoints.best)["step"] == checkpoints.best.step


@pytest.mark.parametrize("version", [1, 3])
def test_a_path_is_the_same_setting_however_it_is_spelt(version, chosen):
    saved = unpacked(f"format-{version}/own_file")
    Path("link.csv").symlink_to("uneven.csv")
    for task in ("./uneven.csv", Path("uneven.csv").absolute(), "runs/../uneven.csv"):
        assert chosen(**saved["options"] | {"task": task})[0] == saved["workdir"]
    chosen(**saved["options"] | {"task": "link.csv", "workdir": saved["workdir"]})
    shutil.copy("uneven.csv", "runs")
    with refused(r"--task was uneven\.csv and is now runs/uneven\.csv"):
        chosen(**saved["options"] | {"task": "runs/uneven.csv", "workdir": saved["workdir"]})


@pytest.mark.parametrize("version", range(1, RELEASED_FORMAT + 1))
def test_no_output_replaces_what_a_saved_run_read(version, tmp_path):
    workdir = tmp_path / unpacked(f"format-{version}/own_file")["workdir"]
    (tmp_path / "elsewhere").mkdir()
    os.chdir("elsewhere")
    Path("new.csv").write_text("text\nfine\n")
    Path("soft.csv").symlink_to("../uneven.csv")
    Path("hard.jsonl").hardlink_to("../uneven.csv")
    before = contents(tmp_path)
    outputs = "../uneven.csv", "soft.csv", "hard.jsonl", "./new.csv", workdir / "report.html"
    for output in outputs:
        with refused("would overwrite"):
            run_command("explain", f"--workdir={workdir}", "--input=new.csv", f"--output={output}")
    with refused("would overwrite"):
        jaxrat.load(workdir).evaluate(output="hard.jsonl")
    assert contents(tmp_path) == before


def test_an_exported_explainer_of_a_run_takes_that_runs_calibrated_probabilities():
    run = load_run(unpacked("format-2/l2x")["workdir"])
    run._box.calibration = Calibration(0.3, [-1.5, 1.5])  # As under `balance`.
    run.__setstate__(run.__getstate__())
    expected = jaxrat.Model(run).explain(TEXTS)
    assert any(e.probabilities[e.label] < 0.5 for e in expected)
    run.export(Path("again"))
    answers = [[*e.probabilities.values()] for e in expected]
    assert_same_results(imported(Path("again")).explain(TEXTS, answers), expected)
