"""Lowers the thresholds of rare classes, if dev shows a clear gain in macro F1."""

import numpy as np
from jaxtyping import Float, Int

from jaxrat.core.targets.base import Errors, Labels

# A class's threshold is in proportion to its share of the rows, raised to one of these powers.
_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# A gain must pass this many standard errors. One comparison would need 1.64 to leave luck a chance
# of 5%, and the best of four that are so alike needs about 2.
_CLEAR = 2.0
_LEAST_GAIN = 0.01  # A smaller gain is not worth a label that disagrees with its probability.


def log_thresholds(
    log_p: Float[np.ndarray, "texts classes"], labels: Labels, counts: Int[np.ndarray, " classes"]
) -> Float[np.ndarray, " classes"]:
    """What to take from the log probabilities before picking the largest. It is usually 0.

    This is logit adjustment (Menon et al., 2021). `counts` are those of the training rows.
    """
    log_shares = np.log(counts.clip(1) / counts.sum())
    log_shares[counts == 0] = log_shares.max()  # A class that was never learnt gets no help.
    likeliest = macro_f1_errors(labels, log_p.argmax(-1))
    best_strength, best_gain = 0.0, _LEAST_GAIN
    for strength in _STRENGTHS:
        gains = likeliest - macro_f1_errors(labels, (log_p - strength * log_shares).argmax(-1))
        if gains.mean() > max(best_gain, _CLEAR * gains.std() / np.sqrt(len(gains))):
            best_strength, best_gain = strength, gains.mean()
    return best_strength * log_shares


def macro_f1_errors(labels: Labels, predicted: Labels) -> Errors:
    """Each text's error, such that their mean is 1 - macro F1 and has its standard error.

    F1 is no mean over texts, so these are its linear approximation (the delta method).

    >>> float(macro_f1_errors(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])).mean().round(3))
    0.267
    """
    right, classes = labels == predicted, max(labels.max(), predicted.max()) + 1
    sizes = np.bincount(np.append(labels, predicted), minlength=classes)
    f1 = 2 * np.bincount(labels, right, classes) / sizes.clip(1)
    influence = sum((right - f1[each]) / sizes[each] for each in (labels, predicted))
    return 1 - (f1.sum() + len(labels) * influence) / np.count_nonzero(sizes)
