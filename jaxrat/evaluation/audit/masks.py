"""Checks of where the highlights fall, and of whether they leak the label."""

import collections
import itertools
import unicodedata
from collections.abc import Iterator, Sequence, Set

import numpy as np
from jaxtyping import Bool, Int

from jaxrat.core.examples import Example
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.evaluation import shortcuts
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.ragged import Masks

Classes = Int[np.ndarray, " texts"]

_EMPTY_SHARE = 0.25
# How far a zone's overlap with the masks may go, from chance towards the most that it can be.
_PULL, _PULL_OF_A_WORD = 0.35, 0.8
# That way counts as at least this share of the most. When most words are kept it is short, and
# dropping each text's greeting would cover all of it.
_LEAST_ROOM = 0.7
_EXCESS = 0.1  # Of punctuation or stop words in the highlights, over their share of the text.
_LEAK = 0.5  # Of the model's lead over chance.
_TELLING = 0.5  # The gap between a token's shares of one class's texts and of the others'.
_FEWEST = 15  # Texts on each side of that gap.
# A word of a class with fewer of the texts is its topic, as "rate" is among 77 banking intents.
# But if most such classes have a word that gives them away, the labels have leaked into the texts.
LARGE_CLASS, _GIVEAWAY = 0.15, 0.9
_TYPICAL = 3  # How many times commoner a clue is in its class's texts, highlighted or not.
_STOP_WORDS = 50
_TELLS = 0.15  # How far a word's texts may be from the usual mix of classes, in total variation.


def collapse(masks: Masks) -> Check:
    """Warns if many texts have no highlight."""
    empty = np.mean([not mask.any() for mask in masks])
    kept = np.concatenate(masks).mean()
    return check(
        "collapse",
        f"{kept:.1%} of the words are highlighted, and {empty:.0%} of the texts have none.",
        empty > _EMPTY_SHARE,
        "Those texts' labels rest on no word.",
        ["`budget='text'`", "a higher `selection`"],
    )


def position(examples: Sequence[Example], masks: Masks) -> Check:
    """Reports the part of a text that most exceeds its limit on its share of the highlights."""
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
    for example, mask in zip(examples, masks, strict=True):
        for name, zone in _zones(example):
            kept, size = mask.sum(), zone.sum()
            totals[name] += (mask & zone).sum(), kept * size / len(mask), min(kept, size)

    def excess(name: str) -> float:
        found, chance, most = totals[name]
        pull = (found - chance) / max(most - chance, _LEAST_ROOM * most, _FEWEST)
        return float(pull / (_PULL_OF_A_WORD if name.endswith("word") else _PULL))

    name = max(totals, key=excess)
    found, chance, _ = totals[name] / max(sum(mask.sum() for mask in masks), 1)
    return check(
        "position",
        f"The {name} of a text holds {found:.0%} of the highlights, and would hold {chance:.0%} "
        "by chance.",
        excess(name) > 1,
        "Unless your texts put their point there, the selector is following a place. Look for a "
        "clue in that place.",
        ["another `seed`", "`method='a2r'`"],
    )


def _zones(example: Example) -> Iterator[tuple[str, Bool[np.ndarray, " words"]]]:
    sentences = np.array(sentence_numbers(example.text, example.offsets))
    places = np.arange(example.size)
    for end, order, outer in (("first", places, 0), ("last", places[::-1], -1)):
        yield f"{end} fifth", order < len(places) / 5
        yield f"{end} sentence", sentences == sentences[outer]
        yield f"{end} word", order == 0


def stop_words(train: Sequence[Example], classes: Classes) -> set[str]:
    """In any language: the commonest words, but for those that tell a class from the rest."""
    texts = [{token.casefold() for token in example.tokens} for example in train]
    counts = collections.Counter(word for text in texts for word in text if word[-1:].isalpha())
    sizes = np.bincount(classes)

    def tells(word: str) -> bool:
        inside = np.bincount(classes, [word in text for text in texts])
        expected = sizes * counts[word] / len(texts)
        return bool(np.abs(inside - expected).sum() / 2 > _TELLS * counts[word])

    commonest = sorted(counts, key=lambda word: (-counts[word], word))[:_STOP_WORDS]
    return {word for word in commonest if not tells(word)}


def filler(examples: Sequence[Example], masks: Masks, stop_words: Set[str]) -> Iterator[Check]:
    """Warns if punctuation or stop words are commoner in the highlights than in the text."""
    tokens = [token.casefold() for example in examples for token in example.tokens]
    kept = np.concatenate(masks)
    for name, kind, test in (
        ("punctuation", "Punctuation is", is_punctuation),
        ("stop_words", "Common words that say nothing of the label are", stop_words.__contains__),
    ):
        found = np.fromiter(map(test, tokens), bool, len(tokens))
        share = found[kept].sum() / max(kept.sum(), 1)
        yield check(
            name,
            f"{kind} {share:.0%} of the highlights, and {found.mean():.0%} of the text.",
            share > found.mean() + _EXCESS,
            "The selector may use them as a code, or as padding.",
            ["a lower `selection`", "`mitigation='pretrain'`"],
        )


