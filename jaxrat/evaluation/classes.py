"""Scores of a classifier's probabilities, and its figures by class."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

Labels = Int[np.ndarray, " texts"]
LogProbabilities = Float[np.ndarray, "texts classes"]

BY_CLASS = ("precision", "recall", "f1", "count")


def probability_scores(labels: Labels, log_p: LogProbabilities) -> dict[str, float]:
    """The floor is the best constant guess, which is the classes' shares among these labels."""
    classes, counts = np.unique(labels, return_counts=True)
    shares = counts / counts.sum()
    scores = {
        "log_loss": float(-log_p[np.arange(len(labels)), labels].mean()),
        "log_loss_constant": float(shares @ np.log(1 / shares)),
    }
    if len(classes) > 1:
        scores["auc"] = float(np.mean([_auc(log_p[:, c], labels == c) for c in classes]))
    return scores


def _auc(scores: Float[np.ndarray, " texts"], members: np.ndarray) -> float:
    """How often a member of the class outscores another text. A tie counts half."""
    others = np.sort(scores[~members])
    beaten = others.searchsorted(scores[members]) + others.searchsorted(scores[members], "right")
    return float(np.mean(beaten) / (2 * len(others)))


def class_scores(labels: Labels, predicted: Labels, names: Sequence[str]) -> dict[str, float]:
    """`METRIC[CLASS]`, for each class that occurs or is predicted."""
    wanted, given, right = (
        np.bincount(each, minlength=len(names))
        for each in (labels, predicted, labels[labels == predicted])
    )
    ratios = right / given.clip(1), right / wanted.clip(1), 2 * right / (wanted + given).clip(1)
    return {
        f"{metric}[{names[c]}]": values[c].item()
        for c in np.flatnonzero(wanted + given).tolist()
        for metric, values in zip(BY_CLASS, (*ratios, wanted), strict=True)
    }
