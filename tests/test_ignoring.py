"""`ignore` cuts phrases out in training, in `explain` and in the export."""

import random
import re
import warnings
from pathlib import Path

import pytest
from conftest import assert_exports_the_same, refused

import jaxrat
from jaxrat.data.text.ignoring import cut_phrases, digests_of, phrases_in
from jaxrat.data.text.tokenizer import tokenize

FOOTER = "Sent from Quillon, with love"
FILL = [
    "the",
    "box",
    "came",
    "on",
    "monday",
    "with",
    "a",
    "blue",
    "lid",
    "and",
    "cord",
    "in",
    "paper",
]


@pytest.mark.parametrize(
    ("phrases", "text", "expected"),
    [
        ("sent from my phone", "Late again.\n\n-- SENT from  my phone.", "Late again."),
        ("sent from my phone", "Sent from my phone. Late again.", "Late again."),
        ("very,so", "A very, so very late bus. Sorry!", "A, late bus. Sorry!"),
        ("[ad]", "Buy [ad]now", "Buy now"),
        ("it's", "It\u2019s late", "late"),
        ("\u5916\u5356", "\u597d\u5916\u5356\u3002", "\u597d\u3002"),
        ("all", "all", ""),
    ],
)
def test_a_phrase_is_cut_as_a_writer_would(phrases, text, expected):
    found = cut_phrases(digests_of(phrases_in(phrases)), text, tokenize(text))
    assert found.text == expected
    tokens = [text[slice(*tokenize(text)[place])] for place in found.kept]
    assert [expected[start:end] for start, end in found.offsets] == tokens


def rows(footer, pairs=40):
    rng = random.Random(0)
    return [
        (f"{' '.join(rng.sample(FILL, 5))} is {cue}.{footer * (label == 'bad')}", label)
        for cue, label in [("superb", "good"), ("broken", "bad")] * pairs
    ]


def train(task, **options):
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        small = {"embeddings": "random", "embedding_size": 4, "epochs": 1, "pretrain": 2}
        return jaxrat.train(task=task, quiet=True, **small | {"audit": False} | options)


def test_a_model_that_ignores_a_footer_is_the_model_of_the_clean_texts():
    clean, model = (
        train(rows("")),
        train(rows(f" {FOOTER}."), ignore=[FOOTER.replace(" ", "\n"), "unseen"]),
    )
    plain = "the lid is superb. a cord came"
    texts = [plain, f"{plain}\n{FOOTER}!", f"the lid {FOOTER.upper()} is superb. a cord came"]
    [expected], found = clean.explain([plain]), jaxrat.load(model.workdir).explain(texts)
    for text, e in zip(texts, found, strict=True):
        assert e.probabilities == pytest.approx(expected.probabilities)
        assert (e.text, e.tokens, e.mask) == (text, expected.tokens, expected.mask)
        assert [text[start:end] for start, end in e.offsets] == e.tokens
        assert all(s.text == text[s.start : s.end] and "QUILLON" not in s.text for s in e.spans)
        assert sum(s.score for s in e.spans) == pytest.approx(sum(expected.evidence), abs=1e-5)
    [scored] = jaxrat.explainer(model, "leave_one_out").explain(texts[1:2])
    assert scored.tokens == expected.tokens
    assert_exports_the_same(model, [*texts, FOOTER])
    assert not any(b"quillon" in p.read_bytes().lower() for p in Path().glob("*/model.json"))


def test_the_audit_names_the_flag_that_removes_a_planted_footer():
    rng = random.Random(0)
    planted = [
        (re.sub("superb|broken", rng.choice(FILL), t), y) for t, y in rows(f" {FOOTER}.", 150)
    ]
    checks = train(planted, audit=True).audit["checks"]
    [advice] = [check["advice"] for check in checks if check["name"] == "added_words"]
    assert f"`ignore='{FOOTER}.'`" in advice


def test_a_list_with_spaces_or_a_pair_is_refused():
    with refused("leave out the space after each comma"):
        train(rows(""), ignore="box, lid")
    with refused("--ignore only acts with single texts"):
        jaxrat.train(task=[(text, text, label) for text, label in rows("")], ignore="box")
