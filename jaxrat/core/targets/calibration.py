"""Turns a network's logits into probabilities that come true as often as they say.

This is temperature scaling (Guo et al., 2017), with smoothed targets (Platt, 1999). Training on
balanced classes adds a bias for each class, which restores the mix of the data.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

# The prior is that log odds vary by about this much, in nats. Dev also chose the epoch, so an
# estimate from dev alone would be too confident.
_USUAL_SPREAD, _LOG_SPREAD_DEVIATION = 0.6, 0.7
_BIAS_DEVIATION = 2.0
_DOUBTED_LABELS = 4  # These keep a dev split with no mistake from giving certainty.
_MOST_CELLS = 2_000_000


class Calibration(NamedTuple):
    """The probabilities are softmax(scale * logits + bias). The defaults change nothing.

    `thresholds` are on the logits, and the label is the class that most exceeds its threshold. With
    several labels per text, the softmax is a sigmoid, and each label past its threshold counts.
    """

    scale: float = 1.0
    bias: Sequence[float] | float = 0.0
    thresholds: Sequence[float] | float = 0.0

    def scaled(self, logits: Float[np.ndarray | Array, "*texts classes"]) -> Any:
        """Returns the calibrated logits. They may be NumPy's or JAX's."""
        return self.scale * logits + np.broadcast_to(self.bias, logits.shape)

    @np.errstate(invalid="ignore")  # A diverged model is the trainer's to report.
    def log_probabilities(
        self, logits: Float[np.ndarray, "*texts classes"]
    ) -> Float[np.ndarray, "*texts classes"]:
        scaled = self.scaled(logits)
        return scaled - np.logaddexp.reduce(scaled, -1, keepdims=True)


UNCALIBRATED = Calibration()


def fit(
    logits: Float[np.ndarray, "texts classes"],
    labels: Int[np.ndarray, " texts"],
    counts: Int[np.ndarray, " classes"],
    with_bias: bool,
) -> Calibration:
    """Returns the most probable calibration, given dev. `counts` are class sizes in training."""
    from scipy.optimize import minimize

    chosen = np.random.RandomState(0).permutation(len(labels))[: _MOST_CELLS // len(counts)]
    logits, labels = logits[chosen], labels[chosen]
    size = np.sqrt(2 * logits.var(-1, ddof=1).mean()) or 1.0  # The log odds' typical size.
    shares = counts.clip(1) / counts.clip(1).sum()
    doubt = _DOUBTED_LABELS / (len(labels) + _DOUBTED_LABELS)
    targets = (1 - doubt) * (labels[:, None] == np.arange(len(counts))) + doubt * shares

    def calibration(x: Float[np.ndarray, " 1+classes"]) -> Calibration:
        scale = _USUAL_SPREAD * np.exp(_LOG_SPREAD_DEVIATION * x[0]) / size
        bias = (np.log(shares) + _BIAS_DEVIATION * x[1:]).tolist() if with_bias else 0.0
        return Calibration(float(scale), bias)

    def loss_and_slopes(x: Float[np.ndarray, " 1+classes"]) -> tuple[float, np.ndarray]:
        """Returns the loss and its gradient. Each entry of `x` has a standard normal prior."""
        log_p = (found := calibration(x)).log_probabilities(logits)
        errors = np.exp(log_p) - targets
        by_scale = _LOG_SPREAD_DEVIATION * found.scale * np.sum(errors * logits)
        by_bias = _BIAS_DEVIATION * errors.sum(0) * with_bias
        return x @ x / 2 - np.sum(targets * log_p), x + np.append(by_scale, by_bias)

    start = np.zeros(1 + len(counts))
    bounds = [(-20, 20)] * len(start)
    return calibration(minimize(loss_and_slopes, start, jac=True, bounds=bounds).x)
