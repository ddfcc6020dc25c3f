"""Compares Hugging Face classifiers in jaxrat with those in transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from conftest import refused
from test_bert import ALBERT, DEBERTA, MODERNBERT, PIECES, SIZES, saved_bert

import jaxrat
from jaxrat.blackbox.gradients import piece_shares
from jaxrat.pretrained.classifier import BLENDS, GATES, Classifier, label_type_in, outputs_of
from jaxrat.pretrained.family import ACTIVATIONS
from jaxrat.pretrained.weights import read_weights

TEXTS = ["The films .", "a FÍLMSY film \U0001f600, isn't it?", "", " a\tfilm\n", "a [SEP] film"]
PAIRS = [("the film", "a filmy film ."), ("a", "the films " * 9)]
BART = {"encoder_ffn_dim": 12, "decoder_layers": 2, "decoder_attention_heads": 4}
BART |= {"decoder_ffn_dim": 10, "eos_token_id": 3, "decoder_start_token_id": 4}


def saved_classifier(folder, **config):
    """Saves a BERT of 14 positions with a head of three classes, without PyTorch."""
    saved_bert(folder)
    tensors, rng = (
        safetensors.numpy.load_file(folder / "model.safetensors"),
        np.random.default_rng(1),
    )
    for name, rows in {"bert.pooler.dense": 8, "classifier": 3}.items():
        tensors[f"{name}.weight"] = np.float32(rng.normal(0, 0.7, (rows, 8)))
        tensors[f"{name}.bias"] = np.float32(rng.normal(0, 0.1, rows))
    for name, tensor in tensors.items():  # Otherwise all texts get nearly the same answer.
        tensor[:] = 1 if "gamma" in name else 0 if "bias" in name else tensor
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    names = {"id2label": {"0": "Bad", "1": "so-so", "2": "good"}, "vocab_size": len(PIECES)}
    (folder / "config.json").write_text(json.dumps(SIZES | names | config))
    return f"hf:{folder}"


@pytest.fixture
def model(tmp_path):
    return saved_classifier(tmp_path / "bert")


def in_transformers(folder, inputs):
    torch, transformers = (pytest.importorskip(module) for module in ("torch", "transformers"))
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    sides = ([each] if isinstance(each, str) else each for each in inputs)
    with torch.no_grad():
        batches = (tokenizer(*each, truncation=True, return_tensors="pt") for each in sides)
        return torch.cat([network(**batch).logits for batch in batches])


def outputs(model, inputs):
    classifier = Classifier(model.removeprefix("hf:"))
    sides = ([each] if isinstance(each, str) else each for each in inputs)
    logits = classifier.logits([classifier.reader.encode(each) for each in sides])
    return outputs_of(logits, classifier.label_type)


def saved_by_transformers(folder, kind, **settings):
    """Saves a tiny classifier with random weights and its tokenizer, and returns the network."""
    torch, transformers = (pytest.importorskip(module) for module in ("torch", "transformers"))
    sizes = SIZES | {"model_type": kind, "max_position_embeddings": 60, "num_labels": 3} | settings
    config = transformers.AutoConfig.for_model(**sizes, vocab_size=len(PIECES))
    torch.manual_seed(0)
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for name, weight in network.named_parameters():
        # Norms that scale by about 1 let the text reach the logits.
        weight.data.normal_(float("norm" in name.lower() and "weight" in name), 0.4)
    network.save_pretrained(folder)
    # The second piece pads a RoBERTa, and takes no position.
    vocabulary = {piece: place for place, piece in enumerate(["[UNK]", "[PAD]", *PIECES[2:]])}
    segmented = kind in ("bert", "electra", "albert")
    names = ["input_ids", *["token_type_ids"] * segmented]
    transformers.BertTokenizer(vocabulary, model_input_names=names).save_pretrained(folder)
    return network


def configure(folder, name="config.json", **settings):
    path = folder / name
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def add_tensors(folder, *names):
    tensors = safetensors.numpy.load_file(path := folder / "model.safetensors")
    safetensors.numpy.save_file(tensors | {name: np.ones(8, np.float32) for name in names}, path)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {"problem_type": "multi_label_classification", "hidden_act": "silu"}),
        ("distilbert", {"hidden_dim": 12, "layer_norm_eps": 1.0, "sinusoidal_pos_embds": True}),
        ("roberta", {"num_labels": 1, "type_vocab_size": 1}),
        pytest.param(
            "camembert", {"pad_token_id": 0, "type_vocab_size": 1}, marks=pytest.mark.slow
        ),
        ("mpnet", {"problem_type": "regression"}),
        ("deberta-v2", DEBERTA | {"pooler_hidden_size": 8, "pooler_hidden_act": "tanh"}),
        (
            "modernbert",
            MODERNBERT | {"classifier_pooling": "mean", "classifier_activation": "silu"},
        ),
        ("electra", {"embedding_size": 6}),
        ("albert", ALBERT | {"num_hidden_layers": 3}),
        ("bart", BART | {"scale_embedding": True, "num_hidden_layers": 1}),
    ],
)
def test_each_family_has_the_head_of_transformers(tmp_path, kind, settings):
    saved_by_transformers(tmp_path, kind, **settings)
    texts = [*TEXTS, "the [PAD] film [PAD]", *PAIRS]
    logits = in_transformers(tmp_path, texts)
    expected = {"bert": logits.sigmoid(), "roberta": logits, "mpnet": logits}
    expected = expected.get(kind, logits.softmax(-1)).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(outputs(f"hf:{tmp_path}", texts), expected, atol=1e-5)


def test_each_activation_is_that_of_transformers():
    torch = pytest.importorskip("torch")
    x = np.linspace(-6, 6, 49, dtype=np.float32)
    for name, ours in ACTIVATIONS.items():
        theirs = pytest.importorskip("transformers.activations").ACT2FN[name](torch.tensor(x))
        np.testing.assert_allclose(ours(x), theirs, atol=2e-6, err_msg=name)


def turned(pieces, variable, places, level):
    gates_and_blends = pieces.gates_and_blends.copy()
    gates_and_blends[variable, places] = level
    return pieces._replace(gates_and_blends=gates_and_blends)


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bart")
    network = saved_by_transformers(folder, "bart", **BART, num_hidden_layers=1)
    return Classifier(str(folder)), network


@pytest.mark.parametrize("hidden", [[2], [4], [3, 4], [1, 2, 3, 4]])
def test_a_closed_gate_hides_a_word_from_all_of_bart_even_if_it_is_the_last(bart, hidden):
    (classifier, network), torch = bart, pytest.importorskip("torch")
    pieces = classifier.reader.encode(["the film a ."])
    shown = ~np.isin(np.arange(6), hidden)
    other = pieces._replace(ids=np.where(shown, pieces.ids, 8))
    found = classifier.logits([turned(each, GATES, hidden, 0) for each in (pieces, other)])
    # The decoder's last cell holds the last piece that is shown.
    shifted = [4, *pieces.ids[:-2], pieces.ids[shown][-2]]
    inputs = {"input_ids": pieces.ids, "attention_mask": shown, "decoder_input_ids": shifted}
    inputs["decoder_attention_mask"] = [True, *shown[:-1]]
    expected = network(**{k: torch.tensor(np.array([v], int)) for k, v in inputs.items()}).logits
    np.testing.assert_allclose(found, expected.detach().expand(2, -1), atol=1e-5)
    assert np.ptp(classifier.logits([pieces, other]), axis=0).max() > 1e-3


@pytest.mark.parametrize("variable", [GATES, pytest.param(BLENDS, marks=pytest.mark.slow)])
def test_the_slopes_of_bart_are_its_finite_differences_whatever_shares_the_row(bart, variable):
    classifier, words = bart[0], np.arange(1, 5)
    pieces, *others = (
        turned(classifier.reader.encode([text]), variable, np.s_[1:-1], 0.5)
        for text in ("the film a .", "a filmsy films the", "a")
    )
    up, down = (
        classifier.logits([turned(pieces, variable, word, level) for word in words])[:, 1]
        for level in (0.51, 0.49)
    )
    found = classifier.slopes([pieces, *others], [1, 0, 2], variable, log_odds=False)[0]
    assert abs(found[4]) > 1e-2
    np.testing.assert_allclose(found[words], (up - down) / 0.02, rtol=5e-3, atol=1e-3)


def test_closing_every_gate_in_a_window_of_modernbert_leaves_the_answer_finite(tmp_path):
    network = saved_by_transformers(tmp_path, "modernbert", **MODERNBERT, num_hidden_layers=3)
    configure(tmp_path, sliding_window=1)
    network = type(network).from_pretrained(tmp_path)
    classifier, torch = Classifier(str(tmp_path)), pytest.importorskip("torch")
    pieces = turned(classifier.reader.encode(["the film a . " * 4]), GATES, np.s_[4:14], 0)
    ids, mask = (
        torch.tensor(np.array([x], int)) for x in (pieces.ids, pieces.gates_and_blends[GATES])
    )
    expected = network(ids, attention_mask=mask).logits.detach()
    np.testing.assert_allclose(classifier.logits([pieces]), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "cross-encoder/ms-marco-electra-base",
        "albert/albert-base-v2",
    ],
)
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_real_models_and_their_tokenizers_match_transformers(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    if "roberta" in name or "albert" in name:  # They get a head with random weights.
        for kind in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
            kind.from_pretrained(name).save_pretrained(tmp_path)
        name = str(tmp_path)
    texts = [*TEXTS, *PAIRS, "Naïve  CAFÉ’s 味道好，ｆｕｌｌ", "so dull " * 400]
    texts.append(("a fine film " * 200, "not " * 300))
    explainer = jaxrat.explainer(f"hf:{name}")
    found, logits = explainer.explain(texts), in_transformers(name, texts)
    ours = [[*e.probabilities.values()] or [e.label] for e in found]
    np.testing.assert_allclose(
        ours, logits.softmax(-1) if "marco" not in name else logits, atol=1e-4
    )
    assert [e.truncated for e in found] == [False] * 8 + [True] * 2
    for chunk in explainer._questions(texts, None):
        for units, *_ in chunk:  # Each word has some piece.
            pieces = explainer._model.network.reader.encode(units.read)
            assert piece_shares(pieces, units).any(0).all()


@pytest.mark.slow
def test_the_real_bart_matches_transformers():
    name = "facebook/bart-large-mnli"
    pairs = [("I loved this film.", f"The review is {x}") for x in ("positive", "negative.")]
    expected, classifier = in_transformers(name, pairs), Classifier(name)
    found = classifier.logits([classifier.reader.encode(pair) for pair in pairs])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert [classifier.labels[i] for i in found.argmax(-1)] == ["entailment", "contradiction"]


def test_any_class_whose_head_fits_is_taken_with_what_pretraining_left_in_it(model, tmp_path):
    expected = outputs(model, TEXTS)
    configure(tmp_path / "bert", architectures=["SentimentModel"], pruned_heads={"0": []})
    add_tensors(tmp_path / "bert", "cls.predictions.bias", "bert.embeddings.position_ids")
    np.testing.assert_array_equal(outputs(model, TEXTS), expected)


@pytest.mark.parametrize(
    "name", ["BertForMultipleChoice", "BertForMaskedLM", "BertNerModel", "BertModel"]
)
def test_a_class_for_another_task_is_refused_though_its_weights_fit(tmp_path, name):
    with refused(f"no head that classifies texts: it is a {name}"):
        jaxrat.explainer(saved_classifier(tmp_path / "bert", architectures=[name]))


def test_weights_that_nothing_would_read_are_refused(model, tmp_path):
    add_tensors(tmp_path / "bert", "crf.transitions")
    with refused(r"would not apply \(crf.transitions\).* pipeline.*--model=MODULE:NAME"):
        jaxrat.explainer(model)
    read_weights(str(tmp_path / "bert"))  # An encoder needs no head.
    add_tensors(tmp_path / "bert", "bert.encoder.layer.1.output.adapter.weight")
    with refused(r"would not apply \(encoder.layer.1.output.adapter.weight\).*another --encoder"):
        read_weights(str(tmp_path / "bert"))


_DEBERTA = DEBERTA | {"model_type": "deberta-v2"}
_MODERNBERT = {"model_type": "modernbert"}
_BART = BART | {"model_type": "bart", "d_model": 8, "encoder_layers": 1}
_BART |= {"encoder_attention_heads": 2}


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("auto_map", {"AutoModelForSequenceClassification": "modeling.Custom"}, {}),
        ("position_embedding_type", "relative_key", {}),
        ("add_cross_attention", True, {}),
        ("is_causal", True, {}),
        ("pruned_heads", {"0": [1]}, {}),
        ("problem_type", "ordinal", {}),
        ("function_to_apply", "sigmoid", {}),
        ("inner_group_num", 2, {"model_type": "albert"}),
        ("relative_attention_num_buckets", 64, {"model_type": "mpnet"}),
        ("embedding_size", 4, _DEBERTA),
        ("attention_head_size", 2, _DEBERTA),
        ("position_buckets", -1, _DEBERTA),
        ("pooler_hidden_act", "mish", _DEBERTA),
        ("classifier_pooling", "max", _MODERNBERT),
        ("tie_word_embeddings", False, _BART),
        ("normalize_before", True, _BART),
    ],
)
def test_a_setting_that_is_not_applied_is_refused_by_name(tmp_path, name, value, others):
    with refused(f"has (an )?{name}.* pipeline"):
        Classifier(saved_classifier(tmp_path / "bert", **others | {name: value})[3:])


def test_a_bart_whose_texts_do_not_end_where_its_head_reads_is_refused(tmp_path):
    saved_by_transformers(tmp_path, "bart", **BART | {"eos_token_id": 2})
    with refused("has eos_token_id=2, where jaxrat needs 3"):
        Classifier(str(tmp_path))


def test_more_names_than_outputs_are_refused(tmp_path):
    with refused("id2label has 4 names for 3 outputs"):
        jaxrat.explainer(saved_classifier(tmp_path / "bert", id2label=dict(enumerate("abcd"))))


_SIGMOID, _IDENTITY = "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.linear.Identity"


@pytest.mark.parametrize(
    ("config", "outputs", "expected"),
    [
        ({}, 1, "number"),
        ({"function_to_apply": "sigmoid"}, 1, "multi"),
        ({"function_to_apply": "softmax"}, 3, "class"),
        ({"sbert_ce_default_activation_function": _SIGMOID}, 1, "multi"),
        ({"sentence_transformers": {"activation_fn": _SIGMOID}}, 3, "multi"),
        ({"sentence_transformers": {"activation_fn": _IDENTITY}}, 1, "number"),
        ({"sentence_transformers": {"activation_fn": _IDENTITY}}, 3, "class"),
    ],
)
def test_a_model_says_what_its_logits_mean(config, outputs, expected):
    assert label_type_in(config, {}, outputs) == expected


def test_a_cross_encoder_brings_its_activation_and_its_limit(model, tmp_path):
    folder, name = tmp_path / "bert", "config_sentence_transformers.json"
    configure(folder, name, model_type="CrossEncoder", activation_fn=_SIGMOID)
    configure(folder, "sentence_bert_config.json", max_seq_length=7)
    classifier = Classifier(str(folder))
    assert (classifier.label_type, classifier.reader.longest) == ("multi", 7)
    configure(folder, name, activation_fn="torch.nn.modules.activation.Tanh")
    with refused("has activation_fn='Tanh'"):
        Classifier(str(folder))
    modules = [{"type": f"sentence_transformers.{x}", "path": ""} for x in ("Transformer", "Dense")]
    (folder / "modules.json").write_text(json.dumps(modules))
    with refused("has a Dense module"):
        Classifier(str(folder))


def test_a_model_that_cannot_be_read_gets_one_message_with_a_way_out(tmp_path):
    with refused("is a t5 model.* function"):
        jaxrat.explainer(saved_classifier(tmp_path / "t5", model_type="t5"))
    tagger = saved_classifier(tmp_path / "ner", architectures=["BertForTokenClassification"])
    with refused("no head that classifies texts: it is a BertForTokenClassification.*--encoder=hf"):
        jaxrat.explainer(tagger)
    with refused("no head that classifies texts: its weights lack classifier"):
        jaxrat.explainer(f"hf:{saved_bert(tmp_path / 'bare')[0]}")
    with refused("there is no run there.* give --model=hf:bare"):
        jaxrat.explainer("bare")
    pickled = saved_classifier(tmp_path / "old")
    shutil.move(tmp_path / "old/model.safetensors", tmp_path / "old/pytorch_model.bin")
    with refused("Pickled weights.*save_pretrained"):
        jaxrat.explainer(pickled)
    (tmp_path / "old/vocab.txt").unlink()
    with refused("no tokenizer.json or vocab.txt.*save_pretrained"):
        jaxrat.explainer(pickled)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_the_tokenizers_own_limit_and_side_decide_what_is_read(model, tmp_path, side):
    text, pair = "the a film . films a the film", ("the a film . a", "a . the film the")
    read = {"left": ["a the film", ("a", "the")], "right": ["the a film", ("the", "a")]}[side]
    expected = jaxrat.explainer(model).explain(read)
    settings = {"model_max_length": 5, "truncation_side": side}
    (tmp_path / "bert/tokenizer_config.json").write_text(json.dumps(settings))
    found = jaxrat.explainer(model).explain([text, pair])
    for e, short in zip(found, expected, strict=True):
        assert (e.truncated, e.tokens) == (True, short.tokens)
        assert e.probabilities == pytest.approx(short.probabilities, abs=1e-6)
        np.testing.assert_allclose(e.scores, short.scores, atol=1e-5)
    assert [e.text for e in found] == [text, "\n".join(pair)]
    starts = {"left": [[19, 21, 25], [13, 28]], "right": [[0, 4, 6], [0, 15]]}[side]
    assert [[start for start, _ in e.offsets] for e in found] == starts
