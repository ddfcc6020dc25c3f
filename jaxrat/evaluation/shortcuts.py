"""Measures whether a mask carries the label by itself (Bai et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import fixed_sample
from jaxrat.core.parts import Measures, parts
from jaxrat.data.datasets.imdb import DEFAULT_TOKENS

PROBE = "mask_label_accuracy"
PROBE_EXAMPLES = 4000
_PLACES = 400  # The probe sees this many positions from each end of a text.
_FOLDS = 3
_TOKEN_ENDS = [f"_{token}" for token in DEFAULT_TOKENS]

Rows = Sequence[Float[np.ndarray, " units"]]


def mask_label_scores(masks: Rows, labels: Sequence[int], fixed_size: bool) -> dict[str, float]:
    """Returns the `probe`'s accuracy on the masks, and as a baseline on shuffled masks."""
    masks, labels = fixed_sample(masks, PROBE_EXAMPLES), fixed_sample(labels, PROBE_EXAMPLES)
    rng = np.random.RandomState(0)
    both = {PROBE: masks, f"{PROBE}_random": [rng.permutation(mask) for mask in masks]}
    found = {name: probe(rows, labels, fixed_size) for name, rows in both.items()}
    return {name: score for name, score in found.items() if score is not None}


def probe(
    masks: Rows, labels: Sequence[int], fixed_size: bool = False, balanced: bool = False
) -> float | None:
    """Returns the cross-validated accuracy of a classifier that sees only the masks' positions.

    The result is None if there are too few examples. If `balanced`, every class counts alike.
    """
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    masks, y = fixed_sample(masks, PROBE_EXAMPLES), np.array(fixed_sample(labels, PROBE_EXAMPLES))
    if (np.bincount(y) >= 2 * _FOLDS).sum() < 2:
        return None
    x = csr_matrix(np.array(masks) if fixed_size else _position_features(masks), dtype=float)
    # Examples are dealt out class by class, so that each fold has its share of every class.
    folds = PredefinedSplit(np.argsort(np.argsort(y, kind="stable")) % _FOLDS)
    model = RidgeClassifier(alpha=10, class_weight="balanced" if balanced else None)
    right = cross_val_predict(model, x, y, cv=folds) == y
    return float(np.average(right, weights=1 / np.bincount(y)[y] if balanced else None))


def default_token_names(classes: Sequence[str]) -> list[str]:
    ends = (f"_{name}{token}" for name in classes for token in ("", *_TOKEN_ENDS))
    return ["default_token_attention" + end for end in ("", *ends)]


def default_token_measures(
    attention: Rows, labels: Sequence[int], names: Sequence[str]
) -> Measures:
    """Returns the attention on the default tokens: overall, by class, and by class and token."""
    shares = np.array([row[: len(DEFAULT_TOKENS)] for row in attention], float)
    members = np.equal.outer(labels, classes := np.unique(labels))
    found: list[Any] = [parts(shares.sum(-1, keepdims=True) * members, members)]
    for means in (shares[inside].mean(0) for inside in members.T):
        found += [float(means.sum()), *means.tolist()]
    return dict(zip(default_token_names([names[y] for y in classes]), found, strict=True))


def _position_features(masks: Rows) -> Float[np.ndarray, "texts places"]:
    features = np.zeros((len(masks), 2, _PLACES), np.float32)
    for row, mask in zip(features, masks, strict=True):
        row[:, : len(mask)] = mask[:_PLACES], mask[::-1][:_PLACES]
    return features.reshape(len(masks), -1)
