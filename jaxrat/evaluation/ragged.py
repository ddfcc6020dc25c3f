"""Texts of many lengths, as lists of arrays with no padding."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

Masks = Sequence[Bool[np.ndarray, " units"]]
Scores = Sequence[Float[np.ndarray, " units"]]


def by_length(function: Callable[..., Any], *texts: Sequence[np.ndarray]) -> list[Any]:
    """Each text's result of a function of `[batch, units]`, called once for each length."""
    groups, results = collections.defaultdict(list), dict[int, Any]()
    for place, row in enumerate(texts[0]):
        groups[len(row)].append(place)
    for places in groups.values():
        batches = (np.array([rows[place] for place in places]) for rows in texts)
        results.update(zip(places, function(*batches), strict=True))
    return [results[place] for place in range(len(results))]


def top_words(scores: Float[np.ndarray, " units"], count: int) -> Bool[np.ndarray, " units"]:
    """A mask of the `count` best-scored words. A tie goes to the earlier word."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[:count]] = True
    return mask
