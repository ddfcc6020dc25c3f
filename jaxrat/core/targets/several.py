"""Multi-label classification: any number of labels per text, each from the sigmoid of its logit."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jaxrat.core.parts import Measures, Parts, bootstrap_interval, parts, pooled
from jaxrat.core.targets.base import ENDS, Errors, Labels, Logits, Target
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.targets.classes import scores_from_counts

_FEWEST_FOR_THRESHOLD = 10
_RESAMPLES = 200


class SeveralLabels(Target):
    """Labels are rows of 0 and 1. A label is given if its logit passes its threshold."""

    kind, has_classes, constant_name = "labels", False, "every label"
    label_type, metric, score_format = "multi", "macro_f1", "z.1%"

    def losses(self, logits: Array, labels: Array) -> Float[Array, " texts"]:
        return optax.sigmoid_binary_cross_entropy(logits, labels).sum(-1)

    def is_correct(self, logits: Array, labels: Array) -> Bool[Array, " texts"]:
        return jnp.all((logits > 0) == labels, -1)

    def predicted(self, logits: Logits) -> Labels:
        return 1 * (logits > np.asarray(self.calibration.thresholds))

    def differs(self, before: Labels, after: Labels) -> Bool[np.ndarray, " texts"]:
        return np.any(before != after, -1)

    def named(self, label: Any) -> list[str]:
        return [name for name, given in zip(self.names, label, strict=True) if given]

    def probabilities(self, logits: Logits) -> dict[str, float]:
        shares = np.tanh(self.calibration.scaled(logits) / 2) / 2 + 0.5
        return dict(zip(self.names, shares.tolist(), strict=True))

    def outputs(self, logits: Array) -> dict[str, Array]:
        return {"probabilities": jax.nn.sigmoid(self.calibration.scaled(logits))}

    def highlighted_labels(self, predicted: Labels) -> dict[str, int]:
        return {self.names[c]: c for c in np.flatnonzero(predicted).tolist()}

    def thresholds(self) -> dict[str, float]:
        return self.probabilities(np.broadcast_to(self.calibration.thresholds, len(self.names)))

    def tuned(self, logits: Logits, labels: Labels) -> Target:
        calibration = self.calibration._replace(thresholds=best_thresholds(logits, labels).tolist())
        return dataclasses.replace(self, calibration=calibration)

    def fit_calibration(self, logits: Logits, labels: Labels, training: Labels) -> Calibration:
        """Fits Platt's scaling, with a standard normal prior on the log scale and on each bias."""
        from scipy.optimize import minimize
        from scipy.special import expit

        def loss_and_slopes(x: Float[np.ndarray, " 1+labels"]) -> tuple[float, np.ndarray]:
            odds = np.exp(x[0]) * logits + x[1:]
            errors = expit(odds) - labels
            slopes = np.append(np.exp(x[0]) * np.sum(errors * logits), errors.sum(0))
            return x @ x / 2 + np.sum(np.logaddexp(0, odds) - labels * odds), x + slopes

        start = np.zeros(1 + logits.shape[1])
        x = minimize(loss_and_slopes, start, jac=True, bounds=[(-20, 20)] * len(start)).x
        thresholds = self.tuned(logits, labels).calibration.thresholds
        return Calibration(float(np.exp(x[0])), x[1:].tolist(), thresholds)

    def label_parts(self, labels: Labels, predicted: Labels) -> dict[str, Parts]:
        hits, both = 2 * labels * predicted, labels + predicted
        return {
            "macro_f1": parts(hits, both),
            "micro_f1": parts(hits.sum(-1), both.sum(-1)),
            "exact_match": parts(np.all(labels == predicted, -1)),
        }

    def measures(self, labels: Labels, logits: Logits) -> Measures:
        predicted = self.predicted(logits)
        wanted, given, right = (x.sum(0) for x in (labels, predicted, labels * predicted))
        by_label = scores_from_counts(wanted, given, right, self.names)
        found = self.label_parts(labels, predicted)

        def macro_f1(weights: np.ndarray) -> Float[np.ndarray, " draws"]:
            return pooled(np.tensordot(weights, found["macro_f1"], 1))

        ends = zip(ENDS, bootstrap_interval(macro_f1, len(labels), _RESAMPLES), strict=True)
        interval = {f"macro_f1_{end}": bound for end, bound in ends}
        return {**found, **interval, **by_label}

    def epoch_measures(self, labels: Labels, logits: Logits) -> Measures:
        found = self.label_parts(labels, self.predict_tuned(logits, labels))
        loss = np.sum(np.logaddexp(0, logits) - labels * logits, -1)
        return {"loss": parts(loss), "macro_f1": found["macro_f1"]}

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        """Returns each text's contribution to 1 - macro F1."""
        both = np.sum(labels + predicted, 0)
        return (labels != predicted) @ (len(labels) / both.clip(1)) / max(np.sum(both > 0), 1)

    def score(self, errors: Errors) -> float:
        return float(1 - errors.mean())

    def constant(self, labels: Labels) -> Any:
        return np.ones(labels.shape[1], int)

    def as_classes(self, labels: Labels, predicted: Labels) -> tuple[Sequence[str], Any, Any]:
        """Takes each text's rarest label as its class, if it has any label."""
        rarity = 1 / (1 + labels.sum(0))
        wanted, given = (
            np.pad(x * rarity, [(0, 0), (1, 0)]).argmax(-1) for x in (labels, predicted)
        )
        return ("(none)", *self.names), wanted, given


def best_thresholds(logits: Logits, labels: Labels) -> Float[np.ndarray, " labels"]:
    """Returns the threshold with the best F1 for each label. Rare labels share one threshold.

    >>> best_thresholds(np.repeat([[3.0], [2.0], [0.0]], 5, 0), np.repeat([[1], [1], [0]], 5, 0))
    array([1.])
    """

    def best(scores: Float[np.ndarray, " n"], wanted: Labels) -> float:
        levels, level = np.unique(-scores, return_inverse=True)
        hits, given = np.bincount(level, wanted).cumsum(), np.bincount(level).cumsum()
        last = np.argmax(hits / (given + wanted.sum()))
        return -float(np.append(levels, levels[-1] + 1)[last : last + 2].mean())

    shared = best(logits.ravel(), labels.ravel())
    enough = labels.sum(0) >= _FEWEST_FOR_THRESHOLD
    columns = zip(enough, logits.T, labels.T, strict=True)
    return np.array([best(scores, wanted) if ok else shared for ok, scores, wanted in columns])
