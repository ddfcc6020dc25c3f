import json
import pickle
import shutil
from pathlib import Path

import pytest
from conftest import TINY, contents, refused, run_command

import jaxrat
from jaxrat.core.examples import labels_of
from jaxrat.data.tasks import TASKS
from jaxrat.evaluation.inference import logits_of
from jaxrat.run.folder import FORMAT_VERSION, RunFolder
from jaxrat.run.inputs import locate_inputs

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")


def refused_untouched(folder, message, action):
    before = contents(folder)
    with refused(message):
        action()
    assert contents(folder) == before


def resume(folder, **changes):
    return jaxrat.train(workdir=folder, quiet=True, **TINY | changes)


def best_checkpoint(folder):
    best = json.loads((folder / "checkpoints/index.json").read_text())["best"]
    return folder / f"checkpoints/stage{best['stage']}-step{best['step']}"


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(change(config)))


DAMAGE = {
    "config cut": lambda run: truncate(run / "config.json"),
    "config a list": lambda run: edit_config(run, list),
    "config lacks a key": lambda run: edit_config(run, lambda c: c.pop("pooling") and c),
    "config edited": lambda run: edit_config(run, lambda c: c | {"pooling": "final"}),
    "vocabulary changed": lambda run: flip_a_byte(run / "vocabulary.json"),
    "vectors cut": lambda run: truncate(run / "vectors.npz"),
    "vectors changed": lambda run: flip_a_byte(run / "vectors.npz"),
    "vectors gone": lambda run: (run / "vectors.npz").unlink(),
    "metrics cut": lambda run: truncate(run / "metrics.json"),
    "index changed": lambda run: flip_a_byte(run / "checkpoints/index.json"),
    "index gone": lambda run: (run / "checkpoints/index.json").unlink(),
    "checkpoints gone": lambda run: shutil.rmtree(run / "checkpoints"),
    "best gone": lambda run: shutil.rmtree(best_checkpoint(run)),
    "best cut": lambda run: [truncate(f) for f in best_checkpoint(run).rglob("d/*")],
    "best changed": lambda run: [flip_a_byte(f) for f in best_checkpoint(run).rglob("d/*")],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_nothing_is_overwritten(run_copy, damage):
    DAMAGE[damage](run_copy)
    refused_untouched(run_copy, "is damaged", lambda: jaxrat.load(run_copy))
    refused_untouched(run_copy, "is damaged", lambda: resume(run_copy))


def test_a_newer_format_is_refused(run_copy):
    edit_config(run_copy, lambda _: {"format_version": FORMAT_VERSION + 1})
    refused_untouched(run_copy, "Upgrade jaxrat", lambda: jaxrat.load(run_copy))
    refused_untouched(run_copy, "Upgrade jaxrat", lambda: resume(run_copy))


def test_another_config_is_refused(run_copy):
    refused_untouched(run_copy, "--seed was 0 and is now 1", lambda: resume(run_copy, seed=1))


def test_other_data_is_refused(run_copy, monkeypatch):
    toy = TASKS["toy"]
    monkeypatch.setitem(TASKS, "toy", toy._replace(load=lambda path: toy.load(path).capped(200)))
    refused_untouched(run_copy, "is not the data", lambda: resume(run_copy))


def test_a_replaced_vector_file_is_refused_and_a_missing_one_is_not_needed(tmp_path):
    options = {"workdir": "run", "embeddings": "v.txt", "embedding_size": None, "method": "full"}
    options |= {"epochs": 1, "encoder": "conv"}
    (tmp_path / "v.txt").write_text("the 1 2\nand 3 4\n")
    metrics = jaxrat.train(**TINY | options).metrics
    (tmp_path / "v.txt").write_text("the 1 2\nand 3 5\n")
    refused_untouched(tmp_path / "run", "has changed", lambda: jaxrat.train(**TINY | options))
    (tmp_path / "v.txt").unlink()
    assert jaxrat.train(**TINY | options).metrics == metrics


def test_someone_elses_folder_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    refused_untouched(tmp_path, "is not empty", lambda: resume(tmp_path))
    refused_untouched(tmp_path, "has no config.json", lambda: jaxrat.load(tmp_path))


def test_a_locked_folder_is_refused(run_copy):
    with RunFolder(run_copy).locked():
        refused_untouched(run_copy, "Another process", lambda: resume(run_copy))


def test_bad_input_leaves_no_folder(tmp_path):
    with refused("not a file"):
        jaxrat.train(task="toy", embeddings="absent.txt")
    assert not list(tmp_path.iterdir())


def test_a_run_killed_while_it_was_set_up_starts_again(tiny_run, tmp_path):
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    shutil.copy(tiny_run / "config.json", tmp_path / "run")
    (tmp_path / "run/.vectors.npz.1.partial").write_text("half")
    with refused("has not finished an epoch"):
        jaxrat.load("run")
    assert resume("run").metrics == jaxrat.load(tiny_run).metrics
    assert not list((tmp_path / "run").glob("*.partial"))


def test_a_finished_run_is_not_trained_again_and_keeps_its_history_once(run_copy, capsys):
    before = contents(run_copy / "checkpoints"), (run_copy / "metrics.json").read_text()
    jaxrat.train(workdir=run_copy, audit=False, **jaxrat.load(run_copy).config)
    assert "Resuming from step 8 of 8" in capsys.readouterr().err
    assert (contents(run_copy / "checkpoints"), (run_copy / "metrics.json").read_text()) == before

    from tensorboardX.proto.event_pb2 import Event  # Training has imported it, without torch.

    [file] = (run_copy / "tensorboard").iterdir()
    data, found = file.read_bytes(), {}
    while data:  # A record is a length, its checksum, an event, and its checksum.
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, []).append(value.simple_value)
    history = map(json.loads, (run_copy / "history.jsonl").read_text().splitlines())
    assert found["dev/loss"] == pytest.approx([record["dev"]["loss"] for record in history])


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket/run", Path("gs://bucket/run")])
def test_a_url_is_refused_at_once(url, tmp_path):
    with refused("takes only local paths"):
        resume(url)
    assert not list(tmp_path.iterdir())


