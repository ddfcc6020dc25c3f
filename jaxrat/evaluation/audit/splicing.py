"""Adds sentences to held-out texts, and counts the labels that flip for no highlighted reason."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxrat.core.examples import Example, fixed_sample, labels_of, within_words
from jaxrat.core.targets import Target
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.tokenizer import shift_spans
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.inference import Prediction, logits_of

Predict = Callable[[Sequence[Example]], list[Prediction]]

# The model reads each text three times, and two passages for it: about 24,000 words in all.
_WORDS_OF_TEXTS, _WORDS_OF_PASSAGES = 6_000, 6_000
_LONGEST_TEXT, _LONGEST_PASSAGE = 300, 60
_MOST_HIDDEN, _FEWEST_HIDDEN = 0.01, 5  # A warning needs more than that share, and that count.


class Flips(NamedTuple):
    """The numbers of splices, of those that flip a label, and of flips with no added word shown."""

    splices: int
    flipped: int
    hidden: int

    def scores(self) -> dict[str, float]:
        share = self.hidden / max(self.splices, 1)
        return {"splices": self.splices, "hidden_flips": self.hidden, "hidden_flip_share": share}

    def check(self) -> Check:
        return check(
            "hidden_flips",
            f"In {self.splices:,} trials, a sentence from another class was added to a text. The "
            f"label changed in {self.flipped:,} trials. In {self.hidden:,} of those, or "
            f"{self.scores()['hidden_flip_share']:.1%} of all trials, no word of the added "
            "sentence was highlighted.",
            self.hidden >= _FEWEST_HIDDEN and self.hidden > _MOST_HIDDEN * self.splices,
            "Words that are not highlighted decide labels, so a highlight is not the whole reason.",
            ["`unit='sentence'`", "a higher `selection`"],
        )


class _Splice(NamedTuple):
    host: int  # This indexes the text that got the passage.
    example: Example
    passage: slice


def count_flips(dev: Sequence[Example], predict: Predict, target: Target) -> Flips:
    """Splices one sentence before each of a sample of texts, and another sentence after it."""
    dev = [example for example in dev if example.size]
    hosts = sample_openings(dev, _LONGEST_TEXT, _WORDS_OF_TEXTS)
    if not hosts:
        return Flips(0, 0, 0)
    before = target.predicted(logits_of(predict(hosts)))
    _, classes, answers = target.as_classes(labels_of(dev), before)
    if not (splices := list(_splices(hosts, answers, dev, classes))):
        return Flips(0, 0, 0)
    found = predict([splice.example for splice in splices])
    after = target.predicted(logits_of(found))
    flipped = target.differs(before[[splice.host for splice in splices]], after)
    shown = np.array([p.mask[s.passage].any() for p, s in zip(found, splices, strict=True)])
    return Flips(len(splices), int(flipped.sum()), int(np.sum(flipped & ~shown)))


def _splices(
    hosts: Sequence[Example], answers: np.ndarray, donors: Sequence[Example], classes: np.ndarray
) -> Iterator[_Splice]:
    rng, words = np.random.RandomState(0), 0
    for place in rng.permutation(len(hosts)).tolist():
        host, others = hosts[place], np.flatnonzero(classes != answers[place])
        if words > _WORDS_OF_PASSAGES:
            return
        if not others.size:
            continue
        first, last = (_random_sentence(donors[i], rng) for i in rng.choice(others, 2))
        words += first.size + last.size
        for example, seam, passage in (
            (join_texts(first, host), first.size, np.s_[: first.size]),
            (join_texts(host, last), host.size, np.s_[host.size :]),
        ):
            # Lone symbols join the next sentence, which would alter a sentence of the host.
            numbers = sentence_numbers(example.text, example.offsets)
            if numbers[seam - 1] != numbers[seam]:
                yield _Splice(place, example, passage)


def _random_sentence(example: Example, rng: np.random.RandomState) -> Example:
    numbers = sentence_numbers(example.text, example.offsets)
    number = rng.randint(numbers[-1] + 1)
    start, end = bisect.bisect_left(numbers, number), bisect.bisect_right(numbers, number)
    return excerpt(example, start, min(end, start + _LONGEST_PASSAGE))


def sample_openings(examples: Sequence[Example], longest: int, words: int) -> list[Example]:
    """Returns a fixed sample of about `words` words in all, with each text cut to `longest`."""
    return within_words([e.first(longest) for e in fixed_sample(examples, words)], words)


def excerpt(example: Example, start: int, end: int) -> Example:
    """Returns the tokens from `start` to `end` as a separate example."""
    offsets = example.offsets[start:end]
    first, last = offsets[0][0], offsets[-1][1]
    return Example(example.text[first:last], shift_spans(offsets, -first), example.label)


def join_texts(first: Example, second: Example) -> Example:
    """Joins two texts, with the second on a new line. Each keeps its tokens.

    >>> from jaxrat.core.examples import from_tokens
    >>> join_texts(from_tokens(["Fine", "soup"], 0), from_tokens(["Rude"], 0)).tokens
    ['Fine', 'soup', 'Rude']
    """
    offsets = first.offsets + shift_spans(second.offsets, len(first.text) + 1)
    return Example(f"{first.text}\n{second.text}", offsets, first.label)
