"""Checks where the highlights fall, whether they leak the label, and whether they match gold."""

import collections
import itertools
import unicodedata
from collections.abc import Iterator, Sequence, Set

import numpy as np
from jaxtyping import Bool, Int

from jaxrat.core.examples import Example, mask_of
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.evaluation import shortcuts
from jaxrat.evaluation.audit.accuracy import NEARLY_ALL
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.inference import Masks

_FEWEST_GOLD_TEXTS = 20
# The highlights must lead chance by this many standard errors, and by this share of the largest
# lead that is possible with as many words.
_LEAD, _LEAST_GAIN = 2.0, 0.1

Classes = Int[np.ndarray, " texts"]

_EMPTY_SHARE = 0.25
# A zone's pull is its overlap with the masks, on a scale from chance (0) to the most possible (1).
_PULL, _PULL_OF_A_WORD = 0.35, 0.8
# That scale spans at least this share of the most possible overlap. When most words are kept it
# would be so short that dropping each text's greeting covered all of it.
_LEAST_ROOM = 0.7
_EXCESS = 0.1  # Filler's share of the highlights may exceed its share of the text by this much.
_LEAK = 0.5  # The masks alone may give this share of the model's lead over chance.
_LARGEST_GAP = 0.5  # A token's shares of one class's texts and of the others may differ so much.
_FEWEST = 15  # A comparison needs this many texts or highlights.
# A class with a smaller share of the texts may have a topic word, as among 77 banking intents.
# But if most such classes have a word that gives them away, the labels have leaked into the texts.
LARGE_CLASS, _GIVEAWAY = 0.15, 0.9
_TYPICAL = 3  # A cue is this many times commoner in its class's texts, highlighted or not.
_STOP_WORDS = 50
_CLASS_SKEW = 0.15  # A stop word's mix of classes is this near the usual mix, in total variation.


def check_collapse(masks: Masks) -> Check:
    """Warns if many texts have no highlight."""
    empty = np.mean([not mask.any() for mask in masks])
    kept = np.concatenate(masks).mean()
    return check(
        "collapse",
        f"{kept:.1%} of the words are highlighted, and {empty:.0%} of the texts have none.",
        empty > _EMPTY_SHARE,
        "The model gives those texts a label without showing any reason.",
        ["`budget='text'`", "a higher `selection`"],
    )


def check_position(examples: Sequence[Example], masks: Masks) -> Check:
    """Finds the part of a text that most attracts the highlights, and warns if it does too much."""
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
        "The model may be highlighting by position and not by meaning. Check that part of your "
        "texts for a tag or a template that gives the label away. If your texts do make their "
        "point there, ignore this warning.",
        ["another `seed`", "`method='a2r'`"],
    )


def stop_words(train: Sequence[Example], classes: Classes) -> set[str]:
    """Returns the commonest words that say nothing of the class. This works in any language."""
    texts = [{token.casefold() for token in example.tokens} for example in train]
    counts = collections.Counter(word for text in texts for word in text if word[-1:].isalpha())
    sizes = np.bincount(classes)

    def predicts_class(word: str) -> bool:
        inside = np.bincount(classes, [word in text for text in texts])
        expected = sizes * counts[word] / len(texts)
        return bool(np.abs(inside - expected).sum() / 2 > _CLASS_SKEW * counts[word])

    commonest = sorted(counts, key=lambda word: (-counts[word], word))[:_STOP_WORDS]
    return {word for word in commonest if not predicts_class(word)}


def check_filler(
    examples: Sequence[Example], masks: Masks, stop_words: Set[str]
) -> Iterator[Check]:
    """Warns if punctuation or stop words are commoner in the highlights than in the text."""
    tokens = [token.casefold() for example in examples for token in example.tokens]
    kept = np.concatenate(masks)
    for name, kind, test in (
        ("punctuation", "Punctuation makes up", is_punctuation),
        ("stop_words", "Common words unrelated to the label make up", stop_words.__contains__),
    ):
        found = np.fromiter(map(test, tokens), bool, len(tokens))
        share = found[kept].sum() / max(kept.sum(), 1)
        yield check(
            name,
            f"{kind} {share:.0%} of the highlights, and {found.mean():.0%} of the text.",
            share > found.mean() + _EXCESS,
            "These tokens are unlikely to be reasons. The model may use them as a code for the "
            "label, or to reach the share of words that it must highlight.",
            ["a lower `selection`", "`mitigation='pretrain'`"],
        )


def is_punctuation(token: str) -> bool:
    """Whether a token is all punctuation. Emoji and other symbols carry meaning, and are not."""
    return all(
        not sign.isalnum() and (sign.isascii() or unicodedata.category(sign).startswith("P"))
        for sign in token
    )