def is_punctuation(token: str) -> bool:
    """Emoji and other symbols carry meaning, and so do not count as punctuation."""
    return all(
        not sign.isalnum() and (sign.isascii() or unicodedata.category(sign).startswith("P"))
        for sign in token
    )


def mask_alone(masks: shortcuts.Rows, classes: Classes, predicted: Classes) -> Iterator[Check]:
    """Warns if a probe reads the label from the masks better than from the texts' lengths."""
    found = shortcuts.probe(masks, classes.tolist(), balanced=True)
    control = shortcuts.probe(list(map(np.ones_like, masks)), classes.tolist(), balanced=True)
    if found is None or control is None:
        return
    counts = np.bincount(classes)[np.unique(classes)]
    chance, error = 1 / len(counts), 0.5 * np.sqrt(np.sum(1 / counts)) / len(counts)
    model = np.mean([np.mean(predicted[classes == y] == y) for y in np.unique(classes)])
    control = max(control, chance)
    leaks, clear = found - control > _LEAK * max(model - chance, 0), found - control > 3 * error
    doubt = (
        " There are too few texts to tell these apart."
        if found - control > 0.1 and not clear
        else ""
    )
    yield check(
        "mask_alone",
        f"From the highlights' places, with the words hidden, a probe reads {found:.0%} of the "
        f"labels. From the texts' lengths it reads {control:.0%}.{doubt}",
        leaks and clear,
        "The mask passes on the label by its shape.",
        ["`mitigation='pretrain'`", "`mitigation='weight'`", "another `seed`"],
    )


def one_token(
    examples: Sequence[Example], masks: Masks, predicted: Classes, names: Sequence[str]
) -> Iterator[Check]:
    """The highlighted token that best tells one predicted class from the rest (Youden's J).

    A word such as "and", which the other classes' texts have too, is no clue unless its place is
    fixed. That a selector picks it for one class is for `filler` and `mask_alone` to judge.
    """
    holders: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    present: dict[str, list[int]] = collections.defaultdict(list)
    texts = [[token.casefold() for token in example.tokens] for example in examples]
    fixed = {first for first, *rest in zip(*texts, strict=False) if set(rest) <= {first}}
    for place, (tokens, mask) in enumerate(zip(texts, masks, strict=True)):
        for token in dict.fromkeys(tokens):
            present[token].append(place)
        # A sign that is everywhere may still be a clue at one end.
        clues = [(token, "") for token in itertools.compress(tokens, mask)]
        clues += [(tokens[i], end) for i, end in ((0, " first"), (-1, " last")) if mask[i]]
        for clue in dict.fromkeys(clues):
            holders[clue].append(place)

    sizes = np.bincount(predicted)
    large = np.flatnonzero((sizes >= _FEWEST) & (len(predicted) - sizes >= _FEWEST))
    if not (large.size and holders):
        return

    def shares(places: list[int]) -> np.ndarray:
        inside = np.bincount(predicted[places], minlength=len(sizes))[large]
        outside = len(places) - inside
        return np.stack([inside / sizes[large], outside / (len(predicted) - sizes[large])])

    def gap(token: str, end: str) -> np.ndarray:
        inside, outside = shares(present[token])
        counts = bool(end) | (token in fixed) | (inside >= _TYPICAL * outside)
        return np.where(counts, np.subtract(*shares(holders[token, end])), -1)

    gaps = np.array([gap(*clue) for clue in holders])
    leaked = np.average(gaps.max(0) > _GIVEAWAY, weights=sizes[large]) > 0.5
    judged = leaked | (sizes[large] >= LARGE_CLASS * len(predicted))
    if not np.any(gaps[:, judged] > 0):
        return
    row, best = np.unravel_index(np.where(judged[None], gaps, -2).argmax(), gaps.shape)
    inside, outside = shares(holders[clue := list(holders)[row]])[:, best]
    where = f" as the{clue[1]} word" if clue[1] else ""
    yield check(
        "one_token",
        f"The most telling token is {clue[0][:40]!r}{where}: highlighted in {inside:.0%} of the "
        f"texts that the model calls {names[large[best]]!r}, and in {outside:.0%} of the others.",
        inside - outside > _TELLING,
        "The model rests on it. Unless it is a fair clue, try training on texts without it.",
    )
