"""Paired bootstrap intervals, and how far two runs agree."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxrat.compare.outcome import Outcome
from jaxrat.core.parts import Parts, pooled
from jaxrat.evaluation.bootstrap import RESAMPLES, bootstrap_interval
from jaxrat.metrics import token_f1


class Difference(NamedTuple):
    """A difference in a metric, with its 95% interval."""

    value: float
    low: float
    high: float


def paired_bootstrap(one: Sequence[Parts], other: Sequence[Parts]) -> Difference:
    """Returns the mean metric over the seeds of `one`, less the mean over the seeds of `other`.

    The interval adds two margins in quadrature. One is from a bootstrap that draws the same
    examples for every run, and the other is Welch's margin over the seeds. Resampling three seeds
    instead would cover only 80%. All parts must be of the same examples, in the same order.
    """
    count = len(one[0])

    def scores(side: Sequence[Parts], weights: np.ndarray) -> Float[np.ndarray, "draws seeds"]:
        return np.stack([pooled(np.tensordot(weights, parts, 1)) for parts in side], -1)

    def gap(weights: np.ndarray) -> Float[np.ndarray, " draws"]:
        return scores(one, weights).mean(1) - scores(other, weights).mean(1)

    first, second = (scores(side, np.ones((1, count)))[0] for side in (one, other))
    value = float(first.mean() - second.mean())
    example_margins = np.subtract(bootstrap_interval(gap, count, RESAMPLES), value)
    below, above = np.hypot(example_margins, _welch_margin(first, second)).tolist()
    return Difference(value, value - below, value + above)


def _welch_margin(*sides: Float[np.ndarray, " seeds"]) -> float:
    """Returns half the width of Welch's 95% interval. A side with one seed adds nothing."""
    spreads = [(side.var(ddof=1) / len(side), len(side) - 1) for side in sides if len(side) > 1]
    if not (variance := sum(part for part, _ in spreads)):
        return 0.0
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in spreads)
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))


def difference_of(
    one: Sequence[Outcome], other: Sequence[Outcome], metric: str
) -> Difference | None:
    """Returns the `paired_bootstrap` on the shared examples, or None if the metric has no parts."""
    everyone = [*one, *other]
    if not (one and other and all(metric in outcome.parts for outcome in everyone)):
        return None
    places = _shared_places(everyone)
    parts = [o.parts[metric][rows] for o, rows in zip(everyone, places, strict=True)]
    return paired_bootstrap(parts[: len(one)], parts[len(one) :]) if len(places[0]) else None


def mask_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """Returns the F1 between two runs' masks, pooled over units and averaged over the pairs."""
    found = []
    for pair in pairs:
        places = _shared_places(pair)
        sizes = [outcome.sizes[rows] for outcome, rows in zip(pair, places, strict=True)]
        if len(places[0]) and np.array_equal(*sizes):
            a, b = (_masks_at(outcome, rows) for outcome, rows in zip(pair, places, strict=True))
            found.append(token_f1(a, b))
    return float(np.mean(found)) if found else None


def label_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """Returns the share of examples on which two runs give one class, averaged over the pairs."""
    same = [np.mean(a.predicted == b.predicted) for a, b in pairs if "accuracy" in a.scores]
    return float(np.mean(same)) if same else None


def _shared_places(outcomes: Sequence[Outcome]) -> list[Int[np.ndarray, " shared"]]:
    shared = functools.reduce(np.intersect1d, (outcome.names for outcome in outcomes))
    return [np.intersect1d(shared, o.names, return_indices=True)[2] for o in outcomes]


def _masks_at(outcome: Outcome, places: Int[np.ndarray, " shared"]) -> np.ndarray:
    masks = np.split(outcome.masks, np.cumsum(outcome.sizes)[:-1])
    return np.concatenate([masks[place] for place in places])
