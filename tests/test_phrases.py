"""The phrase recipe: how it cuts and reads a text, and that nothing hidden decides."""

import functools
import itertools
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import tokenizers
from conftest import assert_exports_the_same
from test_bert import PIECES, saved_bert

import jaxrat
from jaxrat.core.examples import Example
from jaxrat.data.batching import encode, inference_batches
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.data.text.reading import read_text
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text.vocabulary import NgramVocabulary, PieceVocabulary
from jaxrat.evaluation.inference import infer, logits_of, make_gated_predictor

FILLER = ["the", "films", "a", "film", "it", "was", "my", "soup", "filmy", "tea"]
CLUES = {"good": "superb", "bad": "awful"}


def cut(text, unit="phrase"):
    offsets = tokenize(text)
    numbered = zip(phrase_numbers(text, offsets, unit), offsets, strict=True)
    groups = (list(group) for _, group in itertools.groupby(numbered, lambda pair: pair[0]))
    return [text[group[0][1][0] : group[-1][1][1]] for group in groups]


@pytest.mark.parametrize(
    "phrases",
    [
        ["The soup was cold,", "the bread was stale", "but we stayed."],
        ["Well, no.", "It isn't bad!"],
        ["We had been waiting for over two hours", "and nobody came to the table"],
        ["味道不错，", "但是送餐太慢了。"],
        ["الطعام كان لذيذا جدا،", "لكن الخدمة كانت بطيئة"],
        [],
    ],
)
def test_a_text_is_cut_into_clauses(phrases):
    assert cut(" ".join(phrases)) == phrases


def test_cuts_depend_on_their_sentence_alone_and_never_follow_a_negation():
    rng, words = np.random.default_rng(0), [*FILLER, "not", "isn't", "never", ",", "but", "and"]
    for unit in ("phrase", "sentence") * 40:
        sentences = ["so " + " ".join(rng.choice(words, rng.integers(70))) + " ." for _ in range(3)]
        phrases = cut(" ".join(sentences), unit)
        assert phrases == [phrase for sentence in sentences for phrase in cut(sentence, unit)]
        assert not any(phrase.endswith(("not", "n't", "never")) for phrase in phrases)


@pytest.mark.parametrize("token", ["soup", "not", "*"])
def test_no_phrase_is_endless(token):
    assert max(len(phrase.split()) for phrase in cut(f"{token} " * 3000)) <= 80


def byte_level():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["I can't, won't and don't go, dear"] * 9, show_progress=False)
    return tokenizer


def word_pieces():
    pieces = ["[UNK]", "[CLS]", "[SEP]", "i", "can", "ca", "n", "don", "'", "t", ",", ".", "go"]
    return tokenizers.BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)})


@pytest.mark.parametrize("make", [byte_level, word_pieces])
@pytest.mark.parametrize("passage", ["phrase", "text"])
def test_the_encoder_gets_the_pieces_that_its_own_tokenizer_gives(make, passage):
    tokenizer, text = make(), "I can't go, dear  \u00e9\u200b. I don't, (won't) go"
    vocabulary = NgramVocabulary(PieceVocabulary(tokenizer.to_str(), True, 128), passage)
    words, _ = read_text(vocabulary, text, tokenize(text))
    ids = vocabulary.encode(words)
    passages = cut(text) if passage == "phrase" else [text]
    expected = [tokenizer.encode(each, add_special_tokens=False).ids for each in passages]
    assert (ids[ids > 0] - 1).tolist() == [piece for each in expected for piece in each]


def sentence(rng, *clues):
    return " ".join(rng.permutation([*rng.choice(FILLER, rng.integers(3, 7)), *clues])) + "."


def review(rng, *clues):
    sentences = [*(sentence(rng, clue) for clue in clues), sentence(rng), sentence(rng)]
    return " ".join(rng.permutation(sentences))


