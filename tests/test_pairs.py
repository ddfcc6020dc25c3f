"""Pairs: HardKuma attention, the decomposable model, SNLI's files, and explanations."""

import csv
import gzip
import io
import json
import re
import warnings
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import assert_exports_the_same, corpus_of, refused, run_command, shared, write_file
from scipy.spatial.distance import cdist
from scipy.special import softmax
from texts import assert_lowers_for_accelerators, packed, random_table, random_texts

import jaxrat
from jaxrat import samplers
from jaxrat.attention import HardKumaAttention
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.data.datasets import snli
from jaxrat.data.downloads import Download
from jaxrat.data.input_kinds import PAIRS
from jaxrat.data.text.vocabulary import WordVocabulary, vocabulary_from_json
from jaxrat.evaluation.inference import infer
from jaxrat.methods import PAIR_METHODS
from jaxrat.training.step import initial_weights

KEY, TABLE = jax.random.key(0), random_table(5)
SIDES = [(3, 2), (2, 4), (5, 3)]
DATA = random_texts([sum(sides) for sides in SIDES])._replace(
    sentences=np.concatenate([np.repeat([0, 1], sides) for sides in SIDES]), kind=PAIRS
)
BATCH = packed(DATA, [[0, 1], [2]], steps=12, spare=1)
ROW = {"gold_label": "neutral", "sentence1": "A dog doesn't run.", "sentence2": "It rests"}


def build(name, **options):
    run, config = resolve({"method": name, "task": "snli", "hidden_size": 6, **options})
    return run.recipe.build(config, Problem(3, 5, steps_per_epoch=10))


def feed_forward(weights, x):
    for layer in weights.values():
        x = np.maximum(x @ layer["kernel"] + layer["bias"], 0)
    return x


def shapes(weights, rows, columns):
    return (
        np.logaddexp(0, feed_forward(weights[f], rows) @ feed_forward(weights[f], columns).T)
        for f in ("f_a", "f_b")
    )


def test_the_module_draws_each_allowed_cell_from_its_hardkuma():
    queries, keys = np.float32(np.random.default_rng(0).normal(size=(2, 4, 3)))
    attention, mask = HardKumaAttention(features=5, matching=False), np.arange(4) < 3
    variables = jax.device_get(attention.init(KEY, queries, keys))
    a, b = shapes(variables["params"], queries, keys)
    p_zero = np.where(mask, 1 - (1 - (1 / 12) ** a) ** b, 1)

    def draw(key):
        return attention.apply(variables, queries, keys, mask, rngs={"gates": key})

    cells = jax.device_get(jax.jit(jax.vmap(draw))(jax.random.split(KEY, 20_000)))
    np.testing.assert_allclose(cells.p_zero[0], p_zero, atol=1e-5)
    np.testing.assert_allclose((cells.weights == 0).mean(0), p_zero, atol=0.01)
    cut = np.median(1 - p_zero)
    settled = attention.apply(variables, queries, keys, mask, deterministic=True, threshold=cut)
    np.testing.assert_array_equal(settled.weights > 0, 1 - p_zero > cut)


def test_with_matching_one_score_gives_both_shapes_and_equal_words_start_linked():
    words = np.float32(np.random.default_rng(0).normal(size=(4, 64)))
    attention = HardKumaAttention(features=5)
    variables = jax.device_get(attention.init(KEY, words, words[:3]))
    f = feed_forward(variables["params"]["t"]["f"], words)
    t = (f @ f.T / 5**0.5 + 10 * (1 - cdist(words, words, "cosine")) - 3)[:, :3]
    p_zero = attention.apply(variables, words, words[:3], deterministic=True).p_zero
    expected = 1 - (1 - (1 / 12) ** np.logaddexp(0, t)) ** np.logaddexp(0, -t).clip(1e-3)
    np.testing.assert_allclose(p_zero, expected, atol=1e-4)
    assert p_zero.argmin(0).tolist() == [0, 1, 2]


def test_cells_can_close_on_wide_normalised_inputs():
    queries, keys = np.float32(np.random.default_rng(0).normal(size=(2, 6, 256)))
    attention = HardKumaAttention()
    variables = jax.jit(attention.init)(KEY, queries, keys)
    cells = jax.jit(attention.apply)(variables, queries, keys, rngs={"gates": KEY})
    assert 0.1 < cells.p_zero.mean() < 0.9


