"""The percentile bootstrap over examples, which gives every resampled interval."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 5_000_000


def bootstrap_interval(
    statistic: Callable[[Float[np.ndarray, "draws examples"]], Float[np.ndarray, " draws"]],
    examples: int,
    resamples: int = RESAMPLES,
) -> tuple[float, float]:
    """Returns the 95% percentile interval of a statistic over that many examples.

    `statistic` is given how often each resample draws each example, so that it can be one matrix
    product and copy no data.

    >>> bootstrap_interval(lambda weights: weights @ np.array([0.0, 1.0]) / 2, examples=2)
    (0.0, 1.0)
    """
    from scipy.stats import bootstrap

    def of_indices(drawn: Int[np.ndarray, "draws examples"], axis: int) -> np.ndarray:
        return statistic(np.array([np.bincount(row, minlength=examples) for row in drawn], "f"))

    if examples == 1:  # SciPy refuses a single example.
        [value] = statistic(np.ones((1, 1)))
        return float(value), float(value)
    low, high = bootstrap(
        [np.arange(examples)],
        of_indices,
        n_resamples=resamples,
        batch=max(_WEIGHTS_AT_ONCE // examples, 1),
        method="percentile",
        random_state=np.random.RandomState(0),
    ).confidence_interval
    return float(low), float(high)
