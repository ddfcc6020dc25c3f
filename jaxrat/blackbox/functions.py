"""Wraps a user's function, or a scikit-learn estimator, as a `WrappedModel`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxrat.blackbox.predictor import Answers, Outputs, WrappedModel
from jaxrat.errors import JaxratError

_ROUNDING = 0.01  # Probabilities in half precision miss a sum of 1 by less than this.


class Function(WrappedModel):
    """A function that maps texts, pairs or an array of images to a row of outputs for each."""

    advice = (
        "If a text can have several labels, give `label_type='multi'`. For logits or other "
        "amounts, give `label_type='number'`."
    )

    def __init__(self, name: str, function: Callable[[Any], Any], label_type: str | None) -> None:
        self.name, self._function, self.label_type = name, function, label_type or "class"
        owner = getattr(function, "__self__", function)
        self.labels = self.classes = tuple(map(str, getattr(owner, "classes_", ())))
        if len(self.labels) == 2 and getattr(function, "__name__", "") == "decision_function":
            self.labels = self.labels[1:]  # It returns one margin, for the second class.

    def _outputs(self, batch: list[Any]) -> Outputs:
        return self._check_outputs(self._call(self._function, batch), len(batch))

    def _call(self, function: Callable[[Any], Any], batch: list[Any]) -> Any:
        is_text = isinstance(batch[0], tuple)
        inputs = [x[0] if len(x) == 1 else x for x in batch] if is_text else np.stack(batch)
        try:
            return function(inputs)
        except Exception as error:
            given = "a list of texts, which may lack some or all of their words"
            raise JaxratError(
                f"{self.name} failed on {given if is_text else f'an array {np.shape(inputs)}'} "
                f"({type(error).__name__}: {error})."
            ) from error

    def _check_outputs(self, returned: Any, count: int) -> Outputs:
        def refuse(problem: str, advice: str = "It must give each input a row of numbers.") -> Any:
            return JaxratError(f"{self.name} returned {problem}. {advice}")

        try:
            outputs = np.asarray(returned, float)
        except (TypeError, ValueError, RuntimeError) as error:
            raise refuse(f"a {type(returned).__name__} that is not a table of numbers") from error
        table = outputs.reshape(-1, 1) if outputs.ndim < 2 else outputs
        if table.shape != (shape := (count, len(self.labels) or table.shape[-1])):
            raise refuse(f"the shape {outputs.shape} where {shape} was expected")
        wrong = ((table < 0) | (table > 1 + 1e-6)).any(-1) & (self.label_type != "number")
        if self.label_type == "class":
            wrong |= (np.abs(table.sum(-1) - 1) > _ROUNDING) | (shape[1] == 1)
        if (wrong := wrong & np.isfinite(table).all(-1)).any():
            row = ", ".join(f"{value:.3g}" for value in table[wrong.argmax()][:8])
            problem = f"rows that are not the probabilities of classes, such as [{row}]"
            raise refuse(problem, self.advice)
        self.labels = self.labels or tuple(map(str, range(shape[1])))
        return table


class Estimator(Function):
    """A scikit-learn classifier. Its `predict` gives the label, since it may apply thresholds.

    An estimator with several outputs has a list of classes for each. An output of 0 or 1 is one
    label, and any other output has a label for each of its classes, such as "2=red".
    """

    def __init__(self, name: str, estimator: Any, label_type: str | None) -> None:
        super().__init__(name, estimator.predict_proba, label_type)
        self._estimator, self._asked_type = estimator, label_type
        self._choices: list[tuple[int, Any]] = []  # For each label, an output and its class.
        if np.ndim((classes := estimator.classes_)[0]):
            names = []
            for output, values in enumerate(classes):
                binary = set(values) <= {0, 1}
                self._choices += [(output, 1)] if binary else [(output, each) for each in values]
                names += [f"{output}"] if binary else [f"{output}={each}" for each in values]
            self.labels, self.classes = tuple(names), ()
            self.label_type, self._function = label_type or "multi", self._label_probabilities

    def _label_probabilities(self, inputs: Any) -> Any:
        found, classes = self._estimator.predict_proba(inputs), self._estimator.classes_
        if not isinstance(found, list):  # A classifier chain gives one column for each output.
            return found
        return np.stack([found[k] @ (classes[k] == value) for k, value in self._choices], -1)

    def _answers(self, batch: list[Any]) -> Answers:
        if self.label_type == "number":
            return super()._answers(batch)
        both = functools.partial(_decisions_and_probabilities, self._estimator, self._function)
        decisions, returned = self._call(both, batch)
        decisions = decisions.toarray() if hasattr(decisions, "toarray") else np.asarray(decisions)
        if decisions.shape[1:] > (1,):  # Only an MLP's answers show that it is multi-label.
            self.label_type = self._asked_type or "multi"
        return Answers(self._check_outputs(returned, len(batch)), self._given_labels(decisions))

    def _given_labels(self, decisions: np.ndarray) -> Bool[np.ndarray, "texts labels"]:
        if self._choices:
            return np.stack([decisions[:, k] == value for k, value in self._choices], -1)
        if decisions.shape[1:] > (1,):
            return decisions > 0
        given = decisions.reshape(-1, 1) == np.asarray(self._estimator.classes_)[None]
        if not given.any(-1).all():
            raise JaxratError(
                f"The `predict` method of {self.name} returned "
                f"{decisions[given.any(-1).argmin()]!r}, which is not in its classes_. Give a "
                "function that returns its probabilities."
            )
        return given


def _decisions_and_probabilities(estimator: Any, probabilities: Callable, inputs: Any) -> Any:
    return estimator.predict(inputs), probabilities(inputs)