@pytest.mark.parametrize("name", PAIR_METHODS)
def test_packed_pairs_give_what_the_model_gives_each_pair_alone(name):
    method = build(name, preset="paper", dropout=0.0)
    params, extra = jax.device_get(initial_weights(method, 0, TABLE, BATCH))
    rng = np.random.default_rng(0)
    layers = params["predictor"]
    layers = jax.tree.map(lambda x: x + np.float32(rng.normal(0, 0.3, x.shape)), layers)
    params = {"predictor": layers, "embeddings": jnp.array(TABLE)}
    found = infer(lambda batch: jax.jit(method.explain)(params, extra, batch), DATA)

    rates = []
    for ids, (rows, _), prediction in zip(
        np.split(DATA.ids, DATA.starts[1:]), SIDES, found, strict=True
    ):
        vectors = TABLE[ids[:, 0]] / np.linalg.norm(TABLE[ids[:, 0]], axis=1, keepdims=True)
        p, h = np.split(vectors @ layers["project"]["kernel"] + layers["project"]["bias"], [rows])
        if name == "attention":
            e = feed_forward(layers["attend"], p) @ feed_forward(layers["attend"], h).T
            to_h, to_p = softmax(e, axis=1), softmax(e.T, axis=1)
        else:
            a, b = shapes(layers["attend"], p, h)
            to_h = np.asarray(jax.jit(samplers.hardkuma_deterministic)(a, b))
            to_p = to_h.T
            rates.append(np.mean((1 - (1 / 12) ** a) ** b))
        sides = np.hstack([p, to_h @ h]), np.hstack([h, to_p @ p])
        sums = np.concatenate([feed_forward(layers["compare"], side).sum(0) for side in sides])
        logits = feed_forward(layers["aggregate"], sums) @ layers["head"]["kernel"]
        np.testing.assert_allclose(prediction.gates, to_h.ravel(), atol=1e-5)
        np.testing.assert_allclose(prediction.logits, logits, rtol=1e-4, atol=1e-4)
    if rates:
        _, (_, info) = jax.jit(method.stages[0].updates[0].loss)(params, extra, BATCH, KEY, 0)
        assert info["selection"] == pytest.approx(np.mean(rates), abs=1e-5)


@pytest.mark.parametrize("name", PAIR_METHODS)
def test_a_step_on_pairs_lowers_for_accelerators(name):
    assert_lowers_for_accelerators(build(name), TABLE, BATCH)


def test_unknown_words_share_buckets_by_their_md5_also_after_saving():
    saved = WordVocabulary(["known"], buckets=100).to_json()
    vocabulary = vocabulary_from_json(json.loads(json.dumps(saved)))
    md5_of_abc = 0x900150983CD24FB0D6963F7D28E17F72  # From RFC 1321.
    assert vocabulary.encode(["Known", "abc"]).ravel().tolist() == [101, 1 + md5_of_abc % 100]
    assert set(vocabulary.encode([f"w{i}" for i in range(2000)]).ravel()) == set(range(1, 101))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_splits(folder, text):
    (folder / "snli").mkdir(parents=True)
    for split in ("train", "dev", "test"):
        (folder / f"snli/snli_1.0_{split}.jsonl.gz").write_bytes(gzip.compress(text.encode()))


def test_snli_is_downloaded_and_rows_without_a_label_are_counted(server, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packing:
        for count, split in enumerate(("train", "dev", "test")):
            rows = [ROW] + [ROW | {"gold_label": "-"}] * count
            packing.writestr(f"snli_1.0/snli_1.0_{split}.jsonl", lines(*rows))
    server.files["/snli_1.0.zip"] = archive.getvalue()
    monkeypatch.setattr(snli, "ARCHIVE", Download(server.url + "/snli_1.0.zip"))
    corpus = corpus_of("snli", tmp_path)
    [example] = corpus.splits["test"]
    assert example.tokens == ["", "A", "dog", "does", "n't", "run", ".", "", "It", "rests"]
    assert (example.boundary, corpus.labels[example.label]) == (7, "neutral")
    assert "0 of train, 1 of dev, 2 of test" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"gold_label": "neutral", "sentence1": "a"}, '"sentence2" is missing'),
        (ROW | {"sentence1": " "}, '"sentence1" is empty'),
        (ROW | {"sentence2": None}, '"sentence2" is null'),
        (ROW | {"gold_label": "maybe"}, '"gold_label" is "maybe"'),
    ],
)
def test_a_bad_pair_is_named_with_its_line(tmp_path, row, message):
    write_splits(tmp_path, lines(ROW, row))
    with refused(f"train.jsonl.gz, line 2: {message}"):
        corpus_of("snli", tmp_path)


