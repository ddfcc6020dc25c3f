"""Measures whether a mask carries the label by itself (Bai et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxrat.core.examples import fixed_sample
from jaxrat.core.parts import Measures, parts, score_of
from jaxrat.data.datasets.imdb import DEFAULT_TOKENS

PROBE = "mask_label_accuracy"
PROBE_EXAMPLES = 4000
_PLACES = 400  # From each end of a text.
_FOLDS = 3

Rows = Sequence[Float[np.ndarray, " units"]]


def mask_label_scores(masks: Rows, labels: Sequence[int], fixed_size: bool) -> dict[str, float]:
    """The accuracy of a fresh classifier that sees only where the masks are, by cross-validation.

    The baseline's masks are shuffled within each example. Too few examples give no score.
    """
    masks, y = fixed_sample(masks, PROBE_EXAMPLES), np.array(fixed_sample(labels, PROBE_EXAMPLES))
    if _too_few(y):
        return {}
    rng = np.random.RandomState(0)
    both = {"": masks, "_random": [rng.permutation(mask) for mask in masks]}
    return {
        PROBE + suffix: _probe(np.array(rows) if fixed_size else _by_place(rows), y)
        for suffix, rows in both.items()
    }


def balanced_probe(masks: Rows, labels: Int[np.ndarray, " texts"]) -> float | None:
    """As `mask_label_accuracy` for texts, but with every class counting alike."""
    chosen = fixed_sample(range(len(masks)), PROBE_EXAMPLES)
    if _too_few(labels[chosen]):
        return None
    return _probe(_by_place([masks[i] for i in chosen]), labels[chosen], balanced=True)


def default_token_names(classes: Sequence[str]) -> list[str]:
    return ["default_token_attention" + end for end in ("", *(f"_{name}" for name in classes))]


def default_token_measures(
    attention: Rows, labels: Sequence[int], names: Sequence[str]
) -> Measures:
    """The mean attention on the default tokens in each class, and the mean over the classes."""
    shares = np.array([row[: len(DEFAULT_TOKENS)].sum() for row in attention])
    members = np.equal.outer(labels, classes := np.unique(labels))
    overall = parts(shares[:, None] * members, members)
    found: list[Any] = [overall, *(score_of(overall[:, [place]]) for place in range(len(classes)))]
    return dict(zip(default_token_names([names[y] for y in classes]), found, strict=True))


def _too_few(labels: Int[np.ndarray, " texts"]) -> bool:
    return (np.bincount(labels) >= 2 * _FOLDS).sum() < 2


def _by_place(masks: Rows) -> Float[np.ndarray, "texts places"]:
    features = np.zeros((len(masks), 2, _PLACES), np.float32)
    for row, mask in zip(features, masks, strict=True):
        row[:, : len(mask)] = mask[:_PLACES], mask[::-1][:_PLACES]
    return features.reshape(len(masks), -1)


def _probe(
    features: Float[np.ndarray, "texts places"], labels: np.ndarray, balanced: bool = False
) -> float:
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import RidgeClassifier

    # Dealt out class by class, so that each fold has its share of every class.
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    x, right = csr_matrix(features, dtype=float), np.zeros(len(labels))
    model = RidgeClassifier(alpha=10, class_weight="balanced" if balanced else None)
    for fold in range(_FOLDS):
        held = folds == fold
        right[held] = model.fit(x[~held], labels[~held]).predict(x[held]) == labels[held]
    return float(np.average(right, weights=1 / np.bincount(labels)[labels] if balanced else None))