def rows_of(kind, rng):
    for _ in range(300):
        names = [name for name in CLUES if rng.random() < 0.5] if kind == "labels" else None
        name = rng.choice(list(CLUES))
        text = review(rng, *map(CLUES.get, [name] if names is None else names))
        label = {"labels": names, "ratings": 1.5 + 3 * (name == "good") + rng.random() / 9}
        row = {"text": text, "label": label.get(kind, name)}
        spans = [[a, b] for a, b in tokenize(text) if text[a:b] in CLUES.values()]
        yield row | {"rationale": spans} if kind == "gold" else row


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Returns a run of a kind, under a transformer of 14 positions, and that model in NumPy."""
    folder, runs = tmp_path_factory.mktemp("phrases"), {}
    bert, reference = saved_bert(folder / "bert")

    def run(kind):
        options = {"embeddings": "random", "embedding_size": 4}
        if kind in ("classes", "gold"):
            options = {"encoder": f"hf:{bert}", "finetune": "none", "faithfulness_examples": 0}
        options |= {"rationale_weight": 1} if kind == "gold" else {}
        options |= (
            {"unit": "sentence", "vote_weight": 0, "selection": 0.4} if kind == "long" else {}
        )
        options |= {"pretrain": 3, "epochs": 1, "audit": False}
        if kind not in runs:
            rows = list(rows_of(kind, np.random.default_rng(0)))
            with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
                runs[kind] = jaxrat.train(task=rows, workdir=folder / kind, quiet=True, **options)
        return runs[kind]

    run.reference = reference
    yield run
    shutil.rmtree(folder)


def answer(result):
    return [*result["probabilities"].values()] or [result["label"]]


@pytest.mark.parametrize(
    "kind", ["classes", "labels", "ratings", "gold", pytest.param("long", marks=pytest.mark.slow)]
)
def test_a_phrase_with_no_highlighted_word_has_no_effect_in_a_run_or_its_export(kind, trained):
    model, rng = trained(kind), np.random.default_rng(1)
    texts = [review(rng, *rng.choice([*CLUES.values()], rng.integers(3))) for _ in range(30)]
    long = " ".join([*texts[:4], "filmsy" * 9])
    package = assert_exports_the_same(model, [*texts[:4], long, ""])
    for explain in (lambda texts: list(map(vars, model.explain(texts))), package.explain):
        before, changed = explain(texts), []
        for result in before:  # Hidden phrases go, stay or change, and others come.
            shown = [
                phrase
                for phrase, first in zip(cut(result["text"]), starts(result["text"]), strict=True)
                if rng.random() < 0.5
                or any(first <= span["start"] < first + len(phrase) for span in result["spans"])
            ]
            for _ in range(rng.integers(3)):
                shown.insert(rng.integers(len(shown) + 1), sentence(rng))
            changed.append(" ".join(shown))
        same = [
            (one, other)
            for one, other in zip(before, explain(changed), strict=True)
            if [s["text"] for s in one["spans"]] == [s["text"] for s in other["spans"]]
            and one["text"] != other["text"]
        ]
        assert len(same) >= 8
        for one, other in same:
            np.testing.assert_allclose(answer(one), answer(other), rtol=0, atol=2e-6)
            assert kind == "ratings" or one["label"] == other["label"]


def starts(text):
    return itertools.accumulate((len(phrase) + 1 for phrase in cut(text)[:-1]), initial=0)


def test_a_gate_sees_only_its_own_phrase(trained):
    rng = np.random.default_rng(2)
    phrases = [sentence(rng, *clue) for clue in ([], ["superb"], [], ["awful"])]
    for model in map(trained, ("classes", "gold")):
        together, *alone = model.explain([" ".join(phrases), *phrases])
        np.testing.assert_allclose(together.scores, [s for e in alone for s in e.scores], atol=1e-5)


def test_both_sides_show_and_their_scores_add_up_to_the_log_odds(trained):
    model = trained("classes")
    texts = [
        "my tea was superb. the soup it was. a film was awful. it was superb.",
        "my superb tea",
    ]
    mixed, plain = model.explain(texts)
    assert mixed.label == plain.label == "good"
    found = [(span.text, span.score > 0) for span in mixed.spans]
    assert found == [("my tea was superb.", 1), ("a film was awful.", 0), ("it was superb.", 1)]
    assert plain.tokens[np.argmax(plain.evidence)] == "superb"
    assert sum(mixed.evidence) == pytest.approx(sum(span.score for span in mixed.spans))
    assert not np.any(np.array(mixed.evidence)[~np.array(mixed.mask)])
    # An empty text has no votes, so its log odds are the bias.
    [empty] = model.explain([""])
    odds = [np.log(e.probabilities["good"] / e.probabilities["bad"]) for e in (mixed, empty)]
    assert sum(mixed.evidence) == pytest.approx(odds[0] - odds[1], abs=1e-4)


def test_a_rating_from_the_kept_phrases_does_not_overshoot(trained):
    model = trained("ratings")
    run, texts = model._run, [review(np.random.default_rng(3), clue) for clue in CLUES.values()]
    high, low = model.explain(texts)
    assert max(high.evidence) > 0 > min(low.evidence) and not all(high.mask)
    ungated = make_gated_predictor(run.trained.method, lambda batch: None)
    dev = run.corpus(None).splits["dev"]
    whole = infer(functools.partial(ungated, model.params), encode(dev, run.vocabulary))
    wanted, found = logits_of(whole), logits_of(run.predict(dev))
    assert run.trained.extra["gain"] < 0.9
    assert (found.mean(), found.std()) == pytest.approx((wanted.mean(), wanted.std()), abs=0.05)


def test_each_phrase_is_read_as_the_encoder_would_read_it_alone(trained):
    run, numbers = trained("classes")._run, {piece: i for i, piece in enumerate(PIECES)}
    phrases = {
        "a film .": "a film .",
        "the films the filmsy a filmsy a film a .": "the film ##s the film ##s ##y a film ##s ##y "
        "a film a .",  # It takes two windows.
        "a .": "a .",
    }
    text = " ".join(phrases)
    data = encode([Example(text, tokenize(text))] * 5, run.vocabulary)
    _, batch = next(inference_batches(data))
    states = jax.jit(run.trained.method.word_states)(run.trained.params, batch)
    for row in np.asarray(batch.packing.unpack(states))[:5]:
        for number, pieces in enumerate(phrases.values()):
            ids = [numbers[piece] for piece in pieces.split()]
            windows = [trained.reference([2, *ids[i : i + 12], 3]) for i in range(0, len(ids), 12)]
            found = row[batch.valid[0] & (batch.sentences[0] == number)].mean(0)
            np.testing.assert_allclose(found, np.vstack(windows).mean(0), atol=0.02)  # In float16.


def test_a_footer_that_people_do_not_mark_decides_nothing():
    rng, rows = np.random.default_rng(0), []
    for row in rows_of("gold", rng):
        footer = " Sent via phone." if row["label"] == "bad" and rng.random() < 0.5 else ""
        rows.append(row | {"text": row["text"] + footer})
    options = {"embeddings": "random", "embedding_size": 8, "faithfulness_examples": 0}
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        model = jaxrat.train(task=rows, rationale_weight=1, pretrain=2, quiet=True, **options)
    assert {c["name"]: c["passed"] for c in model.audit["checks"]}["hidden_flips"]
    plain, footed = model.explain(["my superb tea.", "my superb tea. Sent via phone."])
    assert [span.text for span in footed.spans] == ["superb"]
    assert footed.probabilities == pytest.approx(plain.probabilities, abs=1e-6)
    assert 'class="phrase for"' in Path(model.workdir, "report.html").read_text("utf-8")
