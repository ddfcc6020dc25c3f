"""Sets a test-time threshold so that masks keep the requested share of units."""

import numpy as np
from jaxtyping import Float


def threshold_for_rate(scores: Float[np.ndarray, " units"], rate: float) -> np.float32:
    """The threshold that a share of the scores closest to `rate` exceeds, ties allowing.

    >>> float(threshold_for_rate(np.array([0.0, 0.25, 0.5, 1.0]), 0.5))
    0.375
    """
    levels, counts = np.unique(scores.astype(np.float32), return_counts=True)
    # Halfway between two scores, rounding on another device is least likely to flip a unit.
    halfway = levels[:-1] + np.diff(levels) / 2
    halfway = np.where(halfway < levels[1:], halfway, levels[:-1])
    thresholds = np.concatenate([[np.finfo(np.float32).min], halfway, levels[-1:]])
    shares = 1 - np.concatenate([[0], np.cumsum(counts)]) / scores.size
    return np.float32(thresholds[np.argmin(np.abs(shares - rate))])
