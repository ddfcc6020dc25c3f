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
from jaxrat.pretrained.embeddings import model_embeddings
from jaxrat.pretrained.transformer import SharedWeights, Transformer, frozen_states
from jaxrat.pretrained.weights import learning_rate, read_architecture, read_weights, split_weights

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "film", "the", "##s", "##y", "."]
TEXTS = ["the films .", "a filmsy film", "a", "", "the film . " * 3 + "filmsys " * 4 + "a"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 12, "max_position_embeddings": 14, "model_type": "bert"}
LAYER = {f"attention.self.{name}": (8, 8) for name in ("query", "key", "value")}
LAYER |= {"attention.output.dense": (8, 8), "intermediate.dense": (12, 8), "output.dense": (8, 12)}
LAYER |= {"attention.output.LayerNorm": (8,), "output.LayerNorm": (8,)}


@pytest.fixture
def model(tmp_path):
    return saved_bert(tmp_path / "bert")


def saved_bert(folder):
    rng = np.random.default_rng(0)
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


def with_narrow_table(folder):
    """Turns a saved BERT into an ELECTRA, whose table is narrower than its states."""
    tensors = safetensors.numpy.load_file(path := folder / "model.safetensors")
    tensors = {k: v[..., :6].copy() if ".embeddings." in k else v for k, v in tensors.items()}
    tensors["bert.embeddings_project.weight"] = np.eye(8, 6, dtype=np.float32)
    tensors["bert.embeddings_project.bias"] = np.zeros(8, np.float32)
    safetensors.numpy.save_file(tensors, path)
    config = SIZES | {"model_type": "electra", "embedding_size": 6}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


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


def assert_matches(folder, reference, texts, *, training, dropped=(), cuts=False, tuned=None):
    """Checks that each word's state is its pieces' mean, with each window read alone."""
    sizes = read_architecture(name := str(folder))
    vocabulary, table, _ = model_embeddings(name, sizes.positions)
    data = encode([from_tokens(text.split(), i) for i, text in enumerate(texts)], vocabulary)
    frozen, learning = split_weights(read_weights(name), tuned)
    of_bert = vocabulary.piece("<s>") is None  # MPNet has both kinds of special token.
    special_tokens = ("[CLS]", "[SEP]", "[MASK]") if of_bert else ("<s>", "</s>", "<mask>")
    cls, sep, mask = map(vocabulary.piece, special_tokens)
    [batch] = (
        TrainingBatches(data, 9, 0).epoch(0) if training else [next(inference_batches(data))[1]]
    )
    gates = np.float32(batch.valid & ~np.isin(np.arange(batch.valid.shape[1]), dropped))

    @jax.jit
    def read(learning, source, batch):
        if frozen and not dropped:
            batch = batch._replace(frozen=frozen_states(sizes, source, batch))
        network = Transformer(sizes, tuned=tuned, cuts=cuts)
        found = network.apply(
            {"params": {"bert": learning}}, source, batch, gates if dropped else None
        )
        return batch.packing.unpack(found.words), found.texts

    (states, summaries), span = (
        jax.device_get(read(learning, SharedWeights(table, frozen), batch)),
        sizes.positions - 2,
    )
    for row in np.flatnonzero(batch.valid.any(-1)):
        words = [ids[ids > 0] - 1 for ids in vocabulary.encode(texts[batch.labels[row]].split())]
        words = {i: [mask] if i in dropped else ids for i, ids in enumerate(words)}
        words = {i: ids for i, ids in words.items() if not (cuts and i in dropped)}
        ids = np.concatenate(list(words.values()))
        windows = [reference([cls, *ids[i : i + span], sep]) for i in range(0, len(ids), span)]
        pieces = np.vstack([window[1:-1] for window in windows])
        cuts_at = np.cumsum(list(map(len, words.values())))[:-1]
        means = [word.mean(0) for word in np.split(pieces, cuts_at)]
        np.testing.assert_allclose(states[row, list(words)], means, atol=1e-4)
        if cuts or not dropped:
            pooled = {"mean": np.vstack(windows).mean(0), "max": np.vstack(windows).max(0)}
            pooled["cls"] = np.mean([window[0] for window in windows], 0)
            np.testing.assert_allclose(summaries[row], pooled[sizes.pooling], atol=1e-4)


def in_transformers(theirs):
    torch = pytest.importorskip("torch")
    return lambda ids: theirs(torch.tensor([ids])).last_hidden_state[0].detach().numpy()


