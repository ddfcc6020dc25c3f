"""From a user's file to a run, and on to its explanations and its export."""

import csv
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas
import pytest
from conftest import (
    ROOT,
    assert_exports_the_same,
    assert_same_results,
    corpus_of,
    refused,
    run_command,
    write_file,
)

import jaxrat
from jaxrat.compare.outcome import outcome_of
from jaxrat.config.presets import ENGLISH, MULTILINGUAL
from jaxrat.config.resolve import resolve
from jaxrat.core.examples import from_tokens
from jaxrat.data.batching import TrainingBatches, class_quotas, encode
from jaxrat.data.tasks import shorten
from jaxrat.data.text.vocabulary import WordVocabulary
from jaxrat.data.user_data import read_user_data, set_aside
from jaxrat.methods.linear.phrases import promised_rate
from jaxrat.run.request import read_request

TOY = corpus_of("toy", None, max_examples=300).splits["train"]
SMALL = {"embeddings": "random", "embedding_size": 4, "hidden_size": 4, "encoder": "conv"}
SMALL |= {"epochs": 1, "faithfulness_examples": 0, "audit": False, "quiet": True}
TEXTS = ["Superb soup! It's Ünï 😀. 好吃", "", "bland  pasta. " * 40, "x"]


def train(**options):
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        return jaxrat.train(**SMALL | options)


