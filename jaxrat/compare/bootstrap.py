"""Paired bootstrap intervals, and how far two runs agree."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxrat.compare.outcome import Outcome
from jaxrat.core.parts import Parts, pooled
from jaxrat.metrics import token_f1

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 5_000_000


class Difference(NamedTuple):
    """A difference in a metric, with its 95% interval."""

    value: float
    low: float
    high: float


def paired_bootstrap(one: Sequence[Parts], other: Sequence[Parts]) -> Difference:
    """The mean metric over `one`'s seeds, less that over `other`'s.

    The interval joins two margins in quadrature: a percentile bootstrap's, which draws the same
    examples for every run, and Welch's over the seeds. Resampling three seeds instead would cover
    only 80%. All parts must be of the same examples, in one order.
    """
    rng, count = np.random.RandomState(0), len(one[0])

    def scores(side: Sequence[Parts], weights: np.ndarray) -> Float[np.ndarray, "draws seeds"]:
        return np.stack([pooled(np.tensordot(weights, parts, 1)) for parts in side], -1)

    draws, step = [], max(_WEIGHTS_AT_ONCE // count, 1)
    for start in range(0, RESAMPLES, step):
        drawn = rng.randint(count, size=(min(step, RESAMPLES - start), count))
        weights = np.array([np.bincount(row, minlength=count) for row in drawn], np.float32)
        draws.append(scores(one, weights).mean(1) - scores(other, weights).mean(1))
    first, second = (scores(side, np.ones((1, count)))[0] for side in (one, other))
    value = float(first.mean() - second.mean())
    of_examples = np.quantile(np.concatenate(draws), [0.025, 0.975]) - value
    below, above = np.hypot(of_examples, _welch_margin(first, second)).tolist()
    return Difference(value, value - below, value + above)


def _welch_margin(*sides: Float[np.ndarray, " seeds"]) -> float:
    """Half of Welch's 95% interval. A side with one seed adds nothing: its spread is unknown."""
    spreads = [(side.var(ddof=1) / len(side), len(side) - 1) for side in sides if len(side) > 1]
    if not (variance := sum(own for own, _ in spreads)):
        return 0.0
    freedom = 1 / sum((own / variance) ** 2 / degrees for own, degrees in spreads)
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))


def difference(one: Sequence[Outcome], other: Sequence[Outcome], metric: str) -> Difference | None:
    """The `paired_bootstrap` on the examples that all share. None if the metric has no parts."""
    everyone = [*one, *other]
    if not (one and other and all(metric in outcome.parts for outcome in everyone)):
        return None
    places = _shared_places(everyone)
    parts = [o.parts[metric][own] for o, own in zip(everyone, places, strict=True)]
    return paired_bootstrap(parts[: len(one)], parts[len(one) :]) if len(places[0]) else None


def mask_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """The mean over the pairs of the F1 between their masks, pooled over units."""
    found = []
    for pair in pairs:
        places = _shared_places(pair)
        sizes = [outcome.sizes[own] for outcome, own in zip(pair, places, strict=True)]
        if len(places[0]) and np.array_equal(*sizes):
            a, b = (_masks_at(outcome, own) for outcome, own in zip(pair, places, strict=True))
            found.append(token_f1(a, b))
    return float(np.mean(found)) if found else None


def label_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """The mean over pairs of one method's runs of the share of examples that get one class."""
    same = [np.mean(a.predicted == b.predicted) for a, b in pairs if "accuracy" in a.scores]
    return float(np.mean(same)) if same else None


def _shared_places(outcomes: Sequence[Outcome]) -> list[Int[np.ndarray, " shared"]]:
    shared = functools.reduce(np.intersect1d, (outcome.names for outcome in outcomes))
    return [np.intersect1d(shared, o.names, return_indices=True)[2] for o in outcomes]


def _masks_at(outcome: Outcome, places: Int[np.ndarray, " shared"]) -> np.ndarray:
    masks = np.split(outcome.masks, np.cumsum(outcome.sizes)[:-1])
    return np.concatenate([masks[place] for place in places])
