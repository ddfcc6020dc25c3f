"""Sets the threshold that a kept unit's score exceeds, on dev."""

import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxrat.core.targets.base import Errors, Logits
from jaxrat.objectives import decoding

Scores = Float[np.ndarray, " units"]

_FIRST_SHARE = 0.56  # Past this share, a page looks highlighted all over.
_STEP = 0.1
_CLEARLY = 2.0  # In standard errors.


def cheapest_rate(
    costs_at: Callable[[float], Errors], first: float, most: float, limit: float
) -> float:
    """Returns the `first` rate, unless it clearly costs more than the limit against all words.

    If it does, the result is the smallest rate, in steps of 10% down from `most`, that is cheap by
    a standard error, as all above it are. A small dev split would otherwise choose by luck.

    >>> def costs_at(rate):
    ...     return 1.0 * (np.arange(1000) < 50 * (rate < 0.8))
    >>> cheapest_rate(costs_at, 0.5, 1.0, 0.01), cheapest_rate(costs_at, 0.5, 1.0, 0.04)
    (0.8, 0.5)
    """

    def cost(rate: float, errors: float) -> float:
        costs = costs_at(rate)  # One more mistake counts too: a few texts that agree show little.
        return float(costs.mean() + errors * np.sqrt(costs @ costs + 1) / len(costs))

    chosen = min(first, _FIRST_SHARE, most)
    if cost(chosen, -_CLEARLY) <= limit:
        return chosen
    rates = np.arange(most, chosen, -_STEP).round(6).tolist() or [most]
    return next((a for a, b in itertools.pairwise(rates) if cost(b, 1) >= limit), rates[-1])


def match_logits(
    logits: Logits, wanted: Logits
) -> tuple[np.float32, Float[np.ndarray, " outputs"]]:
    """Returns the least-squares gain and shifts that bring the logits nearest to the wanted ones.

    The strongest phrases overshoot when they vote alone, which would spoil a rating.

    >>> gain, shift = match_logits(np.array([[0.0], [4.0]]), np.array([[1.0], [3.0]]))
    >>> float(gain), shift.tolist()
    (0.5, [1.0])
    """
    x, y = logits - logits.mean(0), wanted - wanted.mean(0)
    gain = np.clip(np.sum(x * y) / (np.sum(x * x) or 1), 0.1, 10) if x.any() else 1.0
    return np.float32(gain), (wanted - gain * logits).mean(0, dtype=np.float32)


def like_marks(scores: Scores, gold: Scores, lengths: np.ndarray) -> np.float32:
    """Returns the threshold with the best mean token F1 against gold, or 1/2 if there is none."""
    known, texts = gold >= 0, np.repeat(np.arange(len(lengths)), lengths)
    if not known.any():
        return np.float32(0.5)
    scores, gold, texts = scores[known], gold[known], texts[known]

    def f1(threshold: np.float32) -> float:
        kept = scores > threshold
        return np.sum(np.bincount(texts, kept * gold) / np.bincount(texts, kept + gold).clip(1))

    rates = np.arange(0.01, 1, 0.02)
    return max((decoding.usable_threshold(scores, rate) for rate in rates), key=f1)
