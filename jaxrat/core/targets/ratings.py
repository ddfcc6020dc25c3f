"""Regression on one or more ratings from 0 to 1, each the sigmoid of a logit."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxrat.core.examples import spread_of
from jaxrat.core.parts import Measures, Parts, parts
from jaxrat.core.targets.base import Errors, Labels, Logits, NamedLabel, Target, Z


class Ratings(Target):
    kind, has_classes, constant_name = "ratings", False, "the mean"
    label_type, metric, score_format = "number", "mse", ".3g"

    def losses(self, logits: Array, labels: Array) -> Float[Array, " texts"]:
        return jnp.mean((jax.nn.sigmoid(logits) - labels) ** 2, axis=-1)

    def is_correct(self, logits: Array, labels: Array) -> Bool[Array, " texts"]:
        """Whether the error is within a tenth of the range, which is half a star on beer."""
        return self.losses(logits, labels) <= 0.1**2

    def predicted(self, logits: Logits) -> Labels:
        return np.tanh(logits / 2) / 2 + 0.5

    def differs(self, before: Labels, after: Labels) -> Bool[np.ndarray, " texts"]:
        """Whether any rating moves by over a tenth of the range."""
        return np.any(np.abs(after - before) > 0.1, -1)

    def named(self, label: Any) -> NamedLabel:
        first, *_ = ratings = list(map(float, label))
        if self.scale:
            return self.scale.low + self.scale.spread * first
        return dict(zip(self.names, ratings, strict=True)) if ratings[1:] else first

    def outputs(self, logits: Array) -> dict[str, Array]:
        low, high = self.scale or (0, 1)
        return {"ratings": low + (high - low) * jax.nn.sigmoid(logits)}

    def label_parts(self, labels: Labels, predicted: Labels) -> dict[str, Parts]:
        return {"mse": parts(self.errors(labels, predicted))}

    def measures(self, labels: Labels, logits: Logits) -> Measures:
        predicted = self.predicted(logits)
        return {
            **self.label_parts(labels, predicted),
            **mse_interval(self.errors(labels, predicted)),
        }

    def epoch_measures(self, labels: Labels, logits: Logits) -> Measures:
        predicted = self.predicted(logits)
        unscaled = Ratings().errors(labels, predicted)
        return {"loss": parts(unscaled), **self.label_parts(labels, predicted)}

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        """Returns the squared errors in the user's units, averaged over the ratings."""
        return np.mean((labels - predicted) ** 2, -1) * spread_of(self.scale) ** 2

    def score(self, errors: Errors) -> float:
        return float(errors.mean())

    def tolerance(self, constant_errors: Errors) -> float:
        return 0.1 * self.score(constant_errors)

    def constant(self, labels: Labels) -> Any:
        return labels.mean(0)

    def as_classes(self, labels: Labels, predicted: Labels) -> tuple[Sequence[str], Any, Any]:
        """Returns two classes: the ratings below and above the mean."""
        middle = labels.mean()
        return ("low", "high"), 1 * (labels.mean(-1) > middle), 1 * (predicted.mean(-1) > middle)


def mse_interval(errors: Errors) -> dict[str, float]:
    """Returns an interval that is normal in log MSE, as squared errors are skewed and positive."""
    mean = errors.mean()
    reach = Z * errors.std() / np.sqrt(max(len(errors) - 1, 1)) / (mean or 1)
    return {"mse_low": float(mean * np.exp(-reach)), "mse_high": float(mean * np.exp(reach))}
