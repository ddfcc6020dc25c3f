"""Pretrained encoders: the weights, the layout of pieces, and a run that needs no model after."""

import functools
import json
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from conftest import assert_exports_the_same, contents, refused
from scipy.special import erf, softmax
from texts import assert_lowers_for_accelerators

import jaxrat
from jaxrat.config.resolve import resolve
from jaxrat.core.examples import from_tokens
from jaxrat.core.method import Problem
from jaxrat.data.batching import TrainingBatches, encode, inference_batches
from jaxrat.data.text.embeddings import model_embeddings
from jaxrat.pretrained.transformer import Bert
from jaxrat.pretrained.weights import read_architecture, read_weights

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "film", "the", "##s", "##y", "."]
TEXTS = ["the films .", "a filmsy film", "a", "", "the film . " * 3 + "filmsys " * 4 + "a"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 12, "max_position_embeddings": 14, "model_type": "bert"}
LAYER = {f"attention.self.{name}": (8, 8) for name in ("query", "key", "value")}
LAYER |= {"attention.output.dense": (8, 8), "intermediate.dense": (12, 8), "output.dense": (8, 12)}
LAYER |= {"attention.output.LayerNorm": (8,), "output.LayerNorm": (8,)}


@pytest.fixture
def model(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "bert"
    parts = {f"encoder.layer.{i}.{name}": shape for i in (0, 1) for name, shape in LAYER.items()}
    parts["embeddings.LayerNorm"] = (8,)
    shapes = {f"{name}.weight": shape for name, shape in parts.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in parts.items()}
    for name, rows in {"word": len(PIECES), "position": 14, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings.weight"] = (rows, 8)
    tensors = {name: np.float32(rng.normal(0, 0.7, shape)) for name, shape in shapes.items()}
    saved = {"bert." + k.replace("Norm.weight", "Norm.gamma"): v for k, v in tensors.items()}
    folder.mkdir()
    safetensors.numpy.save_file(saved, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    (folder / "config.json").write_text(json.dumps(SIZES))
    return folder, functools.partial(plain_bert, tensors)


def plain_bert(tensors, ids):
    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    x = norm("embeddings", sum(tensors[f"embeddings.{k}_embeddings.weight"][rows[k]] for k in rows))
    for at in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (dense(f"{at}.attention.self.{name}", x) for name in ("query", "key", "value"))
        heads = [softmax(q[:, h] @ k[:, h].T / 2, -1) @ v[:, h] for h in (np.s_[:4], np.s_[4:])]
        at_output = f"{at}.attention.output"
        x = norm(at_output, x + dense(f"{at_output}.dense", np.hstack(heads)))
        wide = dense(f"{at}.intermediate.dense", x)
        x = norm(
            f"{at}.output", x + dense(f"{at}.output.dense", wide * (1 + erf(wide / 2**0.5)) / 2)
        )
    return x


def assert_matches(folder, reference, texts, *, training, dropped=()):
    """Each word's state is its pieces' mean, with each window of each text read alone."""
    (vocabulary, table), name = model_embeddings(str(folder), by_piece=True), str(folder)
    data = encode([from_tokens(text.split(), i) for i, text in enumerate(texts)], vocabulary)
    sizes, weights = read_architecture(name), {"bert": read_weights(name)}
    cls, sep, mask = map(vocabulary.piece, ("[CLS]", "[SEP]", "[MASK]"))
    [batch] = (
        TrainingBatches(data, 9, 0).epoch(0) if training else [next(inference_batches(data))[1]]
    )
    gates = np.float32(batch.valid & ~np.isin(np.arange(batch.valid.shape[1]), dropped))

    @jax.jit
    def read(weights, table, batch):
        vectors = table[batch.packing.pack(batch.ids)]
        return batch.packing.unpack(
            Bert(sizes, 0.0).apply({"params": weights}, vectors, batch, gates)
        )

    states, span = np.asarray(read(weights, table, batch)), sizes.positions - 2
    for row in np.flatnonzero(batch.valid.any(-1)):
        words = [ids[ids > 0] - 1 for ids in vocabulary.encode(texts[batch.labels[row]].split())]
        words = [[mask] if i in dropped else ids for i, ids in enumerate(words)]
        ids = np.concatenate(words)
        windows = [[cls, *ids[i : i + span], sep] for i in range(0, len(ids), span)]
        pieces = np.vstack([reference(window)[1:-1] for window in windows])
        means = [own.mean(0) for own in np.split(pieces, np.cumsum(list(map(len, words)))[:-1])]
        np.testing.assert_allclose(states[row, : len(words)], means, atol=1e-4)


def test_texts_that_share_a_row_are_read_as_if_alone(model):
    assert_matches(*model, [*TEXTS[:4], "filmsy films filmsy", "a ."], training=True)


def test_a_long_text_is_read_in_windows_and_a_dropped_word_is_one_mask(model):
    assert_matches(*model, TEXTS, training=False, dropped=[1, 10])


@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.slow),
        pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.slow),
    ],
)
def test_real_models_match_transformers(name):
    torch, transformers = (pytest.importorskip(module) for module in ("torch", "transformers"))
    theirs = transformers.AutoModel.from_pretrained(name).eval()

    def reference(ids):
        return theirs(torch.tensor([ids])).last_hidden_state[0].detach().numpy()

    texts = ["A gorgeous , unfunny film .", "Coughs and sputters", "the plot " * 270]
    assert_matches(name, reference, texts[:2], training=True)
    if "L-2" in name:
        assert_matches(name, reference, texts, training=True)


