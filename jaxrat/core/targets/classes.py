"""Classification: one class a text, from the softmax of the logits."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.parts import Measures, Parts, parts
from jaxrat.core.targets.base import ENDS, Errors, Labels, Logits, Target, Z
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration, fit

BY_CLASS = ("precision", "recall", "f1", "count")
_ROUNDING = 1e-9

# A class's threshold is in proportion to its share of the rows, raised to one of these powers.
_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# A gain must pass this many standard errors. One comparison would need 1.64 to leave luck a chance
# of 5%, and the best of four that are so alike needs about 2.
_CLEAR = 2.0
_LEAST_GAIN = 0.01  # A smaller gain is not worth a label that disagrees with its probability.


class Classes(Target):
    kind, has_classes, constant_name = "texts", True, "the commonest class"
    label_type, score_format = "class", "z.1%"

    def losses(self, logits: Array, labels: Array) -> Float[Array, " texts"]:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def is_correct(self, logits: Array, labels: Array) -> Bool[Array, " texts"]:
        return logits.argmax(-1) == labels

    def predicted(self, logits: Logits) -> Labels:
        return (logits - np.asarray(self.calibration.thresholds)).argmax(-1)

    def differs(self, before: Labels, after: Labels) -> Bool[np.ndarray, " texts"]:
        return before != after

    def named(self, label: Any) -> str:
        return self.names[label]

    def probabilities(self, logits: Logits) -> dict[str, float]:
        shares = np.exp(self.calibration.log_probabilities(logits))
        return dict(zip(self.names, shares.tolist(), strict=True))

    def outputs(self, logits: Array) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(self.calibration.scaled(logits))}

    def thresholds(self) -> dict[str, float]:
        """Returns thresholds that sum to 1. The label has the most probability per threshold.

        There are none if they are all equal, since the label is then the likeliest class.
        """
        on_logits = np.broadcast_to(self.calibration.thresholds, len(self.names))
        if np.ptp(self.calibration.scaled(on_logits)) < _ROUNDING:
            return {}
        return self.probabilities(on_logits)

    def fit_calibration(self, logits: Logits, labels: Labels, training: Labels) -> Calibration:
        counts = np.bincount(training, minlength=logits.shape[1])
        found = fit(logits, labels, counts, with_bias=self.balanced)
        if not self.uneven:
            return found
        wanted = log_thresholds(found.log_probabilities(logits), labels, counts)
        return found._replace(thresholds=((wanted - found.bias) / found.scale).tolist())

    def label_parts(self, labels: Labels, predicted: Labels) -> dict[str, Parts]:
        """Recall is averaged over the classes that occur, and F1 over the predicted ones too."""
        classes = np.union1d(labels, predicted)
        wanted, given = ((each[:, None] == classes).view(np.int8) for each in (labels, predicted))
        return {
            "accuracy": parts(labels == predicted),
            "balanced_accuracy": parts(wanted * given, wanted),
            "macro_f1": parts(2 * wanted * given, wanted + given),
        }

    def measures(self, labels: Labels, logits: Logits) -> Measures:
        predicted = self.predicted(logits)
        return {
            **self.label_parts(labels, predicted),
            **probability_measures(labels, self.calibration.log_probabilities(logits)),
            **accuracy_intervals(labels, predicted),
            **class_scores(labels, predicted, self.names),
        }

    def epoch_measures(self, labels: Labels, logits: Logits) -> Measures:
        found = self.label_parts(labels, self.predicted(logits))
        loss = self._loss(labels, logits)
        return {"loss": loss} | {name: found[name] for name in ("accuracy", self.metric)}

    def _loss(self, labels: Labels, logits: Logits) -> Parts:
        """Returns the weighted loss. An unweighted one would favour drifting to common classes."""
        losses = _log_loss(labels, UNCALIBRATED.log_probabilities(logits))
        return losses * self._weights(labels)[:, None, None]

    @property
    def metric(self) -> str:
        return "balanced_accuracy" if self.balanced else "accuracy"

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        return (labels != predicted) * self._weights(labels)

    def _weights(self, labels: Labels) -> Float[np.ndarray, " texts"]:
        weights = 1 / np.bincount(labels)[labels] if self.balanced else np.ones(len(labels))
        return weights / weights.mean()

    def score(self, errors: Errors) -> float:
        return float(1 - errors.mean())

    def constant(self, labels: Labels) -> Any:
        return np.bincount(labels).argmax()

    def as_classes(self, labels: Labels, predicted: Labels) -> tuple[Sequence[str], Any, Any]:
        return self.names, labels, predicted


def probability_measures(labels: Labels, log_p: Logits) -> Measures:
    """Returns the log loss, the log loss of the best constant guess, and the mean AUC."""
    classes, counts = np.unique(labels, return_counts=True)
    shares = counts / counts.sum()
    constant = float(shares @ np.log(1 / shares))
    found: Measures = {"log_loss": _log_loss(labels, log_p), "log_loss_constant": constant}
    if len(classes) == 1:
        return found
    return {**found, "auc": float(np.mean([auc(log_p[:, c], labels == c) for c in classes]))}


def auc(scores: Float[np.ndarray, " texts"], members: Bool[np.ndarray, " texts"]) -> float:
    """Returns the area under the ROC curve, which is NaN for the scores of a diverged model."""
    from sklearn.metrics import roc_auc_score

    return np.nan if np.isnan(scores).any() else roc_auc_score(members, scores.clip(-1e30))


def class_scores(labels: Labels, predicted: Labels, names: Sequence[str]) -> dict[str, float]:
    """Returns `METRIC[CLASS]` for each class that occurs or is predicted."""
    wanted, given, right = (
        np.bincount(each, minlength=len(names))
        for each in (labels, predicted, labels[labels == predicted])
    )
    return scores_from_counts(wanted, given, right, names)


def scores_from_counts(
    wanted: np.ndarray, given: np.ndarray, right: np.ndarray, names: Sequence[str]
) -> dict[str, float]:
    """Returns `METRIC[CLASS]`, from each class's true, predicted and correct counts."""
    ratios = right / given.clip(1), right / wanted.clip(1), 2 * right / (wanted + given).clip(1)
    return {
        f"{metric}[{names[c]}]": values[c].item()
        for c in np.flatnonzero(wanted + given).tolist()
        for metric, values in zip(BY_CLASS, (*ratios, wanted), strict=True)
    }


