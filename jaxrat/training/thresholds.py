"""Sets the threshold that a kept unit's score exceeds, on dev."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxrat.components import decoding
from jaxrat.core.targets.base import Errors

Scores = Float[np.ndarray, " units"]

_STEP = 0.1


def cheapest_rate(
    errors_at: Callable[[float], Errors], of_whole: Errors, most: float, limit: float
) -> float:
    """The smallest rate, in steps of 10% down from `most`, that costs less than the limit.

    A rate must pass by a standard error, and so must all above it, or a small dev split would
    choose by luck.

    >>> cheapest_rate(lambda rate: np.arange(1000) < 50 * (rate < 0.3), np.zeros(1000), 0.6, 0.01)
    0.3
    """
    chosen = most
    if len(of_whole) * limit < 1:  # A single text is worth more than the limit.
        return chosen
    for rate in np.arange(most, _STEP / 2, -_STEP).round(6).tolist():
        costs = errors_at(rate) - of_whole
        # One more mistake counts too, since a few texts that all agree show little.
        if costs.mean() + np.sqrt(costs @ costs + 1) / len(costs) >= limit:
            break
        chosen = rate
    return chosen


def like_marks(scores: Scores, marks: Scores, lengths: np.ndarray) -> np.float32:
    """The threshold with the best token F1, as a mean over the marked texts, or else 1/2."""
    known, texts = marks >= 0, np.repeat(np.arange(len(lengths)), lengths)
    if not known.any():
        return np.float32(0.5)
    scores, marks, texts = scores[known], marks[known], texts[known]

    def f1(threshold: np.float32) -> float:
        kept = scores > threshold
        return np.sum(np.bincount(texts, kept * marks) / np.bincount(texts, kept + marks).clip(1))

    rates = np.arange(0.01, 1, 0.02)
    return max((decoding.usable_threshold(scores, rate) for rate in rates), key=f1)
