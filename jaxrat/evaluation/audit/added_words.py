"""Finds the strings most typical of each class, and counts the labels that adding them flips."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxrat.core.examples import Example, labels_of, within_words
from jaxrat.core.targets import Target
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.stops import STOPS
from jaxrat.evaluation.audit.masks import LARGE_CLASS, is_punctuation
from jaxrat.evaluation.audit.splicing import Predict, excerpt, join_texts, sample_openings
from jaxrat.evaluation.audit.verdict import Check
from jaxrat.evaluation.inference import logits_of

Words = tuple[str, ...]
Places = list[tuple[int, int]]  # A place is a text's index, and a token's index in that text.

_SEEDS, _LONGEST_STRING = 300, 30
_FIXED = 0.8  # This share of a string's texts must agree on its next word, or on its position.
_FEWEST_TEXTS = 8
# Boilerplate is in this share of a class's texts, and this many times rarer in the other classes.
_BOILERPLATE_SHARE, _BOILERPLATE_RATIO = 0.15, 10
_LONG_STRING = 5  # People seldom write the same five words in a row.
# A word with no fixed position needs stricter limits, or a fair cue such as "thanks" would pass.
_GIVEAWAY_SHARE, _GIVEAWAY_RATIO = 0.25, 50

_WORDS_OF_TRAINING = 300_000
# The model reads a pool of texts, and then some of them for each cue: 16,000 words in all.
_WORDS_OF_POOL, _CUES, _WORDS_OF_A_CUE = 4_000, 10, 1_200
_LONGEST_HOST, _FEWEST_HOSTS = 50, 10
_NAMED = 3
_WARNING_SHARE = 0.1  # A suspect string that flips a smaller share of the labels gives no warning.


class Cue(NamedTuple):
    """A string, with its share of the texts `inside` class `label` and `outside` that class.

    It is `suspect` if it looks more like a footer or a tag than like something that people say.
    """

    string: Example
    label: int
    inside: float
    outside: float
    suspect: bool


def typical_strings(train: Sequence[Example], classes: Int[np.ndarray, " texts"]) -> list[Cue]:
    """Returns the suspect strings and then the others, each group from the most typical down.

    The most typical words and pairs of words are extended for as long as their texts go on alike.
    """
    texts = [tuple(token.casefold() for token in example.tokens) for example in train]
    sizes, seeds, cues = np.bincount(classes), _seeds(texts, classes), []
    # A string that a small class's texts share is usually just that class's topic.
    large = sizes >= max(LARGE_CLASS * len(texts), _FEWEST_TEXTS / _GIVEAWAY_SHARE)
    places: dict[Words, Places] = {words: [] for _, words in seeds}
    for number, text in enumerate(texts):
        for start, words in _short_strings(text):
            if words in places:
                places[words].append((number, start))
    for label, seed in seeds:
        words, found = _extend_seed(seed, places[seed], texts, classes == label)
        in_class = [place for place in found if classes[place[0]] == label]
        count = _count_texts(in_class)
        inside = count / sizes[label]
        outside = (_count_texts(found) - count) / max(len(texts) - sizes[label], 1)
        suspect = (
            count >= _FEWEST_TEXTS
            and inside >= max(_BOILERPLATE_SHARE, _BOILERPLATE_RATIO * outside)
            and (len(words) >= _LONG_STRING or _stands_apart(words, in_class, train, large[label]))
        )
        number, start = in_class[0]
        string = excerpt(train[number], start, start + len(words))
        cues.append(Cue(string, label, inside, outside, suspect))
    cues = list(_drop_overlapping(sorted(cues, key=lambda cue: not cue.suspect)))
    cues = [
        c._replace(suspect=True) if large[c.label] and _gives_away(c, cues) else c for c in cues
    ]
    return sorted(cues, key=lambda cue: not cue.suspect)


def _gives_away(cue: Cue, cues: Sequence[Cue]) -> bool:
    """Whether a cue is almost only in its class, and twice as common as any other such cue."""
    exclusive = [
        c for c in cues if c.label == cue.label and c.inside >= _GIVEAWAY_RATIO * c.outside
    ]
    others = [2 * other.inside for other in exclusive if other is not cue]
    return cue in exclusive and cue.inside >= max([_GIVEAWAY_SHARE, *others])


def _drop_overlapping(cues: Sequence[Cue]) -> Iterator[Cue]:
    """Leaves out each cue that contains an earlier cue of its class, or is part of one."""
    seen: list[tuple[int, set[str]]] = []
    for cue in cues:
        tokens = {token.casefold() for token in cue.string.tokens}
        if not any(c == cue.label and (tokens <= t or t <= tokens) for c, t in seen):
            seen.append((cue.label, tokens))
            yield cue


def _short_strings(text: Words) -> Iterator[tuple[int, Words]]:
    return itertools.chain(enumerate(zip(text)), enumerate(itertools.pairwise(text)))


def _seeds(texts: Sequence[Words], classes: Int[np.ndarray, " texts"]) -> list[tuple[int, Words]]:
    """Returns the (class, short string) pairs with the highest inside * log(inside / outside)."""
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


def _extend_seed(
    words: Words, places: Places, texts: Sequence[Words], members: np.ndarray
) -> tuple[Words, Places]:
    """Extends `words` to the longest string that most of the class's texts with them share."""
    needed = _FIXED * _count_texts([place for place in places if members[place[0]]])
    for leftwards in (False, True):
        while len(words) < _LONGEST_STRING:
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
    while words[0] in STOPS:  # A leading full stop belongs to the sentence before.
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