def accuracy_intervals(labels: Labels, predicted: Labels) -> dict[str, float]:
    """Returns Wilson intervals. Balanced accuracy uses its effective number of texts."""
    right, weights = labels == predicted, 1 / np.bincount(labels)[labels]
    balanced = np.average(right, weights=weights), weights.sum() ** 2 / np.sum(weights**2)
    both = {"accuracy": (right.mean(), len(right)), "balanced_accuracy": balanced}
    return {
        f"{name}_{end}": float(bound)
        for name, (share, size) in both.items()
        for end, bound in zip(ENDS, _wilson(share, size), strict=True)
    }


def log_thresholds(
    log_p: Float[np.ndarray, "texts classes"], labels: Labels, counts: Int[np.ndarray, " classes"]
) -> Float[np.ndarray, " classes"]:
    """Lowers the thresholds of rare classes, if dev shows a clear gain in macro F1.

    This is logit adjustment (Menon et al., 2021). The result is subtracted from the log
    probabilities, and is usually 0. `counts` are the sizes of the classes in training.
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
    """Returns an error for each text. Their mean is 1 - macro F1, with the right standard error.

    F1 is no mean over texts, so these are its linear approximation (the delta method).

    >>> float(macro_f1_errors(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])).mean().round(3))
    0.267
    """
    right, classes = labels == predicted, max(labels.max(), predicted.max()) + 1
    sizes = np.bincount(np.append(labels, predicted), minlength=classes)
    f1 = 2 * np.bincount(labels, right, classes) / sizes.clip(1)
    influence = sum((right - f1[each]) / sizes[each] for each in (labels, predicted))
    return 1 - (f1.sum() + len(labels) * influence) / np.count_nonzero(sizes)


def _log_loss(labels: Labels, log_p: Logits) -> Parts:
    return parts(-log_p[np.arange(len(labels)), labels])


def _wilson(share: float, size: float) -> Float[np.ndarray, " 2"]:
    reach = Z * np.sqrt(share * (1 - share) / size + (Z / size) ** 2 / 4)
    ends = share + Z**2 / size / 2 + np.array([-reach, reach])
    return np.clip(ends / (1 + Z**2 / size), 0, 1)
