"""A run's report: one page, which needs no other file, with filters on a sample of dev."""

import collections
import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrat.report.explanation import Case, Explanation, ImageExplanation, PairExplanation
from jaxrat.report.plots import training_curves
from jaxrat.report.summary import Summary
from jaxrat.report.templating import template
from jaxrat.report.text import inert

_MOST_CASES, _MOST_UNITS = 2000, 150_000  # About 3 MB of page.
_FAVOURITES = 15


def render_report(summary: Summary) -> str:
    return template("report.html").render(
        summary=summary,
        curves=training_curves(summary),
        cases=_shown(summary.cases),
        facets=_facets,
        favourites=_most_selected(summary.cases) if summary.selects else {},
    )


def _shown(cases: Sequence[Case]) -> list[Case]:
    """As many cases as a page can hold, in a fixed random order."""
    chosen = random.Random(0).sample(cases, min(len(cases), _MOST_CASES))
    before = np.cumsum([0, *(np.size(case.explanation.mask) for case in chosen)])
    return chosen[: np.searchsorted(before, _MOST_UNITS)]


def _facets(case: Case) -> dict[str, str | int | None]:
    """A case's attributes in the page. Words are in lower case, each between spaces."""
    explanation = case.explanation
    found: dict[str, str | int | None] = {"data-wrong": "" if case.wrong else None}
    if classes := list(explanation.probabilities):
        for name, label in (("label", case.label), ("predicted", explanation.label)):
            found[f"data-{name}"] = " ".join(str(classes.index(each)) for each in _names(label))
    if not isinstance(explanation, ImageExplanation):
        paired = isinstance(explanation, PairExplanation)
        tokens = itertools.chain(*explanation.tokens) if paired else explanation.tokens
        found["data-words"] = f" {inert(' '.join(map(str, tokens)).lower())} "
    if isinstance(explanation, Explanation):
        found["data-kept"] = f" {inert(' '.join(_kept(explanation)))} "
    return found


def _most_selected(cases: Sequence[Case]) -> dict[str, list[tuple[str, int]]]:
    """For each predicted class, its words with the number of texts that highlight them.

    They are ranked by how far that exceeds what the other classes' rate would give, or else "the"
    would lead every list.
    """
    texts = [case.explanation for case in cases if isinstance(case.explanation, Explanation)]
    groups = _groups(texts)
    counts = {
        name: collections.Counter(word for e in group for word in dict.fromkeys(_kept(e, name)))
        for name, group in groups.items()
    }
    totals = sum(counts.values(), collections.Counter())

    def ranked(name: str) -> list[tuple[str, int]]:
        own, ratio = counts[name], len(groups[name]) / max(len(texts) - len(groups[name]), 1)
        excess = {word: count - ratio * (totals[word] - count) for word, count in own.items()}
        best = sorted((word for word in own if excess[word] > 0), key=lambda word: -excess[word])
        return [(word, own[word]) for word in best[:_FAVOURITES]]

    return {name: words for name in groups if (words := ranked(name))}


def _groups(texts: Sequence[Explanation]) -> dict[str, list[Explanation]]:
    """By class, or either side of the mean rating."""
    if not texts or texts[0].probabilities:
        classes = texts[0].probabilities if texts else ()
        return {name: [e for e in texts if name in _names(e.label)] for name in classes}
    ratings = [
        np.mean(list(e.label.values()) if isinstance(e.label, dict) else np.array(e.label))
        for e in texts
    ]
    high = np.greater(ratings, np.mean(ratings))
    sides = {"low": ~high, "high": high}
    return {name: list(itertools.compress(texts, side)) for name, side in sides.items()}


def _names(label: Any) -> list[str]:
    return label if isinstance(label, list) else [label]


def _kept(explanation: Explanation, label: str | None = None) -> list[str]:
    mask = getattr(explanation, "masks", {}).get(label, explanation.mask)
    return [token.lower() for token in itertools.compress(explanation.tokens, mask)]
