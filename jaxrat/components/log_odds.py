"""The scale on which a black box's answers are compared, since probabilities level off."""

import numpy as np
from jaxtyping import Float


def log_odds(
    chosen: Float[np.ndarray, "*copies"], others: Float[np.ndarray, "*copies"]
) -> Float[np.ndarray, "*copies"]:
    """log(chosen / others). A probability of 0 counts as half the least positive one here.

    >>> np.exp(log_odds(np.array([0.8, 1.0]), np.array([0.2, 0.0]))).round(6).tolist()
    [4.0, 10.0]
    """
    both = np.stack([chosen, others])
    logs = np.log(np.where(both > 0, both, both.min(where=both > 0, initial=1) / 2))
    return logs[0] - logs[1]


def class_log_odds(
    probabilities: Float[np.ndarray, "copies classes"], target: int
) -> Float[np.ndarray, " copies"]:
    """The log-odds of the `target` class against all the others."""
    return log_odds(probabilities[:, target], np.delete(probabilities, target, -1).sum(-1))
