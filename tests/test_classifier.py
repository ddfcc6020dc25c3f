"""Hugging Face classifiers, against transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from conftest import refused
from test_bert import DEBERTA, MODERNBERT, PIECES, SIZES, saved_bert

import jaxrat
from jaxrat.blackbox.units import words_of

TEXTS = ["The films .", "a FÍLMSY film \U0001f600, isn't it?", "", " a\tfilm\n", "a [SEP] film"]
PAIRS = [("the film", "a filmy film ."), ("a", "the films " * 9)]


def saved_classifier(folder, **config):
    """A BERT of 14 positions with a head of three classes. It needs no PyTorch."""
    saved_bert(folder)
    tensors, rng = (
        safetensors.numpy.load_file(folder / "model.safetensors"),
        np.random.default_rng(1),
    )
    for name, rows in {"bert.pooler.dense": 8, "classifier": 3}.items():
        tensors[f"{name}.weight"] = np.float32(rng.normal(0, 0.7, (rows, 8)))
        tensors[f"{name}.bias"] = np.float32(rng.normal(0, 0.1, rows))
    for name, tensor in tensors.items():  # Or every text would get nearly the same answer.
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


def outputs(explainer, inputs):
    return explainer._model.outputs(words.sides for words in words_of(inputs))


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        ("bert", {"problem_type": "multi_label_classification"}),
        ("distilbert", {"hidden_dim": 12}),
        ("roberta", {"num_labels": 1, "type_vocab_size": 1}),
        ("mpnet", {"problem_type": "regression"}),
        ("deberta-v2", DEBERTA | {"pooler_hidden_size": 8}),
        ("modernbert", MODERNBERT | {"classifier_pooling": "mean"}),
    ],
)
def test_each_family_has_the_head_of_transformers(tmp_path, kind, own):
    torch, transformers = (pytest.importorskip(module) for module in ("torch", "transformers"))
    sizes = SIZES | {"model_type": kind, "max_position_embeddings": 60, "num_labels": 3} | own
    config = transformers.AutoConfig.for_model(**sizes, vocab_size=len(PIECES))
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_config(config)
    for weight in theirs.parameters():
        weight.data.normal_(0, 0.5)
    theirs.save_pretrained(tmp_path)
    # The second piece pads a RoBERTa, and takes no position, so no text may need it.
    vocabulary = {piece: place for place, piece in enumerate(["[UNK]", "[PAD]", *PIECES[2:]])}
    names = ["input_ids", *["token_type_ids"] * (kind == "bert")]
    transformers.BertTokenizer(vocabulary, model_input_names=names).save_pretrained(tmp_path)
    logits = in_transformers(tmp_path, TEXTS + PAIRS)
    expected = {"bert": logits.sigmoid(), "roberta": logits, "mpnet": logits}
    found = outputs(jaxrat.explainer(f"hf:{tmp_path}"), TEXTS + PAIRS)
    np.testing.assert_allclose(found, expected.get(kind, logits.softmax(-1)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_real_models_and_their_tokenizers_match_transformers(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    if "roberta" in name:  # They get a head with random weights.
        for kind in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
            kind.from_pretrained(name).save_pretrained(tmp_path)
        name = str(tmp_path)
    texts = [*TEXTS, *PAIRS, "Naïve  CAFÉ’s 味道好，ｆｕｌｌ", "so dull " * 400]
    texts.append(("a fine film " * 200, "not " * 300))
    found, logits = jaxrat.explainer(f"hf:{name}").explain(texts), in_transformers(name, texts)
    ours = [[*e.probabilities.values()] or [e.label] for e in found]
    np.testing.assert_allclose(
        ours, logits.softmax(-1) if "marco" not in name else logits, atol=1e-4
    )
    assert [e.truncated for e in found] == [False] * 8 + [True] * 2
    assert all(score != 0 for e in found for score in e.scores)  # Each word has some piece.


def test_a_model_that_cannot_be_read_gets_one_message_with_a_way_out(tmp_path):
    with refused("is a bart model.* function"):
        jaxrat.explainer(saved_classifier(tmp_path / "bart", model_type="bart"))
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
