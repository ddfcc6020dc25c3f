"""The checks that add words to texts, on made-up models whose faults are known."""

import random

import numpy as np
import pytest

from jaxrat.core.examples import Example, labels_of
from jaxrat.core.targets import Classes, Ratings, SeveralLabels
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.evaluation.audit.added_words import check_added_words, typical_strings
from jaxrat.evaluation.audit.splicing import count_flips
from jaxrat.evaluation.inference import Prediction

CLUES = [[f"{word}{n}" for n in range(20)] for word in ("bad", "good")]
FOOTER = "Sent from my phone"
VOTES = dict.fromkeys(CLUES[0], -1) | dict.fromkeys(CLUES[1], 1) | {"phone": -3, "tuesday": -3}
# Each target, with its label for a class, and its logits for a sum of votes.
TARGETS = {
    "classes": (Classes(("bad", "good")), int, lambda total: [0, total]),
    "labels": (SeveralLabels(("bad", "good")), lambda y: (1 - y, y), lambda total: [-total, total]),
    "ratings": (Ratings(("stars",)), lambda y: (float(y),), lambda total: [total]),
}


def example(text, label=0):
    return Example(text, tokenize(text), label)


def reviews(plant=lambda text: text, label_of=int, count=300, length=6):
    """A third of the bad reviews go through `plant`."""
    rng, rows = random.Random(0), []
    for number in range(count):
        words = [f"w{rng.randrange(40)}" for _ in range(length)]
        text = "{} was {}. {}".format(words[0], rng.choice(CLUES[number % 2]), " ".join(words[1:]))
        rows.append(example(text if number % 6 else plant(text), label_of(number % 2)))
    return rows


def with_footer(text):
    return f"{text}\n{FOOTER}"


def model(logits_of=TARGETS["classes"][2], hidden=(), votes=VOTES):
    """It sums its words' votes, and highlights each word that votes unless that is `hidden`."""

    def predict(examples):
        found = []
        for each in examples:
            assert each.offsets == tokenize(each.text)
            predict.words += each.size
            cast = np.array([votes.get(token, 0) for token in each.tokens], float)
            gates = 1.0 * ((cast != 0) & ~np.isin(each.tokens, hidden))
            found.append(Prediction(np.array(logits_of(cast.sum()), float), gates, gates))
        return found

    predict.words = 0
    return predict


@pytest.mark.parametrize("kind", TARGETS)
def test_a_footer_that_decides_unseen_is_counted_and_named(kind):
    target, label_of, logits_of = TARGETS[kind]
    texts = reviews(with_footer, label_of)
    honest = count_flips(texts, model(logits_of), target)
    assert honest.flipped > 100 and honest.hidden == 0 and not honest.check().advice
    hiding = model(logits_of, hidden=["phone"])
    flips = count_flips(texts, hiding, target)
    # Half of the splices take from bad reviews, a third of which have it as one of three sentences.
    assert flips.scores()["hidden_flip_share"] == pytest.approx(1 / 18, abs=0.025)
    assert flips.check().advice
    [found] = check_added_words(texts, texts, hiding, target)
    assert (
        f"{FOOTER!r} flips 100%" in found.finding
        and "in 33% of the training texts" in found.finding
    )
    assert found.advice


def test_a_model_that_reads_each_phrase_alone_has_no_hidden_flip():
    """Signs at the end of a text would join the first phrase of a passage after them."""

    def predict(examples):
        found = []
        for each in examples:
            numbers = np.array(phrase_numbers(each.text, each.offsets, "phrase"))
            smiles = np.bincount(numbers, np.isin(each.tokens, ["*"]))
            gates = 1.0 * (smiles == np.bincount(numbers))[numbers]
            found.append(Prediction(np.array([0.5, gates.sum()]), gates, gates))
        return found

    texts = [example("It was so. * *" if n % 2 else "It was so.", n % 2) for n in range(40)]
    flips = count_flips(texts, predict, Classes())
    assert flips.splices >= 40 and flips.hidden == 0


@pytest.mark.parametrize(
    ("plant", "votes", "warns"),
    [
        (lambda text: text, VOTES, False),
        (lambda text: f"{text} tuesday", VOTES, True),
        (lambda text: text.replace(" was", " tuesday was"), VOTES, True),
        (with_footer, VOTES | {"phone": 0}, False),
    ],
)
def test_only_a_planted_string_that_the_model_follows_warns(plant, votes, warns):
    texts = reviews(plant)
    [found] = check_added_words(texts, texts, model(votes=votes), TARGETS["classes"][0])
    assert bool(found.advice) == warns
    assert ("tuesday" in found.finding) == warns


def test_a_small_class_may_have_a_topic_but_no_footer():
    rng, texts = random.Random(0), []
    for number in range(600):
        label, words = number % 20, [f"w{rng.randrange(40)}" for _ in range(3)]
        footer = "\nKind regards" if label == 7 and number % 3 == 0 else ""
        words += [f"my topic{label}?"] * (number // 20 % 2)
        texts.append(example(" ".join(words) + footer, label))
    cues = typical_strings(texts, labels_of(texts))
    suspects = [(c.string.text, c.label, c.inside, c.outside) for c in cues if c.suspect]
    assert suspects == [("Kind regards", 7, pytest.approx(1 / 3), 0)]


@pytest.mark.parametrize(("count", "length"), [(3000, 6), (60, 2000)])
def test_both_checks_read_about_forty_thousand_words_at_most(count, length):
    texts, predict = reviews(with_footer, count=count, length=length), model()
    assert count_flips(texts, predict, Classes()).splices > 30
    assert list(check_added_words(texts, texts, predict, TARGETS["classes"][0]))
    assert predict.words < 42_000


def test_texts_with_no_words_or_one_class_give_nothing_to_count():
    predict, target = model(), TARGETS["classes"][0]
    for texts in ([example("", n % 2) for n in range(30)], [example("bad0")] * 30):
        assert count_flips(texts, predict, target) == (0, 0, 0)
        assert not list(check_added_words(texts, texts, predict, target))
