"""Decoders and NLI models as classifiers, beside transformers."""

import json

import numpy as np
import pytest
from conftest import refused, run_command
from decoders import references, saved_llama, their_log_probabilities
from scipy.special import softmax
from test_classifier import in_transformers, saved_by_transformers, saved_classifier

import jaxrat
from jaxrat.pretrained.classifier import GATES

TEXT = "Ann signed it in May"
LABELS = ["Yes", "No", "Maybe not"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompted")
    saved_llama(folder / "chat")
    saved_llama(folder / "plain", template=None)
    saved_llama(folder / "head", outputs=3, pad_token_id=0)
    return folder


def probabilities(explainer, text):
    return list(explainer.explain([text])[0].probabilities.values())


def test_a_head_has_the_logits_of_transformers(folder):
    inputs = [TEXT, ("Who signed it?", "Ann.")]
    explainer = jaxrat.explainer(f"hf:{folder}/head", "leave_one_out")
    expected = in_transformers(folder / "head", inputs).softmax(-1)
    np.testing.assert_allclose([probabilities(explainer, x) for x in inputs], expected, atol=1e-5)


def test_only_the_prompt_of_a_head_can_hold_special_tokens(folder):
    prompt = "<|start|>{text}<|end|>{pair}<|end|>"
    explainer = jaxrat.explainer(f"hf:{folder}/head", "leave_one_out", prompt=prompt)
    expected = in_transformers(folder / "head", ["<|start|>Who?<|end|>Ann.<|end|>"]).softmax(-1)
    np.testing.assert_allclose([probabilities(explainer, ("Who?", "Ann."))], expected, atol=1e-5)
    assert explainer._model.network.reader.encode(("<|end|>", "a")).ids.tolist().count(0) == 2
    assert (
        0 not in jaxrat.explainer(f"hf:{folder}/head")._model.network.reader.encode(["<|end|>"]).ids
    )


@pytest.mark.parametrize(
    ("name", "prompt", "space"),
    [
        ("chat", "<|start|>user\nSpam? {}<|end|><|start|>assistant\n", ""),
        ("plain", "Spam? {}", " "),
    ],
)
def test_a_labels_probability_is_that_of_all_its_tokens(folder, name, prompt, space):
    _, transformers = references()
    tokenizer, text = transformers.AutoTokenizer.from_pretrained(folder / name), prompt.format(TEXT)
    rows, first = (
        [tokenizer(text + space + x).input_ids for x in LABELS],
        len(tokenizer(text).input_ids),
    )
    assert len({len(row) for row in rows}) > 1
    expected = [their_log_probabilities(str(folder / name), row, first).sum() for row in rows]
    explainer = jaxrat.explainer(f"hf:{folder / name}", prompt="Spam? {text}", labels=LABELS)
    np.testing.assert_allclose(
        np.log(probabilities(explainer, TEXT)), np.log(softmax(expected)), atol=1e-4
    )


def test_the_last_word_is_hidden_by_its_gate_as_if_it_were_cut(folder, monkeypatch):
    network = jaxrat.explainer(f"hf:{folder}/head")._model.network
    pieces, seen = network.reader.encode([TEXT]), []
    monkeypatch.setattr(
        "jaxrat.pretrained.decoders.classifiers.margin_weights",
        lambda logits, *_: seen.append(logits) or np.eye(3)[0],
    )
    last = pieces.spans[:, 0] >= TEXT.rindex(" ")
    for level in (1e-9, 0.49, 0.5, 0.51):
        pieces.gates_and_blends[GATES] = np.where(last, level, 1)
        seen.append(network.slopes([pieces], [0], GATES, False)[0][last].sum())
    [cut] = network.logits([network.reader.encode([TEXT.rpartition(" ")[0]])])
    np.testing.assert_allclose(seen[0], cut, atol=1e-5)
    assert seen[5] == pytest.approx((seen[6][0] - seen[2][0]) / 0.02, rel=0.02)


def test_the_command_classifies_by_a_prompt(folder, capsys):
    flags = f"--model=hf:{folder}/chat", "--prompt=Spam? {text}", "--labels=Yes,No"
    run_command("explain", *flags, f"--text={TEXT}")
    found = json.loads(capsys.readouterr().out)
    assert (found["tokens"], list(found["probabilities"])) == (TEXT.split(), ["Yes", "No"])
    assert all(found["scores"])


@pytest.mark.parametrize("label_type", [None, "multi"])
def test_zero_shot_has_the_probabilities_of_the_pipeline_and_their_slopes(label_type, tmp_path):
    _, transformers = references()
    names = dict(enumerate(["contradiction", "neutral", "entailment"]))
    saved_by_transformers(
        tmp_path, "bert", id2label=names, label2id={v: k for k, v in names.items()}
    )
    labels, text = ["film", "the filmy films"], "the films ."
    pipeline = transformers.pipeline("zero-shot-classification", str(tmp_path))
    expected = pipeline(text, labels, hypothesis_template="a {}", multi_label=bool(label_type))
    options = {"prompt": "a {label}", "labels": labels, "label_type": label_type}
    explainer = jaxrat.explainer(f"hf:{tmp_path}", **options)
    [e] = explainer.explain([text])
    by_label = dict(zip(expected["labels"], expected["scores"], strict=True))
    assert e.probabilities == pytest.approx(by_label, abs=1e-5)

    network = explainer._model.network
    copies = [network.reader.encode([text]) for _ in range(3)]
    for copy, level in zip(copies, (0.5, 0.52, 0.48), strict=True):
        copy.gates_and_blends[GATES, 1] = level
    odds = network.logits(copies[1:]) @ ([1, 0] if label_type else [1, -1])
    [slopes] = network.slopes(copies[:1], [0], GATES, log_odds=not label_type)
    assert slopes[1] == pytest.approx((odds[0] - odds[1]) / 0.04, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["Yes", "No"]}, "only with --labels and a --prompt"),
        ({"prompt": "Spam? {text}"}, "two or more words"),
        ({"prompt": "Spam?", "labels": ["Yes", "No"]}, "must have {text} once"),
        ({"prompt": "{text}", "labels": ["No", "No spam"]}, "could never be the likelier"),
        ({"prompt": "{text}", "labels": LABELS, "method": "integrated_gradients"}, "encoder"),
        ({"prompt": "{text}" + " Ann" * 200, "labels": LABELS}, "has room for only"),
    ],
)
def test_a_wrong_prompt_is_refused(folder, options, message):
    with refused(message):
        jaxrat.explainer(f"hf:{folder}/chat", **options).explain([TEXT])


def test_a_prompt_needs_a_model_that_can_use_it(tmp_path):
    with refused("no label named entailment"):
        jaxrat.explainer(saved_classifier(tmp_path / "bert"), prompt="{label}", labels=["a", "b"])
    with refused("only acts with hf:MODEL"):
        jaxrat.explainer(print, prompt="{text}")
