"""Finds the words and fixed strings of the training texts that are most typical of one class."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxrat.core.examples import Example
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.stops import STOPS
from jaxrat.evaluation.audit.masks import LARGE_CLASS, is_punctuation
from jaxrat.evaluation.audit.splicing import excerpt

Words = tuple[str, ...]
Places = list[tuple[int, int]]  # Each is the number of a text, and a token's place in that text.

_SEEDS, _LONGEST = 300, 30
_FIXED = 0.8  # The share of a string's texts that must agree on its next word, or on its place.
_FEWEST_TEXTS = 8
# Boilerplate is in this share of a class's texts, and this many times rarer in the other classes.
_BOILERPLATE_SHARE, _BOILERPLATE_RATIO = 0.15, 10
_LONG_STRING = 5  # People seldom write so many words alike.
# A word in no fixed place needs more, since a fair clue such as "thanks" comes near those limits.
_GIVEAWAY_SHARE, _GIVEAWAY_RATIO = 0.25, 50


class Cue(NamedTuple):
    """A string, with its share of the texts of class `label` and of the other classes' texts.

    It is `suspect` if it looks more like a footer or a tag than like something that people say.
    """

    string: Example
    label: int
    inside: float
    outside: float
    suspect: bool


def typical_strings(train: Sequence[Example], classes: Int[np.ndarray, " texts"]) -> list[Cue]:
    """The suspect strings, and then the others, each from the most typical down.

    The most typical words and pairs of words grow for as long as their texts go on alike.
    """
    texts = [tuple(token.casefold() for token in example.tokens) for example in train]
    sizes, seeds, cues = np.bincount(classes), _seeds(texts, classes), []
    # What a small class's texts share is usually that class's topic.
    large = sizes >= max(LARGE_CLASS * len(texts), _FEWEST_TEXTS / _GIVEAWAY_SHARE)
    places: dict[Words, Places] = {words: [] for _, words in seeds}
    for number, text in enumerate(texts):
        for start, words in _short_strings(text):
            if words in places:
                places[words].append((number, start))
    for label, seed in seeds:
        words, found = _grown(seed, places[seed], texts, classes == label)
        own = [place for place in found if classes[place[0]] == label]
        count = _count_texts(own)
        inside = count / sizes[label]
        outside = (_count_texts(found) - count) / max(len(texts) - sizes[label], 1)
        suspect = (
            count >= _FEWEST_TEXTS
            and inside >= max(_BOILERPLATE_SHARE, _BOILERPLATE_RATIO * outside)
            and (len(words) >= _LONG_STRING or _stands_apart(words, own, train, large[label]))
        )
        number, start = own[0]
        string = excerpt(train[number], start, start + len(words))
        cues.append(Cue(string, label, inside, outside, suspect))
    cues = list(_distinct(sorted(cues, key=lambda cue: not cue.suspect)))
    cues = [
        c._replace(suspect=True) if large[c.label] and _gives_away(c, cues) else c for c in cues
    ]
    return sorted(cues, key=lambda cue: not cue.suspect)


def _gives_away(cue: Cue, cues: Sequence[Cue]) -> bool:
    """Whether only its class has a string, and has it twice as often as any other such string."""
    own = [c for c in cues if c.label == cue.label and c.inside >= _GIVEAWAY_RATIO * c.outside]
    others = [2 * other.inside for other in own if other is not cue]
    return cue in own and cue.inside >= max([_GIVEAWAY_SHARE, *others])


def _distinct(cues: Sequence[Cue]) -> Iterator[Cue]:
    """Leaves out a cue that holds an earlier cue of its class, or is part of one."""
    seen: list[tuple[int, set[str]]] = []
    for cue in cues:
        tokens = {token.casefold() for token in cue.string.tokens}
        if not any(c == cue.label and (tokens <= t or t <= tokens) for c, t in seen):
            seen.append((cue.label, tokens))
            yield cue


def _short_strings(text: Words) -> Iterator[tuple[int, Words]]:
    return itertools.chain(enumerate(zip(text)), enumerate(itertools.pairwise(text)))


def _seeds(texts: Sequence[Words], classes: Int[np.ndarray, " texts"]) -> list[tuple[int, Words]]:
    """The classes and short strings with the highest inside * log(inside / outside)."""
    sizes, totals = np.bincount(classes).tolist(), collections.Counter[Words]()
    counts = collections.Counter[tuple[int, Words]]()
    for label, text in zip(classes.tolist(), texts, strict=True):
        strings = dict.fromkeys(words for _, words in _short_strings(text))
        totals.update(strings.keys())
        counts.update((label, words) for words in strings)

    def typicality(seed: tuple[int, Words]) -> float:
        inside, size = counts[seed] / sizes[seed[0]], len(texts) - sizes[seed[0]]
        return float(inside * np.log(inside * (size + 1) / (totals[seed[1]] - counts[seed] + 1)))

    seeds = [s for s, n in counts.items() if n > 2 and not all(map(is_punctuation, s[1]))]
    return sorted(seeds, key=typicality, reverse=True)[:_SEEDS]


def _grown(
    words: Words, places: Places, texts: Sequence[Words], members: np.ndarray
) -> tuple[Words, Places]:
    """The longest string around `words` that most of the class's texts with those words share."""
    needed = _FIXED * _count_texts([place for place in places if members[place[0]]])
    for leftwards in (False, True):
        while len(words) < _LONGEST:
            by_word: dict[str, Places] = collections.defaultdict(list)
            for number, start in places:
                place = start - 1 if leftwards else start + len(words)
                if 0 <= place < len(texts[number]):
                    by_word[texts[number][place]].append((number, start - leftwards))
            counts = {w: len({n for n, _ in each if members[n]}) for w, each in by_word.items()}
            if max(counts.values(), default=0) < needed:
                break
            word = max(counts, key=counts.__getitem__)
            words, places = (word, *words) if leftwards else (*words, word), by_word[word]
    while words[0] in STOPS:  # It ends the sentence before.
        words, places = words[1:], [(number, start + 1) for number, start in places]
    return words, places


def _stands_apart(words: Words, places: Places, train: Sequence[Example], large: bool) -> bool:
    """Whether a string is mostly a sentence by itself, or mostly at one end of its texts.

    Questions on one topic often begin or end alike, as with "my PIN?", and that does not count.
    """
    alone, first, last = set(), set(), set()
    for number, start in places:
        example, end = train[number], start + len(words)
        numbers = [-1, *sentence_numbers(example.text, example.offsets), -1]
        if numbers[start] != numbers[start + 1] and numbers[end] != numbers[end + 1]:
            alone.add(number)
        if start == 0 and large:
            first.add(number)
        if end == example.size and words[-1] not in STOPS:
            last.add(number)
    return max(map(len, (alone, first, last))) >= _FIXED * _count_texts(places)


def _count_texts(places: Places) -> int:
    return len({number for number, _ in places})