def test_the_special_tokens_are_those_that_the_config_names(model):
    usual = read_weights(str(model[0]))["specials"]
    (model[0] / "tokenizer_config.json").write_text('{"cls_token": "[SEP]", "sep_token": "[CLS]"}')
    named = read_weights(str(model[0]))["specials"]
    np.testing.assert_array_equal(named, usual[[1, 0, 2]])


@pytest.mark.parametrize("name", ["bernoulli", pytest.param("seat", marks=pytest.mark.slow)])
def test_a_step_with_bert_lowers_for_accelerators(model, name):
    folder = str(model[0])
    vocabulary, table = model_embeddings(folder, by_piece=True)
    data = encode([from_tokens(text.split(), 0) for text in TEXTS], vocabulary)
    run, config = resolve({"method": name, "task": "emotion", "encoder": f"hf:{folder}"})
    problem = Problem(2, 8, 3, pretrained=read_architecture(folder))
    batch = next(TrainingBatches(data, 9, 0).epoch(0))
    assert_lowers_for_accelerators(run.recipe.build(config, problem), table, batch)


def test_both_players_start_from_the_weights_and_the_run_then_needs_no_model(model):
    folder, options = model[0], {"max_examples": 20, "epochs": 1, "faithfulness_examples": 0}
    weights = read_weights(str(folder))
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        jaxrat.train(
            task="toy", encoder=f"hf:{folder}", workdir="run", quiet=True, audit=False, **options
        )
    shutil.rmtree(folder)
    run = jaxrat.load("run")
    for player in ("selector", "predictor"):
        found = run._run.trained.params[player]["encoder"]["bert"]["layers"]["widen"]["weight"]
        assert 0 < np.abs(found - weights["layers"]["widen"]["weight"]).max() < 1e-3
    [e] = run.explain([TEXTS[-1]])
    assert len(e.scores) == len(e.tokens) == 14
    package = assert_exports_the_same(run, TEXTS[:-1])
    assert not any(
        bytes(folder) in held for held in contents(Path(package.__file__).parent).values()
    )
    with pytest.warns(UserWarning, match="cut after 9 words"):
        package.explain([TEXTS[-1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "is a gpt2 model, but --encoder takes plain BERT"),
        ({"hidden_act": "relu"}, "has the hidden_act relu"),
        ({"num_hidden_layers": 3}, "has no encoder.layer.2.attention"),
        ({"intermediate_size": 16}, "of the size that its config.json gives"),
        ({"num_attention_heads": 3}, "config.json is damaged"),
        ({"hidden_size": float("inf")}, "config.json is damaged"),
        ({"hidden_size": None}, "config.json is damaged"),
    ],
)
def test_an_unsupported_model_is_refused_before_a_folder_is_made(model, tmp_path, change, message):
    (model[0] / "config.json").write_text(json.dumps(SIZES | change))
    with refused(message):
        jaxrat.train(task="toy", encoder=f"hf:{model[0]}", workdir="run")
    assert not (tmp_path / "run").exists()
