"""Each example's part in a metric. The score and its bootstrap both follow from these.

A metric is the mean, over its groups, of summed numerators over summed denominators. A group whose
denominators sum to 0 does not count.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Real

Parts = Real[np.ndarray, "examples groups 2"]
Measures = Mapping[str, Parts | float]  # By metric. One that is no such ratio is just its score.


def parts(numerators: Any, denominators: Any = 1) -> Parts:
    """Each has a number for each example, or a row with one for each group."""
    both = np.stack(np.broadcast_arrays(numerators, denominators), -1)
    return both.reshape(len(both), -1, 2)


def pooled(sums: Float[np.ndarray, "*draws groups 2"]) -> Float[np.ndarray, "*draws"]:
    """The metric, from its parts summed over examples.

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
