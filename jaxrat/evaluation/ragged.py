"""Texts of many lengths, as lists of arrays with no padding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

Masks = Sequence[Bool[np.ndarray, " units"]]
Scores = Sequence[Float[np.ndarray, " units"]]

_TEXTS_AT_ONCE = 64


def batched(function: Callable[..., Any], *texts: Sequence[np.ndarray], fill: int = 0) -> list[Any]:
    """Each text's row of `function(*padded, valid=...)`, called on texts of like lengths."""
    lengths, results = np.array(list(map(len, texts[0]))), dict[int, Any]()
    order = np.argsort(lengths)
    for places in np.split(order, range(_TEXTS_AT_ONCE, len(order), _TEXTS_AT_ONCE)):
        padded = [_padded([rows[place] for place in places], fill) for rows in texts]
        valid = np.arange(lengths[places].max()) < lengths[places, None]
        results.update(zip(places, function(*padded, valid=valid), strict=True))
    return [results[place] for place in range(len(results))]


def _padded(rows: Sequence[np.ndarray], fill: int) -> np.ndarray:
    lengths, values = np.array(list(map(len, rows))), np.concatenate(rows)
    padded = np.full((len(rows), lengths.max(), *values.shape[1:]), fill, values.dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return padded


def top_words(scores: Float[np.ndarray, " units"], count: int) -> Bool[np.ndarray, " units"]:
    """A mask of the `count` best-scored words. A tie goes to the earlier word."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[:count]] = True
    return mask