def test_a_command_resumes_its_run_after_a_default_has_changed(run_copy, monkeypatch):
    before, toy = jaxrat.load(run_copy), TASKS["toy"]
    monkeypatch.setitem(TASKS, "toy", toy._replace(gold_share=0.5))
    assert jaxrat.train(workdir=run_copy, **TINY).config == before.config
    refused_untouched(run_copy, "was 0.18 and is now 0.5", lambda: resume(run_copy, selection=0.5))


def test_a_run_resumes_from_its_folder_alone(run_copy, capsys):
    assert jaxrat.train(workdir=run_copy, quiet=True).config == jaxrat.load(run_copy).config
    run_command("train", "--print_config", f"--workdir={run_copy}")
    assert "--epochs=2 # from the saved run" in " ".join(capsys.readouterr().out.split())
    refused_untouched(run_copy, "--epochs was 2 and is now 3", lambda: resume(run_copy, epochs=3))
    refused_untouched(run_copy, "--method was hardkuma", lambda: resume(run_copy, method="rnp"))


def test_a_model_can_be_pickled(run_copy):
    model, texts = jaxrat.load(run_copy), ["The soup was tasty."]
    pickled = pickle.dumps(model)
    shutil.rmtree(run_copy)
    assert pickle.loads(pickled).explain(texts) == model.explain(texts)


def test_no_output_replaces_the_training_file_from_anywhere(tmp_path, monkeypatch):
    (data := tmp_path / "project/data.jsonl").parent.mkdir()
    rows = ({"text": f"lid {n}", "label": "ab"[n % 2]} for n in range(30))
    data.write_text(before := "\n".join(map(json.dumps, rows)))
    monkeypatch.chdir(data.parent)
    options = TINY | {"task": "data.jsonl", "method": "cnn", "epochs": 1}
    jaxrat.train(workdir=tmp_path / "run", quiet=True, **options)
    monkeypatch.chdir(tmp_path)
    model = resume("run", **options | {"task": "project/data.jsonl"})
    with refused("which the command or its run reads"):
        model.evaluate(output="project/../project/data.jsonl")
    with refused("which the command or its run reads"):
        run_command("explain", "--workdir=run", "--text=lid", f"--output={data}")
    assert data.read_text() == before
    Path("elsewhere").mkdir()
    for _ in range(2):  # An earlier output may be replaced, whatever its name.
        model.evaluate(output="elsewhere/data.jsonl")


@pytest.mark.parametrize("data_dir", ["data", "that of training"])
def test_no_output_replaces_a_corpus(run_copy, tmp_path, data_dir):
    (file := tmp_path / data_dir / "toy/val.jsonl").parent.mkdir(parents=True)
    file.write_text("{}")
    manifest = (folder := RunFolder(run_copy)).read_manifest()
    inputs = locate_inputs(manifest.config, tmp_path / "that of training")
    folder.write_manifest(manifest._replace(inputs=inputs))
    with refused("would overwrite"):
        jaxrat.load(run_copy).evaluate(output=file)


def test_a_run_that_is_opened_during_pretraining_is_calibrated_on_its_answers(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxrat.report.progress.Monitor.on_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resume("run", pretrain=1)
    run = jaxrat.load("run")._run
    dev, train = (run.corpus(None).splits[split] for split in ("dev", "train"))
    logits = logits_of(run.predict(dev))
    expected = run.target.fit_calibration(logits, labels_of(dev), labels_of(train))
    assert run.calibration.scale == pytest.approx(expected.scale, rel=1e-4) != 1
