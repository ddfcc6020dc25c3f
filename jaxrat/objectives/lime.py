"""LIME's copies of an example, and its fit to their answers (Ribeiro et al., KDD 2016)."""

import numpy as np
from jaxtyping import Bool, Float

_KERNEL_WIDTH = 0.25  # In cosine distance.
PAPER_RIDGE = 1.0  # It halves the scores of a text of one or two words, so we fit with less.
WEAK_RIDGE = 1e-3
_LEAK = 0.02  # The ridge spreads less than this share of a unit's effect over the other units.


def neighbourhood(units: int, count: int, seed: int) -> Bool[np.ndarray, "count units"]:
    """Returns masks for the whole example, and for copies that lack from one unit to all."""
    rng = np.random.RandomState(seed)
    hidden = np.append(0, rng.randint(1, units + 1, count - 1))
    return rng.rand(count, units).argsort(-1) >= hidden[:, None]


def coefficients(
    masks: Bool[np.ndarray, "count units"],
    values: Float[np.ndarray, " count"],
    ridge: float = WEAK_RIDGE,
) -> Float[np.ndarray, " units"]:
    """Returns the coefficients of a ridge regression that weighs nearer copies more."""
    from sklearn.linear_model import Ridge

    distances = 1 - np.sqrt(masks.mean(-1))  # The cosine distance from a mask of ones.
    nearness = np.exp(-((distances / _KERNEL_WIDTH) ** 2) / 2)
    # The first value is subtracted, so that values which never move give exact zeros.
    found = Ridge(alpha=ridge).fit(masks * 1.0, values - values[0], nearness).coef_
    return np.where(np.abs(found) > _LEAK * np.abs(found).max(), found, 0)
