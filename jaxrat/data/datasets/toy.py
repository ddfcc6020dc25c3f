"""Generated restaurant reviews with planted rationales.

A review judges the food, the service and the room independently, a sentence each, among a few
neutral remarks and in random order. The label is the verdict on the food, and the rationale is
that sentence without its full stop. The other verdicts use many of the same words, so spotting
praise is not enough.
"""

import functools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from jaxrat.core.examples import Corpus, Example, spans_of
from jaxrat.data.text.tokenizer import tokenize

T = TypeVar("T")

_SIZES = {"train": 3000, "dev": 300, "test": 500}
# Each pair of word lists is (negative, positive).
_ANY = ("awful dreadful terrible poor disappointing", "superb lovely excellent great wonderful")
_VERBS = ("hated disliked regretted", "loved enjoyed adored")
_ASPECTS = {
    "food": (
        "soup pasta steak salad curry bread risotto lamb",
        ("bland stale greasy soggy burnt tasteless", "fresh tasty tender delicious crisp fragrant"),
    ),
    "service": (
        "waiter waitress service staff host bartender",
        ("rude slow careless surly forgetful", "friendly quick attentive polite helpful"),
    ),
    "room": (
        "room terrace lounge decor courtyard bar",
        ("noisy cramped gloomy dirty draughty", "cosy bright quiet spotless airy"),
    ),
}
_VERDICTS = (
    "{any} {noun}, {first} and {second}",
    "{verb} the {first}, {second} {noun}",
    "{first} {noun}, {second} and {any}",
    "{first}, {second} and {any} {noun}",
    "the {noun} was {first} and {any}",
    "{any} {noun} that we {verb}",
    "{verb} the {first} {noun}",
)
_REMARKS = (
    "we came on a {day} with {company}",
    "I booked a table for {day}",
    "it is a short walk from the {place}",
    "we parked behind the {place}",
    "they close early on {day}",
    "I first heard of it from {company}",
)
_FILLERS = {
    "day": ("Monday", "Tuesday", "Friday", "Saturday", "Sunday"),
    "company": ("my sister", "two friends", "my parents", "a colleague"),
    "place": ("station", "harbour", "museum", "market", "cinema"),
}


def load_toy(data_dir: Path) -> Corpus:
    """Returns the same corpus every time, whatever the run's seed. It reads no file."""
    splits = {name: list(reviews) for name, reviews in _splits().items()}
    return Corpus(("negative", "positive"), splits)


@functools.cache
def _splits() -> dict[str, list[Example]]:
    rng = random.Random(0)
    return {name: [_review(rng) for _ in range(size)] for name, size in _SIZES.items()}


def _review(rng: random.Random) -> Example:
    polarity = {aspect: _pick(rng, (0, 1)) for aspect in _ASPECTS}
    verdicts = {aspect: _verdict(rng, aspect, polarity[aspect]) for aspect in _ASPECTS}
    fillers = {slot: _pick(rng, words) for slot, words in _FILLERS.items()}
    remarks = [remark.format(**fillers) for remark in _shuffle(rng, _REMARKS)[: _pick(rng, (1, 2))]]

    text, gold = "", range(0)
    for sentence in _shuffle(rng, [*verdicts.values(), *remarks]):
        if sentence == verdicts["food"]:
            gold = range(len(text), len(text) + len(sentence))
        text += f"{sentence[0].upper()}{sentence[1:]}. "
    offsets = tokenize(text)
    evidence = spans_of([start in gold for start, _ in offsets])
    return Example(text.rstrip(), offsets, polarity["food"], evidence)


def _verdict(rng: random.Random, aspect: str, polarity: int) -> str:
    nouns, adjectives = _ASPECTS[aspect]
    first, second, *_ = _shuffle(rng, adjectives[polarity].split())
    return _pick(rng, _VERDICTS).format(
        noun=_pick(rng, nouns.split()),
        verb=_pick(rng, _VERBS[polarity].split()),
        any=_pick(rng, _ANY[polarity].split()),
        first=first,
        second=second,
    )


# Of `random`'s methods, only `random()` promises the same stream in every Python release.
def _shuffle(rng: random.Random, items: Sequence[T]) -> list[T]:
    return sorted(items, key=lambda _: rng.random())


def _pick(rng: random.Random, items: Sequence[T]) -> T:
    return items[int(rng.random() * len(items))]
