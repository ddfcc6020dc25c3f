"""The interface of a target, for the trainer, the evaluation, the audit and the report."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxrat.core.examples import Scale
from jaxrat.core.parts import Measures, Parts
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration

Labels = Real[np.ndarray, "texts ..."]
Logits = Float[np.ndarray, "*texts outputs"]
Errors = Float[np.ndarray, " texts"]
NamedLabel = str | float | dict[str, float] | list[str]

ENDS = ("low", "high")  # The ends of a metric's 95% interval have the keys METRIC_END.
Z = 1.959964  # Each end of that interval is this many standard errors from its middle.


@dataclasses.dataclass(frozen=True)
class Target(ABC):
    """What a model predicts, and how that is trained, named and scored.

    Attributes:
        names: The name of each logit.
        scale: The range of a user's ratings.
        balanced: Whether every class counts alike in training.
        uneven: Whether the label follows the calibrated probabilities, and dev may lower the rare
            classes' thresholds. Otherwise it is the largest logit, as a paper's protocol may ask.
    """

    names: Sequence[str] = ()
    scale: Scale | None = None
    balanced: bool = False
    calibration: Calibration = UNCALIBRATED
    uneven: bool = False

    kind: ClassVar[str]  # The value of `Task.kind` on single texts.
    label_type: ClassVar[str]  # The value of the option `label_type` that asks for this target.
    has_classes: ClassVar[bool]
    constant_name: ClassVar[str]  # How messages describe the result of `constant`.
    score_format: ClassVar[str]  # How messages format the result of `score`.

    @abstractmethod
    def losses(self, logits: Array, labels: Array) -> Float[Array, " texts"]: ...

    @abstractmethod
    def is_correct(self, logits: Array, labels: Array) -> Bool[Array, " texts"]: ...

    @abstractmethod
    def predicted(self, logits: Logits) -> Labels:
        """Returns the labels that the logits give, under any thresholds."""

    @abstractmethod
    def differs(self, before: Labels, after: Labels) -> Bool[np.ndarray, " texts"]:
        """Whether each text's two predicted labels are different answers to a user."""

    @abstractmethod
    def named(self, label: Any) -> NamedLabel:
        """Returns one label as users see it."""

    def probabilities(self, logits: Logits) -> dict[str, float]:
        """Returns one text's calibrated probabilities, by name."""
        return {}

    def answer(self, logits: Logits) -> dict[str, Any]:
        """Returns the `label` and the `probabilities` of one text's explanation."""
        label = self.named(self.predicted(logits))
        return {"label": label, "probabilities": self.probabilities(logits)}

    @abstractmethod
    def outputs(self, logits: Array) -> dict[str, Array]:
        """Returns the calibrated `probabilities`, or the `ratings`, as a function for JAX."""

    def highlighted_labels(self, predicted: Labels) -> dict[str, int] | None:
        """Returns the logit's index for each label that gets a separate highlight, if any do."""
        return None

    def thresholds(self) -> dict[str, float]:
        """Returns the thresholds on `probabilities` that give the label, by name, if any do."""
        return {}

    def tuned(self, logits: Logits, labels: Labels) -> "Target":
        """Returns the target with any thresholds that `predicted` needs, set on these texts."""
        return self

    def predict_tuned(self, logits: Logits, labels: Labels) -> Labels:
        """Predicts under thresholds that are set on the first texts, which have the `labels`."""
        return self.tuned(logits[: len(labels)], labels).predicted(logits)

    def fit_calibration(self, logits: Logits, labels: Labels, training: Labels) -> Calibration:
        """Fits a calibration to dev's logits and labels, given the `training` labels."""
        return UNCALIBRATED

    @abstractmethod
    def label_parts(self, labels: Labels, predicted: Labels) -> dict[str, Parts]:
        """Returns the metrics that need only the predicted labels."""

    @abstractmethod
    def measures(self, labels: Labels, logits: Logits) -> Measures:
        """Returns the metrics of `metrics.json`."""

    @abstractmethod
    def epoch_measures(self, labels: Labels, logits: Logits) -> Measures:
        """Returns `loss` and the few metrics that choose the checkpoint after each epoch."""

    @property
    @abstractmethod
    def metric(self) -> str:
        """The key of the main metric."""

    @abstractmethod
    def errors(self, labels: Labels, predicted: Any) -> Errors:
        """Returns each text's error. `predicted` may be one label for all texts."""

    @abstractmethod
    def score(self, errors: Errors) -> float:
        """Returns the main metric, given the result of `errors`."""

    def tolerance(self, constant_errors: Errors) -> float:
        """Returns by how much the mean error may exceed a reference model's mean error."""
        return 0.03

    @abstractmethod
    def constant(self, labels: Labels) -> Any:
        """Returns the best label to give every text."""

    @abstractmethod
    def as_classes(
        self, labels: Labels, predicted: Labels
    ) -> tuple[Sequence[str], Int[np.ndarray, " texts"], Int[np.ndarray, " texts"]]:
        """Returns names of classes, and the true and the predicted labels as those classes."""
