"""Chooses the cases that a report shows. Every choice is a fixed random draw within a rule."""

import collections
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrat.report.explanation import Case
from jaxrat.report.text import has_evidence

_MOST_CASES, _MOST_UNITS = 2000, 150_000  # These make a page of about 3 MB.
_RIGHT_CASES, _CONFUSIONS, _CASES_OF_CONFUSION = 3, 5, 3
_SHORT = 60  # A text of this many tokens fits a phone's screen beside another.
_CLEAR_SIDE = 0.25  # A side is clear if its best phrase has this share of the other side's score.


class Confusion(NamedTuple):
    """A mistake that the model made, how many `times`, and a few of those cases."""

    label: str
    predicted: str
    times: int
    cases: list[Case]


def names_in(label: Any) -> list[str]:
    return label if isinstance(label, list) else [label]


def mean_rating(label: Any) -> float:
    return float(np.mean(list(label.values())) if isinstance(label, dict) else label)


def page_cases(cases: Sequence[Case]) -> list[Case]:
    """Returns a random sample of as many cases as a page can hold."""
    chosen = random.Random(0).sample(cases, min(len(cases), _MOST_CASES))
    before = np.cumsum([0, *map(_size, chosen)])
    return chosen[: np.searchsorted(before, _MOST_UNITS)]


def opening_cases(cases: Sequence[Case]) -> list[Case]:
    """Returns three right answers with different labels and then a mistake, where these exist.

    One of the right answers has phrases on both sides. No case is chosen for its confidence.
    """
    drawn = _short_first(cases)
    right, answer = [case for case in drawn if not case.wrong], _answer_of(cases)
    chosen = list(itertools.islice(filter(_has_both_sides, right), 1))
    while len(chosen) < min(_RIGHT_CASES, len(right)):
        seen = [answer(case) for case in chosen]
        unused = (case for case in right if not any(case is each for each in chosen))
        chosen.append(min(unused, key=lambda case: seen.count(answer(case))))
    return chosen + [case for case in drawn if case.wrong][:1]


def confusions(cases: Sequence[Case]) -> list[Confusion]:
    """Returns the commonest pairs of a missed class and the class that was given in its place."""
    groups = collections.defaultdict(list)
    for case in cases:
        if case.explanation.probabilities and case.wrong:
            wanted, given = names_in(case.label), names_in(case.explanation.label)
            missed = [name for name in wanted if name not in given]
            for pair in itertools.product(missed, [name for name in given if name not in wanted]):
                groups[pair].append(case)
    commonest = sorted(groups.items(), key=lambda item: -len(item[1]))[:_CONFUSIONS]
    return [
        Confusion(label, predicted, len(group), _short_first(group)[:_CASES_OF_CONFUSION])
        for (label, predicted), group in commonest
    ]


def largest_errors(cases: Iterable[Case]) -> list[Case]:
    """Returns the cases whose ratings are furthest off. A model of classes has none."""
    wrong = [case for case in cases if case.wrong and not case.explanation.probabilities]
    wrong.sort(key=lambda case: -abs(mean_rating(case.label) - mean_rating(case.explanation.label)))
    return wrong[:_CASES_OF_CONFUSION]


def _size(case: Case) -> int:
    return int(np.size(case.explanation.mask))


def _short_first(cases: Sequence[Case]) -> list[Case]:
    """Shuffles the cases, and then moves the long ones to the end."""
    longest = max(_SHORT, np.median([_size(case) for case in cases] or [0]))
    shuffled = random.Random(1).sample(cases, len(cases))
    return sorted(shuffled, key=lambda case: bool(_size(case) > longest))


def _answer_of(cases: Sequence[Case]) -> Callable[[Case], Any]:
    """Returns what tells answers apart: the label, or the side of the mean that a rating is on."""
    if not cases or cases[0].explanation.probabilities:
        return lambda case: case.explanation.label
    mean = np.mean([mean_rating(case.explanation.label) for case in cases])
    return lambda case: mean_rating(case.explanation.label) > mean


def _has_both_sides(case: Case) -> bool:
    explanation: Any = case.explanation
    scores = [span.score for span in explanation.spans] if has_evidence(explanation) else []
    weaker, stronger = sorted([max(scores, default=0), -min(scores, default=0)])
    return weaker > _CLEAR_SIDE * stronger