@pytest.mark.parametrize("tuned", [0, 1])
def test_frozen_layers_that_were_computed_beforehand_change_nothing(model, tuned):
    assert_matches(*model, TEXTS, training=tuned == 1, tuned=tuned)


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "max_tokens"])
def test_a_word_that_is_cut_leaves_no_trace_and_a_model_brings_its_pooling(model, pooling):
    (model[0] / "1_Pooling").mkdir()
    (model[0] / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    assert read_architecture(str(model[0])).pooling == pooling.partition("_")[0]
    assert_matches(*model, TEXTS, training=False, dropped=[1, 10], cuts=True)


def test_a_long_word_is_read_whole(model):
    vocabulary = model_embeddings(str(model[0]), 14).vocabulary
    assert np.count_nonzero(vocabulary.encode(["film" + "sy" * 15])) == 31
    assert_matches(*model, ["a film" + "sy" * 15 + " ."], training=False)


DEBERTA = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
DEBERTA |= {"norm_rel_ebd": "layer_norm", "position_buckets": 8, "pos_att_type": "p2c|c2p"}
MODERNBERT = {"local_attention": 6, "global_attn_every_n_layers": 2, "pad_token_id": 0}
MODERNBERT |= {f"{name}_token_id": 2 for name in ("bos", "eos", "cls", "sep")}
ALBERT = {"embedding_size": 6, "num_hidden_groups": 2}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("distilbert", {"hidden_dim": 12}),
        ("roberta", {}),
        ("camembert", {"type_vocab_size": 1, "pad_token_id": 0, "hidden_act": "relu"}),
        ("albert", ALBERT),
        ("mpnet", {}),
        ("deberta-v2", DEBERTA),
        ("modernbert", MODERNBERT),
    ],
)
def test_each_family_matches_transformers_from_shards_with_a_head(tmp_path, kind, settings):
    torch, transformers = (pytest.importorskip(module) for module in ("torch", "transformers"))
    sizes = SIZES | {"model_type": kind, "max_position_embeddings": 150, "num_hidden_layers": 3}
    config = transformers.AutoConfig.for_model(**sizes, vocab_size=len(PIECES), **settings)
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for weight in theirs.parameters():
        weight.data.normal_(0, 0.5)
    theirs.save_pretrained(tmp_path, max_shard_size=3000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES))
    texts = [*TEXTS, " ".join(np.random.default_rng(0).choice(["a", "films", "the", "."], 130))]
    assert_matches(tmp_path, in_transformers(theirs.base_model), texts, training=True, tuned=1)


def test_a_narrow_model_gets_a_higher_learning_rate(model):
    base = read_architecture(str(model[0]))._replace(size=768)
    assert [learning_rate(base._replace(size=n)) for n in (128, 384, 768)] == [5e-4, 9e-5, 3e-5]
    assert learning_rate(base._replace(family="roberta")) == 2e-5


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
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
        pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.slow),
        pytest.param("albert/albert-base-v2", marks=pytest.mark.slow),
    ],
)
def test_real_models_match_transformers(name):
    theirs = pytest.importorskip("transformers").AutoModel.from_pretrained(name).eval()
    reference = in_transformers(theirs)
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
@pytest.mark.slow
def test_a_step_with_bert_lowers_for_accelerators(model, name):
    folder = str(model[0])
    vocabulary, table, _ = model_embeddings(folder, 14)
    data = encode([from_tokens(text.split(), 0) for text in TEXTS], vocabulary)
    run, config = resolve({"method": name, "task": "emotion", "encoder": f"hf:{folder}"})
    problem = Problem(2, 8, 3, pretrained=read_architecture(folder))
    batch = next(TrainingBatches(data, 9, 0).epoch(0))
    assert_lowers_for_accelerators(run.recipe.build(config, problem), table, batch)


@pytest.mark.slow
def test_both_players_start_from_the_weights_and_the_run_then_needs_no_model(model):
    folder = with_narrow_table(model[0])
    options = {"max_examples": 20, "epochs": 1, "faithfulness_examples": 0}
    options |= {"finetune": 1, "pretrain": 1}
    weights = read_weights(str(folder))
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        jaxrat.train(
            task="toy", encoder=f"hf:{folder}", workdir="run", quiet=True, audit=False, **options
        )
    shutil.rmtree(folder)
    run = jaxrat.load("run")
    for player in ("selector", "predictor"):
        found = run._run.trained.params[player]["encoder"]["bert"]["layers"]["widen"]["weight"]
        assert 0 < np.abs(found - weights["layers"]["widen"]["weight"][1:]).max() < 3e-3
    assert len(found) == 1  # The frozen layer is in no checkpoint.
    frozen = run.params["frozen"]["layers"]["widen"]["weight"]
    np.testing.assert_array_equal(frozen, weights["layers"]["widen"]["weight"][:1])
    [e] = run.explain([TEXTS[-1]])
    assert len(e.scores) == len(e.tokens) == 14
    package = assert_exports_the_same(run, TEXTS)  # The last is longer than the model.
    assert not any(
        bytes(folder) in held for held in contents(Path(package.__file__).parent).values()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"model_type": "gpt2"},
            "is a gpt2 model, and jaxrat reads only: albert, .*another --encoder",
        ),
        ({"is_decoder": True}, "is a decoder"),
        ({"model_type": "bart"}, "is a bart model, which needs its decoder too"),
        ({"hidden_act": "mish"}, "has hidden_act='mish', where jaxrat needs one of: gelu, "),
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finetune": 2}, "has 2 layers. Give a lower number, or --finetune=all"),
        ({}, "by lasttoken, which --pooling=model cannot copy"),
    ],
)
def test_options_that_the_model_cannot_follow_are_refused(model, tmp_path, options, message):
    (model[0] / "1_Pooling").mkdir()
    (model[0] / "1_Pooling/config.json").write_text('{"pooling_mode": "lasttoken"}')
    with refused(message):
        jaxrat.train(task="toy", encoder=f"hf:{model[0]}", workdir="run", **options)
    assert not (tmp_path / "run").exists()
