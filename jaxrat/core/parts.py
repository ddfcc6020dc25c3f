"""Each example's part in a metric. The score and its bootstrap both follow from these.

A metric is the mean, over its groups, of summed numerators over summed denominators. A group whose
denominators sum to 0 does not count.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 5_000_000

Parts = Real[np.ndarray, "examples groups 2"]
Measures = Mapping[str, Parts | float]  # A metric that is no such ratio has only its score.


def parts(numerators: Any, denominators: Any = 1) -> Parts:
    """Stacks numerators and denominators. Each has one number or one row for each example."""
    both = np.stack(np.broadcast_arrays(numerators, denominators), -1)
    return both.reshape(len(both), -1, 2)


def pooled(sums: Float[np.ndarray, "*draws groups 2"]) -> Float[np.ndarray, "*draws"]:
    """Returns the metric, given its parts summed over the examples.

    >>> float(pooled(np.array([[1, 2], [3, 4], [0, 0]])))
    0.625
    """
    counted = sums[..., 1] > 0
    ratios = sums[..., 0] / np.where(counted, sums[..., 1], 1)
    return ratios.sum(-1) / np.maximum(counted.sum(-1), 1)


def score_of(measure: Parts | float) -> float:
    return float(pooled(measure.sum(0, float))) if isinstance(measure, np.ndarray) else measure


def scores_of(measures: Measures, suffix: str = "") -> dict[str, float]:
    return {name + suffix: score_of(measure) for name, measure in measures.items()}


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

    def resampled_statistic(drawn: Int[np.ndarray, "draws examples"], axis: int) -> np.ndarray:
        return statistic(np.array([np.bincount(row, minlength=examples) for row in drawn], "f"))

    if examples == 1:  # SciPy refuses a single example.
        [value] = statistic(np.ones((1, 1)))
        return float(value), float(value)
    low, high = bootstrap(
        [np.arange(examples)],
        resampled_statistic,
        n_resamples=resamples,
        batch=max(_WEIGHTS_AT_ONCE // examples, 1),
        method="percentile",
        random_state=np.random.RandomState(0),
    ).confidence_interval
    return float(low), float(high)