def test_the_real_snli_has_the_published_counts():
    corpus = corpus_of("snli", shared("data"))
    assert [len(corpus.splits[name]) for name in ("dev", "test")] == [9842, 9824]
    assert "158 of dev, 176 of test" in corpus.notes[-1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The label says whether the hypothesis's noun is in the premise, so only a link can tell."""
    rng, rows, folder = np.random.default_rng(0), [], tmp_path_factory.mktemp("pairs")
    for i in range(600):
        nouns = rng.permutation(["cat", "dog", "owl", "fox", "elk", "bee"])
        premise = " ".join(rng.permutation([*nouns[:3], "runs", "far"]))
        label, noun = ("entailment", nouns[0]) if i % 2 else ("neutral", nouns[3])
        rows.append({"gold_label": label, "sentence1": premise, "sentence2": f"one {noun}"})
    write_splits(folder, lines(*rows))
    options = {"embeddings": "random", "embedding_size": 16, "hidden_size": 32, "dropout": 0.0}
    options |= {"epochs": 5, "batch_size": 8, "warmup": 0.0, "average_decay": 0.0}
    with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
        return jaxrat.train(task="snli", data_dir=folder, workdir=folder / "run", **options)


def test_hardkuma_learns_to_match_words_with_a_tenth_of_the_cells(model):
    assert model.metrics["test"]["accuracy"] > 0.9
    assert model.metrics["test"]["selected"] == pytest.approx(0.1, abs=0.02)
    assert (model.workdir / "report.html").read_text().count('class="matrix"') >= 20


def test_a_pair_is_explained_by_a_matrix_and_its_text_stays_text(model, tmp_path):
    pairs = [("=cat <b>\truns", " one  cat\x1b"), ["owl " * 70, "elk"]]
    first, _ = explanations = model.explain(pairs)
    for pair, e in zip(pairs, explanations, strict=True):
        assert e.text == tuple(pair)
        for text, tokens, offsets in zip(e.text, e.tokens, e.offsets, strict=True):
            assert [text[start:end] for start, end in offsets] == tokens
        assert np.shape(e.alignment) == np.shape(e.scores) == tuple(map(len, e.tokens))
        np.testing.assert_array_equal(e.mask, np.array(e.alignment) > 0)
    first.alignment[2][2] = 0.87
    page = first._repr_html_()
    assert re.search(r'"row">cat</th>(<td[^>]*>\d*</td>){2}<td[^>]*>87<', page)
    assert "&lt;" in page
    assert "\x1b" not in page
    write_file(explanations, tmp_path / "out.csv")
    row = next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert row["premise"] == "'=cat <b>\truns"
    assert "cat ~ cat 0.87" in row["rationale"]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (("a premise", "a hypothesis"), r"item 1 is not one. For one pair, pass \[\("),
        ([("a", "b", "c")], "item 1 is not one"),
        ([("a", "b"), ("a", " ")], "hypothesis of pair 2 is empty"),
        ([(None, "b")], "premise of pair 1 is a NoneType"),
    ],
)
def test_what_is_not_a_list_of_pairs_is_refused(model, pairs, message):
    with refused(message):
        model.explain(pairs)


@pytest.mark.parametrize(
    ("line", "message"),
    [("cat", "no tab"), ("a\tb\tc", "2 tabs"), ("cat\t ", "hypothesis is"), ("\na\tb", "empty")],
)
def test_a_bad_line_of_pairs_is_named(model, tmp_path, monkeypatch, line, message):
    monkeypatch.setattr("jaxrat.run.load.load_run_or_export", lambda *_: model._run)
    (tmp_path / "in.txt").write_text(f"cat runs\tone cat\n{line}\n")
    with refused(f"in.txt, line 2: .*{message}"):
        run_command("explain", "--workdir=run", "--input=in.txt")


def test_an_export_gives_the_same_links(model):
    export = assert_exports_the_same(model, [("cat runs", "one cat"), ("owl " * 70, "elk")])
    for bad in (("a", " "), ("a", "b", "c"), {"premise": "a", "hypothesis": "b"}):
        with pytest.raises(ValueError, match="two strings"):
            export.explain([bad])


def test_the_command_explains_one_pair(model, monkeypatch, capsys):
    monkeypatch.setattr("jaxrat.run.load.load_run_or_export", lambda *_: model._run)
    run_command("explain", "--workdir=run", "--premise=cat runs", "--hypothesis=one cat")
    assert json.loads(capsys.readouterr().out)["tokens"] == [
        ["", "cat", "runs"],
        ["", "one", "cat"],
    ]
    with refused("Give --premise and --hypothesis"):
        run_command("explain", "--workdir=run", "--text=cat")