def settings(task, **options):
    request = read_request({"task": task, **options}, None, None, seeds=False)
    return request.config, request.folder.path


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Trained on a file that is then gone, and moved."""
    folder = tmp_path_factory.mktemp("own")
    with (folder / "meals.csv").open("w", newline="") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["What was said", "Tip", "rationale"])
        for i, e in enumerate(TOY):
            spans = [[e.offsets[start][0], e.offsets[end - 1][1]] for start, end in e.evidence]
            table.writerow([e.text, ("100,5", "300,5")[e.label], spans if i % 2 else ""])
    train(task=folder / "meals.csv", workdir=folder / "run", faithfulness_examples=None)
    (folder / "meals.csv").unlink()
    return jaxrat.load(shutil.move(folder / "run", folder / "moved"))


def test_numbers_come_back_in_the_users_units(rated):
    records = map(json.loads, (rated.workdir / "splits.jsonl").read_text().splitlines())
    dev = [record for record in records if record["split"] == "dev"]
    found = np.array([e.label for e in rated.explain([record["text"][0] for record in dev])])
    tips = np.array([100.5 + 200 * record["label"][0] for record in dev])
    history = json.loads((rated.workdir / "history.jsonl").read_text())
    assert ((found > 100.5) & (found < 300.5)).all()
    for mse in (rated.metrics["dev"]["mse"], history["dev"]["mse"]):
        assert mse == pytest.approx(np.mean((found - tips) ** 2), rel=1e-4)


def test_a_comparison_has_its_floor_and_its_examples_in_the_users_units(rated):
    outcome = outcome_of(rated._run, "test", None)
    assert outcome.scores["mse_constant"] == pytest.approx(100**2, rel=0.2)
    assert {case.label for case in outcome.cases} <= {100.5, 300.5}


def test_a_run_is_evaluated_without_its_file_and_on_the_rows_that_have_rationales(rated):
    assert rated.evaluate("test") == rated.metrics["test"]
    assert rated.metrics["test"]["token_recall_micro_everything"] == 1
    assert rated.metrics["test"]["token_precision_micro_everything"] == pytest.approx(
        0.18, abs=0.03
    )


def test_explain_takes_the_column_of_training(rated, capsys):
    Path("new.csv").write_text("text,what was said\nno,Fine soup\nno,\n")
    run_command("explain", f"--workdir={rated.workdir}", "--input=new.csv")
    out, err = capsys.readouterr()
    assert [json.loads(line)["text"] for line in out.splitlines()] == ["Fine soup", ""]
    assert "column 'what was said'" in err


def test_a_data_frame_is_explained_row_by_row(rated):
    frame = pandas.DataFrame({"Tip": [1, 2], "What was said": ["Fine", None]})
    for form in (frame, frame.to_dict("list"), frame.to_dict("records")):
        assert [e.text for e in rated.explain(form)] == ["Fine", ""]


def test_a_negative_number_stays_a_number_in_csv(rated):
    write_file([dataclasses.replace(rated.explain(["-a"])[0], label=-1.25)], Path("o.csv"))
    assert Path("o.csv").read_text().splitlines()[1].startswith("'-a,-1.25,")


def test_explain_finds_a_late_fault_before_it_explains_a_row(rated, capsys):
    Path("new.csv").write_text("id,text\n" + "1,soup\n" * 3000 + "1,2,3\n")
    with refused("line 3002"):
        run_command("explain", f"--workdir={rated.workdir}", "--input=new.csv")
    assert not capsys.readouterr().out


def test_lists_resume_their_own_run_and_other_rows_get_another():
    rows = [(example.text, example.label) for example in TOY[:40]]
    first = train(task=rows, method="full")
    assert train(task=rows, method="full").workdir == first.workdir
    with refused("rows of data are not those"):
        train(task=rows[1:], method="full", workdir=first.workdir)
    with refused("rows of data are not those"):
        train(task=[(t, "ab"[y]) for t, y in rows], method="full", workdir=first.workdir)
    assert settings(rows)[1] != settings(rows[1:])[1]


@pytest.mark.slow
def test_pairs_train_on_numbers_too():
    rows = [(example.text[:30], "Good soup.", example.label + 0.5) for example in TOY[:60]]
    model = train(task=rows, encoder=None, faithfulness_examples=None)
    assert 0.5 < model.explain([("a", "b")])[0].label < 1.5
    assert model.evaluate("dev") == model.metrics["dev"]
    assert_exports_the_same(model, [("a", "b")])


def test_the_recipe_follows_the_data():
    def rows(count, words=5, rare=2):
        return [(f"{i} " + "word " * words, int(i % rare == 0)) for i in range(count)]

    assert [settings(rows(n))[0].method.batch_size for n in (200, 2000, 9000)] == [8, 32, 128]
    usual = settings(rows(4000), linear=False)[0].flat()
    assert (usual["encoder"], usual["balance"], usual["training_words"]) == ("lstm", False, 0)
    assert settings(rows(200), linear=False)[0].method.epochs > usual["epochs"]
    assert settings(rows(200), epochs=2)[0].method.epochs == 2
    assert settings(rows(100, words=200), linear=False)[0].method.encoder == "conv"
    assert settings(rows(200, rare=10))[0].run.balance
    assert settings([*rows(200), ("long " * 999, 0)], split_seed=1)[0].run.training_words == 128


@pytest.mark.parametrize(("long", "words"), [(12, 512), (60, 4096)])
def test_no_share_of_long_texts_lifts_the_training_cap(long, words):
    rows = [(f"{i} " + "word " * (5000 if i < long else 9), i % 2) for i in range(long + 40)]
    run = settings(rows)[0].run
    assert run.training_words == words
    assert shorten(from_tokens(["word"] * 5000, 0), words).size == 4096


def test_a_rare_class_gets_as_many_seats_as_the_others():
    examples = [example._replace(label=int(i < 30)) for i, example in enumerate(TOY)]
    data = encode(examples, WordVocabulary([]))
    batches = TrainingBatches(data, 25, 0, class_quotas(data.labels, repeating=True))
    labels = np.concatenate([batch.labels[batch.real] for batch in batches.epoch(0)])
    assert np.bincount(labels).tolist() == [150, 150]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "toy", "text_column": "a"}, "only acts with a --task of your own"),
        ({"task": "toy", "dev_file": [("a", 1)]}, "only acts with a --task of your own"),
        ({"task": "a.csv", "sheet": "b"}, "only acts with an .xlsx"),
        ({"task": "a.csv", "encoding": "rot13"}, "name of an encoding"),
        ({"task": "data"}, "stands for data in Python"),
        ({"task": "reviews"}, "a file such as reviews.csv"),
    ],
)
def test_a_flag_without_effect_is_refused(options, message):
    with refused(message):
        jaxrat.train(**options)
    assert not Path("runs").exists()


def test_an_export_of_numbers_gives_the_same_results(rated):
    assert_exports_the_same(rated, TEXTS)


def test_the_documented_export_runs_with_only_jax(tiny_run):
    run_command("export", f"--workdir={tiny_run}", "--output=reviews_model")
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/runs.md").read_text(), re.S)
    Path("alone").mkdir()
    for name in ("jax", "jaxlib", "numpy", "scipy", "ml_dtypes", "opt_einsum", "flatbuffers"):
        home = Path(__import__(name).__file__).parent
        for path in (home, *home.parent.glob(f"{name}.libs")):
            Path("alone", path.name).symlink_to(path)
    program = f"{example}\nimport json\nprint(json.dumps(explain({TEXTS!r})))"
    done = subprocess.run(
        [sys.executable, "-S", "-c", program],
        env=os.environ | {"PYTHONPATH": "alone"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert_same_results(found, jaxrat.load(tiny_run).explain(TEXTS))
    with refused("is in the way"):
        run_command("export", f"--workdir={tiny_run}", "--output=reviews_model")


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("my card has not arrived and it is late", ENGLISH),
        ("очень хороший отзыв о ресторане", MULTILINGUAL),
        ("la comida no me gusta y llega tarde a casa", MULTILINGUAL),
        ("het eten was koud of te laat en dat is erg", MULTILINGUAL),
        ("味道不错但是送餐太慢", MULTILINGUAL),
    ],
)
def test_the_language_chooses_the_model(text, model):
    rows = [(f"{text} {i}", "ab"[i % 2]) for i in range(40)]
    assert settings(rows)[0].method.encoder == model
    assert settings(rows, method="a2r")[0].run.embeddings == model


def test_only_the_method_the_encoder_and_linear_choose_the_model():
    rows = [(f"the soup was cold, and my tea came at {i}", i % 2) for i in range(40)]

    def recipe(**options):
        run, method = config = settings(rows, **options)[0]
        return run.linear, method.encoder, method.finetune if config.pretrained else None

    for options in (
        *({}, {"epochs": 9, "hidden_size": 8}, {"selection": 0.2}, {"label_type": "number"}),
        *({"method": "full"}, {"method": "full", "clip_norm": 5.0}, {"unit": "sentence"}),
    ):
        assert recipe(**options) == (True, ENGLISH, "none")
    assert recipe(embeddings="random") == (True, None, None)
    assert recipe(encoder="hf:x", finetune="none") == (True, "hf:x", "none")
    assert recipe(encoder="hf:x") == (False, "hf:x", "all")
    assert recipe(linear=False) == recipe(encoder="lstm") == (False, "lstm", None)
    for name, value in {"budget": "text", "calibrate": False, "train_embeddings": True}.items():
        with refused(f"--{name} .* --nolinear"):
            recipe(**{name: value})
    with refused("--hidden_size only acts with --nolinear"):
        recipe(method="full", hidden_size=8)
    with refused("--finetune=2 needs --encoder"):
        recipe(finetune=2)
    with refused("--vote_weight only acts with --linear"):
        recipe(linear=False, vote_weight=1.0)


def test_a_share_that_phrases_cannot_meet_keeps_words():
    rows = [(f"the soup was cold, and my tea came at {i}", i % 2) for i in range(40)]
    chosen, most, few = (settings(rows, selection=share)[0].method for share in (None, 0.6, 0.2))
    assert (chosen.unit, most.unit, few.unit) == ("phrase", "phrase", "word")
    assert (promised_rate(chosen), promised_rate(most)) == (None, 0.6)


def test_built_in_tasks_get_the_unit_that_their_texts_and_share_need():
    units = [
        resolve({"linear": True, **options}).method.unit
        for options in ({"task": "sst"}, {"task": "sst", "selection": 0.2}, {"task": "beer"})
    ]
    assert units == ["phrase", "word", "sentence"]


@pytest.mark.parametrize("named", [{}, {"rationale_column": "rationale"}])
def test_gold_rationales_may_be_in_the_test_file_alone(named):
    rows = [{"text": f"the soup was cold {i}", "label": i % 2} for i in range(40)]
    test = [{"text": "my tea was fine", "label": 1, "rationale": "[[11, 15]]"}]
    _, corpus, _ = read_user_data(*set_aside({"task": rows, "test_file": test, **named}))
    assert corpus.splits["test"][0].rationale == (False, False, False, True)


def test_too_much_text_for_the_encoder_gets_its_word_vectors(monkeypatch):
    monkeypatch.setattr("jaxrat.config.presets._MOST_WORDS", {ENGLISH: 100})
    rows = [(f"the soup and my tea {i}", i % 2) for i in range(40)]
    assert settings(rows)[0].pretrained is None
    assert settings(rows, finetune="none")[0].method.encoder == ENGLISH
