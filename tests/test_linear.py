"""The recipe for users' texts: its features, its rate, gold rationales and several labels."""

import collections
import csv
import itertools
import json
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from conftest import assert_exports_the_same, refused, run_command
from sklearn.metrics import f1_score
from test_bert import saved_bert, with_narrow_table

import jaxrat
from jaxrat import steps
from jaxrat.core.examples import from_tokens
from jaxrat.core.groups import texts_of
from jaxrat.core.parts import scores_of
from jaxrat.core.targets.several import SeveralLabels, best_thresholds
from jaxrat.data.batching import encode, inference_batches
from jaxrat.data.tasks import DataConfig, load_corpus
from jaxrat.data.text.ngram_table import ngram_table, presence
from jaxrat.data.text.ngrams import BUCKETS
from jaxrat.data.text.vocabulary import NgramVocabulary, WordVocabulary, ngram_hashes
from jaxrat.methods.linear.predictor import tf_idf
from jaxrat.report import terminal
from jaxrat.report.explanation import Case
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.validation import cheapest_rate, threshold_for_gold

FILLER = ["the", "films", "a", "and", "it", "was", "my", "to", "with", "soup"]
CLUES = {"late": "delayed", "price": "overpriced", "staff": "rude"}
QUIET = {"quiet": True, "audit": False}
RANDOM = {"embeddings": "random", "embedding_size": 8, **QUIET}


def planted(words, rng):
    return " ".join(rng.permutation([*rng.choice(FILLER, 10 - len(words)), *words]))


def train(**options):
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        return jaxrat.train(**options)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """Several labels a text, under a transformer that knows none of the clues and is then gone."""
    folder, rng = tmp_path_factory.mktemp("tagged"), np.random.default_rng(0)
    tags = [[name for name in CLUES if rng.random() < 0.35] for _ in range(600)]
    rows = [{"text": planted([CLUES[name] for name in row], rng), "tags": row} for row in tags]
    model = with_narrow_table(saved_bert(folder / "bert")[0])
    options = {"encoder": f"hf:{model}", "finetune": "none", "pretrain": 2, "epochs": 1}
    options |= {"unit": "word", "selection": 0.2}
    train(task=rows, workdir=folder / "run", quiet=True, **options)
    shutil.rmtree(model)
    return jaxrat.load(folder / "run")


def test_tf_idf_under_gates_is_that_of_the_text_without_the_dropped_words():
    rng = np.random.default_rng(0)
    texts = [planted(["好吃", "Ünï"], rng).split() for _ in range(60)]
    table = ngram_table(texts, np.eye(2)[np.arange(60) % 2])
    data = encode([from_tokens(text, 0) for text in texts], NgramVocabulary(WordVocabulary([])))
    members, batch = next(inference_batches(data))
    gates = batch.valid & (rng.random(batch.valid.shape) < 0.6)
    rows, values = map(batch.packing.unpack, jax.jit(tf_idf)(table, batch, texts_of(batch), gates))
    for place, member in enumerate(members):
        kept = list(itertools.compress(texts[member], gates[place]))
        hashes = ngram_hashes(kept)
        counts = collections.Counter(table.rows[hashes[hashes > 0] % BUCKETS].tolist())
        for pair in itertools.pairwise(kept):
            [bucket] = set(presence([pair]).indices) - set(
                presence([[pair[0], "", pair[1]]]).indices
            )
            counts[table.rows[bucket]] += 1
        counted = np.bincount(list(counts), list(counts.values()), len(table.values))
        expected = counted * table.values / np.sqrt(max(counted @ table.values**2, 1))
        found = np.bincount(np.ravel(rows[place]), np.ravel(values[place]), len(table.values))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_many_classes_cost_no_ngram_its_weights(monkeypatch):
    monkeypatch.setattr("jaxrat.data.text.ngram_table._MOST_WEIGHTS", 2000)
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice([*"bcdghjkqvxz"], 5)) for _ in range(40)]
    rows = [(planted([name], rng), name) for name in names for _ in range(10)]
    model = train(task=rows, method="full", epochs=3, faithfulness_examples=0, **RANDOM)
    assert model.params["predictor"]["weights"]["ngrams"].shape[1] < 10
    assert [e.label for e in model.explain([f"the soup {name}" for name in names])] == names