def check_mask_alone(
    masks: shortcuts.Rows, classes: Classes, predicted: Classes
) -> Iterator[Check]:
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
    unclear = found - control > 0.1 and not clear
    doubt = " There are too few texts to tell these scores apart." if unclear else ""
    yield check(
        "mask_alone",
        "A classifier that sees only where the highlights are, and not their words, gets "
        f"{found:.0%} of the labels right. One that sees only the texts' lengths gets "
        f"{control:.0%}.{doubt}",
        leaks and clear,
        "The highlights' positions give the label away, so their words may not be the reason.",
        ["`mitigation='pretrain'`", "`mitigation='weight'`", "another `seed`"],
    )


def check_one_token(
    examples: Sequence[Example], masks: Masks, predicted: Classes, names: Sequence[str]
) -> Iterator[Check]:
    """Warns if one highlighted token tells a predicted class from the rest, by Youden's J.

    A word such as "and", which the other classes' texts have too, is no cue unless its position is
    fixed. If the selector picks it for one class only, `filler` and `mask_alone` judge that.
    """
    holders: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    present: dict[str, list[int]] = collections.defaultdict(list)
    texts = [[token.casefold() for token in example.tokens] for example in examples]
    fixed = {first for first, *rest in zip(*texts, strict=False) if set(rest) <= {first}}
    for place, (tokens, mask) in enumerate(zip(texts, masks, strict=True)):
        for token in dict.fromkeys(tokens):
            present[token].append(place)
        # A token that every text has may still be a cue as the first or the last word.
        cues = [(token, "") for token in itertools.compress(tokens, mask)]
        cues += [(tokens[i], end) for i, end in ((0, " first"), (-1, " last")) if mask[i]]
        for cue in dict.fromkeys(cues):
            holders[cue].append(place)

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

    gaps = np.array([gap(*cue) for cue in holders])
    leaked = np.average(gaps.max(0) > _GIVEAWAY, weights=sizes[large]) > 0.5
    judged = leaked | (sizes[large] >= LARGE_CLASS * len(predicted))
    if not np.any(gaps[:, judged] > 0):
        return
    row, best = np.unravel_index(np.where(judged[None], gaps, -2).argmax(), gaps.shape)
    token, end = list(holders)[row]
    inside, outside = shares(holders[token, end])[:, best]
    where = f" as the{end} word" if end else ""
    yield check(
        "one_token",
        f"The token that best predicts a class is {token[:40]!r}{where}. It is highlighted in "
        f"{inside:.0%} of the texts that the model labels {names[large[best]]!r}, and in "
        f"{outside:.0%} of the others.",
        inside - outside > _LARGEST_GAP,
        "The model relies on this token. Unless it is a real reason for the label, train again on "
        "texts without it.",
    )


def has_gold(examples: Sequence[Example]) -> bool:
    """Whether enough texts have gold rationales for `agreement` to judge."""
    return sum(bool(example.evidence) for example in examples) >= _FEWEST_GOLD_TEXTS


def check_agreement(examples: Sequence[Example], masks: Masks, split: str) -> Iterator[Check]:
    """Warns unless the highlights hit clearly more gold words than as many random words would."""
    if not has_gold(examples):
        return
    counts = [
        (np.sum(mask & (gold := mask_of(e.evidence, e.size))), gold.sum(), mask.sum(), e.size)
        for e, mask in zip(examples, masks, strict=True)
        if e.evidence is not None and e.size
    ]
    hits, annotated, kept, sizes = np.transpose(counts)
    by_chance = annotated * kept / sizes
    f1, random_f1 = (2 * each.sum() / np.sum(annotated + kept) for each in (hits, by_chance))
    finding = (
        f"The highlights overlap the words that annotators gave as their reasons in the {split} "
        f"split with a token F1 of {f1:.1%}. As many random words would have {random_f1:.1%}."
    )
    gains = hits - by_chance
    most = np.minimum(annotated, kept)
    needed = _LEAD * gains.std() / np.sqrt(len(gains)), _LEAST_GAIN * np.mean(most - by_chance)
    # If random words already get nearly every possible hit, no highlights could lead them.
    no_room = by_chance.sum() > NEARLY_ALL * most.sum()
    yield check(
        "agreement",
        finding,
        gains.mean() <= max(needed) and not no_room,
        "The highlights agree with the annotators little or no better than chance.",
        [
            "`unit='sentence'`",
            "`rationale_weight=1.0` with gold rationales in the training rows",
            "another `seed`",
        ],
    )


def _zones(example: Example) -> Iterator[tuple[str, Bool[np.ndarray, " words"]]]:
    sentences = np.array(sentence_numbers(example.text, example.offsets))
    places = np.arange(example.size)
    for end, order, outer in (("first", places, 0), ("last", places[::-1], -1)):
        yield f"{end} fifth", order < len(places) / 5
        yield f"{end} sentence", sentences == sentences[outer]
        yield f"{end} word", order == 0