def check_added_words(
    train: Sequence[Example], dev: Sequence[Example], predict: Predict, target: Target
) -> Iterator[Check]:
    """Warns if the model follows a string that looks planted. An ordinary cue is only named."""
    train = within_words(train, _WORDS_OF_TRAINING)
    labels, pool = labels_of(train), sample_openings(dev, _LONGEST_HOST, _WORDS_OF_POOL)
    before = target.predicted(logits_of(predict(pool)))
    names, classes, answers = target.as_classes(labels, before)
    order = np.random.RandomState(0).permutation(len(pool))
    sizes = np.array([example.size for example in pool])

    trials: list[tuple[Cue, np.ndarray]] = []
    for cue in typical_strings(train, classes):
        others = order[answers[order] != cue.label]
        hosts = others[np.cumsum(sizes[others] + cue.string.size) <= _WORDS_OF_A_CUE]
        if len(hosts) >= _FEWEST_HOSTS and len(trials) < _CUES:
            trials.append((cue, hosts))
    if not trials:
        return
    texts = [join_texts(pool[host], cue.string) for cue, hosts in trials for host in hosts]
    after = target.predicted(logits_of(predict(texts)))
    ends = np.cumsum([len(hosts) for _, hosts in trials])
    flips = []
    for (cue, hosts), given in zip(trials, np.split(after, ends[:-1]), strict=True):
        reached = target.as_classes(labels, given)[2] == cue.label
        flips.append((float(np.mean(reached & target.differs(before[hosts], given))), cue))
    yield _check_flips(sorted(flips, key=lambda pair: -pair[0]), names)


def _check_flips(flips: Sequence[tuple[float, Cue]], names: Sequence[str]) -> Check:
    def quoted(cue: Cue) -> str:
        return repr(" ".join(cue.string.text.split())[:80])

    planted = [(share, cue) for share, cue in flips if cue.suspect and share >= _WARNING_SHARE]
    named = [*planted, *(pair for pair in flips if pair not in planted)][:_NAMED]
    listed = ", ".join(
        f"{quoted(cue)} flips {share:.0%} of them to {names[cue.label]!r}" for share, cue in named
    )
    finding = (
        f"When added to texts of other classes, these words flip the most predictions: {listed}."
    )
    if not planted:
        return Check("added_words", finding)
    _, cue = planted[0]
    finding += (
        f" {quoted(cue)} is in {cue.inside:.0%} of the training texts of "
        f"{names[cue.label]!r}, and in {cue.outside:.1%} of the others."
    )
    advice = (
        "Read the rows that have this string. If it is a footer, a template or a tag, and not a "
        "reason for the label, train again without it."
    )
    string = " ".join(cue.string.text.split())
    # Backticks enclose an option, so a string that holds one cannot be offered.
    return Check("added_words", finding, advice, [] if "`" in string else [f"`ignore={string!r}`"])