def test_the_predictor_answers_as_it_would_to_the_highlights_alone(tagged):
    texts = ["the films was rude and delayed it a overpriced", "my soup was delayed to the films"]
    explained, trained = tagged.explain(texts), tagged._run.trained
    assert not any(all(e.mask) for e in explained)
    alone = [from_tokens(itertools.compress(e.tokens, e.mask), 0) for e in explained]
    members, batch = next(inference_batches(encode(alone, tagged._run.vocabulary)))
    logits = jax.jit(trained.method.predict)(trained.params, batch, None)
    logits = trained.extra["gain"] * logits + trained.extra["shift"][None]
    out = tagged.apply(tagged.params, tagged.encode(texts))
    np.testing.assert_allclose(logits[:2], out.logits[np.array(members)], atol=1e-4)
    np.testing.assert_allclose(out.probabilities[0], [*explained[0].probabilities.values()], 1e-4)


def test_each_label_has_its_own_highlight_from_words_that_the_encoder_lacks(tagged):
    assert tagged.metrics["test"]["macro_f1"] > 0.95
    both, none = tagged.explain(["it was delayed and the soup was overpriced", " ".join(FILLER)])
    found = {name: list(itertools.compress(both.tokens, z)) for name, z in both.masks.items()}
    assert (both.label, found) == (
        ["late", "price"],
        {"late": ["delayed"], "price": ["overpriced"]},
    )
    assert (none.label, none.masks) == ([], {})
    assert (
        tagged.audit["scores"]["macro_f1_reader"]
        > 0.9
        > tagged.audit["scores"]["macro_f1_reader_random"]
    )


def test_every_output_shows_each_labels_highlight(tagged, capsys):
    text = "it was delayed and the soup was overpriced"
    Path("new.csv").write_text(f"text\n{text}\n")
    for ending in ("csv", "html", "jsonl"):
        run_command(
            "explain", f"--workdir={tagged.workdir}", "--input=new.csv", f"--output=o.{ending}"
        )
    [row] = csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines())
    assert (row["label"], row["rationale"]) == ("late | price", "late: delayed | price: overpriced")
    assert '<mark class="phrase for">overpriced</mark>' in Path("o.html").read_text()
    assert json.loads(Path("o.jsonl").read_text())["masks"]["late"].index(True) == 2
    terminal.print_case(terminal.make_console(), Case(tagged.explain([text])[0]))
    assert "[+delayed]" in capsys.readouterr().out
    tagged.evaluate("dev", output="dev.jsonl")
    spans = [json.loads(line)["labels"] for line in Path("dev.jsonl").read_text().splitlines()]
    assert {name for each in spans for name in each} == set(CLUES)
    assert_exports_the_same(tagged, [text, "", "味道不错 rude"])


def test_frozen_weights_are_stored_once_and_outside_the_checkpoints(tagged):
    checkpoints = Checkpoints(tagged.workdir / "checkpoints")
    assert not any("layers" in name for name in checkpoints.read(checkpoints.best))
    with np.load(tagged.workdir / "vectors.npz") as arrays:
        assert arrays["frozen/layers/widen/weight"].shape == (2, 12, 8)


def test_several_labels_refuse_a_recipe_that_cannot_highlight_each():
    rows = [{"text": f"soup {i}", "tags": ["a", "b"][: 1 + i % 2]} for i in range(40)]
    with refused("needs the linear recipe.*Leave out --encoder.$"):
        jaxrat.train(task=rows, selection=0.2, encoder="gru")
    with refused("which has several labels per text. Choose one of: hardkuma, full"):
        jaxrat.train(task=rows, method="a2r")


def test_multi_label_scores_and_thresholds_agree_with_scikit_learn_and_a_search():
    rng = np.random.default_rng(0)
    labels = 1 * (rng.random((200, 3)) < [0.5, 0.2, 0.1])
    logits = labels + rng.normal(-1, 0.8, labels.shape)
    for column, threshold in enumerate(best_thresholds(logits, labels)):
        wanted, ys = labels[:, column], logits[:, column]
        searched = (2 * wanted @ (ys >= t) / (wanted.sum() + np.sum(ys >= t)) for t in ys)
        assert f1_score(wanted, ys > threshold) == pytest.approx(max(searched))
    target = SeveralLabels("abc").tuned(logits, labels)
    predicted, found = target.predicted(logits), scores_of(target.measures(labels, logits))
    for average in ("macro", "micro"):
        assert found[f"{average}_f1"] == pytest.approx(f1_score(labels, predicted, average=average))
    assert target.score(target.errors(labels, predicted)) == pytest.approx(found["macro_f1"])


@pytest.mark.parametrize(
    ("texts", "mistakes", "rate"),
    [
        (1000, {}, 0.25),
        (1000, {0.25: 5}, 0.25),  # That cost is within chance.
        (1000, {0.25: 50, 0.3: 20, 0.4: 1}, 0.4),
        (1000, {0.25: 50, 0.7: 50}, 0.8),  # A lucky lower rate does not count.
        (1000, {0.25: 50, 0.9: 10}, 1.0),
        (30, {0.25: 10}, 1.0),  # So few texts cannot show a cost to be small.
    ],
)
def test_the_rate_rises_only_if_the_first_is_clearly_costly(texts, mistakes, rate):
    def costs(share):
        return 1.0 * (np.arange(texts) < mistakes.get(share, 0))

    assert cheapest_rate(costs, 0.25, 1.0, 0.005) == rate


