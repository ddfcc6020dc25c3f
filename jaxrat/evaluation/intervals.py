"""95% intervals on a split's main score, for the luck of which texts it has."""

import numpy as np
from jaxtyping import Float

from jaxrat.evaluation.classes import Labels

ENDS = ("low", "high")
_Z = 1.959964


def of_accuracy(labels: Labels, predicted: Labels) -> dict[str, float]:
    """Wilson's. A mean of recalls gets the number of texts that would make it as precise."""
    right, counts = labels == predicted, np.bincount(labels)
    weights = 1 / counts[labels]
    balanced = np.average(right, weights=weights), weights.sum() ** 2 / np.sum(weights**2)
    both = {"accuracy": (right.mean(), len(right)), "balanced_accuracy": balanced}
    return {
        f"{name}_{end}": float(bound)
        for name, (share, size) in both.items()
        for end, bound in zip(ENDS, _wilson(share, size), strict=True)
    }


def of_mse(errors: Float[np.ndarray, " texts"]) -> dict[str, float]:
    """Normal in its logarithm, since squared errors are skewed and never below 0."""
    mean = errors.mean()
    reach = _Z * errors.std() / np.sqrt(max(len(errors) - 1, 1)) / (mean or 1)
    return {"mse_low": float(mean * np.exp(-reach)), "mse_high": float(mean * np.exp(reach))}


def _wilson(share: float, size: float) -> Float[np.ndarray, " 2"]:
    reach = _Z * np.sqrt(share * (1 - share) / size + (_Z / size) ** 2 / 4)
    return np.clip(
        (share + _Z**2 / size / 2 + np.array([-reach, reach])) / (1 + _Z**2 / size), 0, 1
    )
