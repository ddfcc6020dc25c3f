"""Renders a run's report: one self-contained page, with what is typical of each class on dev."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxrat.report import samples
from jaxrat.report.explanation import Case, Explanation, ImageExplanation, PairExplanation
from jaxrat.report.plots import training_curves
from jaxrat.report.samples import mean_rating, names_in
from jaxrat.report.summary import Summary
from jaxrat.report.templating import template
from jaxrat.report.text import has_evidence, inert, spans_with_tokens

_OPEN_CLASSES = 5

_PHRASES, _WORDS = 5, 15
_NEGLIGIBLE = 0.1  # A phrase is left out if its score is below this share of the mean size.


class TypicalPhrase(NamedTuple):
    """A phrase, split around its key word. `times` counts the phrases with that key word."""

    before: str
    word: str
    after: str
    score: float
    times: int = 1


class ClassProfile(NamedTuple):
    """A class, how many texts were given it, and what was highlighted in them.

    It has either phrases on two `sides`, for and against the class, or `words` with their counts.
    """

    name: str
    texts: int
    sides: Sequence[list[TypicalPhrase]] = ()
    words: Sequence[tuple[str, int]] = ()


def render_report(summary: Summary) -> str:
    profiles = _profiles(summary)
    if len(profiles) > _OPEN_CLASSES:
        profiles.sort(key=lambda profile: -profile.texts)
    return template("report.html").render(
        summary=summary,
        opening=samples.opening_cases(summary.cases),
        open_profiles=profiles[:_OPEN_CLASSES],
        folded_profiles=sorted(profiles[_OPEN_CLASSES:], key=lambda profile: profile.name),
        confusions=samples.confusions(summary.cases),
        largest_errors=samples.largest_errors(summary.cases),
        cases=samples.page_cases(summary.cases),
        facets=_facets,
        curves=training_curves(summary),
    )


def _profiles(summary: Summary) -> list[ClassProfile]:
    texts = [c.explanation for c in summary.cases if isinstance(c.explanation, Explanation)]
    if not texts or not summary.selects:
        return []
    return typical_phrases(texts) if has_evidence(texts[0]) else most_selected(texts)


def _facets(case: Case) -> dict[str, str | int | None]:
    """Returns the HTML attributes that the page filters a case by. Spaces surround each word."""
    explanation = case.explanation
    found: dict[str, str | int | None] = {"data-wrong": "" if case.wrong else None}
    if classes := list(explanation.probabilities):
        for name, label in (("label", case.label), ("predicted", explanation.label)):
            numbers = map(classes.index, names_in(label))
            found[f"data-{name}"] = " ".join(map(str, numbers))
    if not isinstance(explanation, ImageExplanation):
        paired = isinstance(explanation, PairExplanation)
        tokens = itertools.chain(*explanation.tokens) if paired else explanation.tokens
        found["data-words"] = f" {inert(' '.join(map(str, tokens)).lower())} "
    if isinstance(explanation, Explanation):
        found["data-kept"] = f" {inert(' '.join(kept_words(explanation)))} "
    return found


def typical_phrases(texts: Sequence[Explanation]) -> list[ClassProfile]:
    """Returns each predicted class's phrases for and against. All ratings make one profile.

    A score says nothing of the classes that its text was not given, so a class's phrases come only
    from the texts that were given it.
    """
    sizes = [abs(span.score) for text in texts for span in text.spans]
    least = _NEGLIGIBLE * float(np.mean(sizes or [0]))

    def side(name: str, group: Sequence[Explanation], sign: int) -> list[TypicalPhrase]:
        phrases = (phrase for text in group for phrase in _phrases(text, name, sign))
        return _by_key_word([phrase for phrase in phrases if phrase.score > least])

    groups = _by_class(texts) if texts[0].probabilities else {"": list(texts)}
    profiles = (
        ClassProfile(name, len(group), [side(name, group, sign) for sign in (1, -1)])
        for name, group in groups.items()
    )
    return [profile for profile in profiles if any(profile.sides)]


def most_selected(texts: Sequence[Explanation]) -> list[ClassProfile]:
    """Returns each predicted class's words, with the number of texts that highlight each.

    Words are ranked by how far that number exceeds what the other classes' rate would give, or else
    "the" would lead every list.
    """
    groups = _by_class(texts) if texts[0].probabilities else _by_side_of_mean(texts)
    counts = {
        name: collections.Counter(w for e in group for w in dict.fromkeys(kept_words(e, name)))
        for name, group in groups.items()
    }
    totals = sum(counts.values(), collections.Counter())

    def rank_words(name: str) -> list[tuple[str, int]]:
        words, ratio = counts[name], len(groups[name]) / max(len(texts) - len(groups[name]), 1)
        excess = {word: count - ratio * (totals[word] - count) for word, count in words.items()}
        best = sorted((word for word in words if excess[word] > 0), key=lambda word: -excess[word])
        return [(word, words[word]) for word in best[:_WORDS]]

    profiles = (
        ClassProfile(name, len(group), words=rank_words(name)) for name, group in groups.items()
    )
    return [profile for profile in profiles if profile.words]


def kept_words(explanation: Explanation, label: str | None = None) -> list[str]:
    mask = getattr(explanation, "masks", {}).get(label, explanation.mask)
    return [token.lower() for token in itertools.compress(explanation.tokens, mask)]


def _phrases(explanation: Explanation, name: str, sign: int) -> Iterator[TypicalPhrase]:
    """Yields the text's phrases on one side of a class, with the sizes of their scores."""
    text, evidence = explanation.text, explanation.evidence or []
    masks = getattr(explanation, "masks", {})
    if sign < 0 and len(masks) > 1:  # A phrase against several labels may be for one of them.
        return
    mask = masks[name] if sign > 0 and masks else explanation.mask
    for span, places in spans_with_tokens(explanation):
        words = [i for i in places if mask[i]]
        if words and sign * span.score > 0:
            key = max(words, key=lambda i: sign * evidence[i])
            start, end = explanation.offsets[key]
            parts = text[span.start : start], text[start:end], text[end : span.end]
            yield TypicalPhrase(*parts, abs(span.score))


def _by_key_word(phrases: Sequence[TypicalPhrase]) -> list[TypicalPhrase]:
    """Returns one phrase for each of the key words whose phrases have the largest total score.

    Few phrases occur twice, so a ranking of whole phrases would list the extreme ones and not the
    typical ones. For the same reason, a key word is shown in its phrase of median score.
    """
    groups = collections.defaultdict(list)
    for phrase in phrases:
        groups[phrase.word.lower()].append(phrase)
    ranked = sorted(groups.values(), key=lambda group: -sum(phrase.score for phrase in group))
    return [
        sorted(group, key=lambda phrase: phrase.score)[len(group) // 2]._replace(times=len(group))
        for group in sorted(ranked[:_PHRASES], key=len, reverse=True)
    ]


def _by_class(texts: Sequence[Explanation]) -> dict[str, list[Explanation]]:
    groups: dict[str, list[Explanation]] = {name: [] for name in texts[0].probabilities}
    for text in texts:
        for name in names_in(text.label):
            groups[name].append(text)
    return groups


def _by_side_of_mean(texts: Sequence[Explanation]) -> dict[str, list[Explanation]]:
    ratings = [mean_rating(text.label) for text in texts]
    high = np.greater(ratings, np.mean(ratings))
    sides = {"low": ~high, "high": high}
    return {name: list(itertools.compress(texts, side)) for name, side in sides.items()}