def test_a_few_marked_rows_teach_the_selector_and_each_text_keeps_what_it_needs(capsys):
    rng, rows = np.random.default_rng(0), []
    for i in range(500):  # People mark the clue, and also words that say nothing of the label.
        text = planted([("delayed", "superb")[i % 2], *["very"] * (i % 5)], rng)
        mask = [int(word not in FILLER) for word in text.split()]
        rows.append({"text": text, "label": i % 2, "rationale": mask if i < 150 else None})
    options = RANDOM | {"quiet": False, "faithfulness_examples": 0, "embedding_size": 32}
    model = train(task=rows, rationale_weight=1, pretrain=1, **options)
    assert "training rows teach the selector" in capsys.readouterr().err
    assert model.metrics["test"]["token_f1_mean"] > 0.95
    explained = model.explain(["the soup was very very very superb and it", "it was a superb soup"])
    assert sorted(np.argsort(explained[0].scores)[-4:]) == [3, 4, 5, 6]
    assert all(explained[0].mask[3:7]) and sum(explained[1].mask) == 1
    rows[0]["rationale"] = rows[1]["rationale"] = rows[2]["rationale"] = None
    with refused("rows of data are not those"):
        train(task=rows, rationale_weight=1, pretrain=1, workdir=model.workdir, **options)
    with refused("needs training rows with gold rationales"):
        jaxrat.train(task=[(r["text"], r["label"]) for r in rows], rationale_weight=1, **RANDOM)


def test_the_threshold_for_marks_is_judged_on_the_marked_texts_alone():
    scores, marks = np.array([0.9, 0.3, 0.1, 0.2, 0.25]), np.array([1, 1, 0, -1, -1])
    assert threshold_for_gold(scores, marks, np.array([3, 2])) == pytest.approx(0.2)
    assert threshold_for_gold(scores, np.full(5, -1), np.array([3, 2])) == 0.5


@pytest.mark.parametrize(("make", "outputs"), [(steps.hardkuma, 2), (steps.bernoulli, 1)])
def test_steps_learn_from_marks(make, outputs):
    ids = np.random.default_rng(0).integers(0, 5, (32, 10))
    valid, labels = np.ones(ids.shape, bool), np.arange(32) % 2
    marks = np.where(np.arange(32)[:, None] < 4, ids == 3, -1)
    players = (lambda p, ids, *_: p[ids]), (lambda p, ids, gates, key: 0 * gates[:, :2] + p[None])
    trainer = make(*players, optax.adam(0.1), selection=0.2, rationale_weight=1.0)
    params = {"selector": np.zeros((5, outputs), "f4"), "predictor": np.zeros(2, "f4")}
    state, step = trainer.init(params, jax.random.key(0)), jax.jit(trainer.step)
    for _ in range(60):
        state, _ = step(state, ids, valid, labels, marks)
    np.testing.assert_array_equal(trainer.explain(state, ids, valid).scores > 0.5, ids == 3)
    with refused("needs `marks`"):
        trainer.step(state, ids, valid, labels)


def test_offline_the_run_says_what_it_needs_and_how_to_do_without(dead_url, hub_at):
    hub_at(dead_url)
    with refused("all-MiniLM-L6-v2.*no connection.*--embeddings=random"):
        jaxrat.train(task=[(f"the soup and my tea {i}", i % 2) for i in range(40)])
    assert not Path("runs").exists()


def test_hatexplain_has_the_majoritys_label_and_every_annotators_marks(tmp_path):
    def post(name, labels, masks):
        people = [{"label": label} for label in labels]
        return {"post_id": name, "annotators": people, "rationales": masks, "post_tokens": [*"abc"]}

    posts = [
        post("x", ["normal", "hatespeech", "hatespeech"], [[1, 0, 0], [0, 0, 1, 0]]),
        post("y", ["normal", "offensive", "normal"], []),
    ]
    (folder := tmp_path / "hatexplain").mkdir()
    (folder / "dataset.json").write_text(json.dumps({p["post_id"]: p for p in posts}, indent=1))
    (folder / "post_id_divisions.json").write_text('{"train": ["x"], "val": ["y"], "test": ["x"]}')
    corpus = load_corpus(DataConfig(task="hatexplain"), tmp_path)
    found = [
        (corpus.labels[e.label], e.rationale) for s in ("train", "dev") for e in corpus.splits[s]
    ]
    assert found == [("hatespeech", (True, False, True)), ("normal", None)]
