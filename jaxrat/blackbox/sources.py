"""Wraps whatever a user gives as a model, so that the explainers can ask it."""

from typing import Any

import numpy as np

from jaxrat.blackbox.functions import Estimator, Function
from jaxrat.blackbox.hugging_face import Pretrained, from_transformers, is_of_transformers
from jaxrat.blackbox.predictor import Answers, Outputs, WrappedModel
from jaxrat.blackbox.units import Sides, SplitText
from jaxrat.core.functions import FUNCTION, function_named
from jaxrat.data.text.ignoring import cut_phrases
from jaxrat.errors import JaxratError
from jaxrat.pretrained.snapshots import model_name_in


def is_name(model: Any) -> bool:
    """Whether `model` is hf:MODEL or MODULE:FUNCTION, and so not the folder of a run."""
    return model_name_in(model) is not None or bool(
        isinstance(model, str) and FUNCTION.fullmatch(model)
    )


def predictor_of(model: Any, option: str, label_type: str | None = None) -> WrappedModel:
    """Wraps a name, an estimator, a pipeline or a function that the user gave as `option`."""
    name = f"The {option.replace('_', ' ')}"
    if isinstance(model, WrappedModel):
        return model
    if (hub_model := model_name_in(model)) is not None:
        return Pretrained(model, hub_model, label_type)
    if isinstance(model, str) and FUNCTION.fullmatch(model):
        name, model = model, function_named(model, option)
    if hasattr(model, "workdir") and hasattr(model, "_run"):
        return RunPredictor(model._run)
    if is_of_transformers(model):
        return from_transformers(model, label_type)
    if getattr(model, "__name__", "") == "predict_proba":
        model = getattr(model, "__self__", model)
    if hasattr(model, "predict_proba"):
        if hasattr(model, "predict") and hasattr(model, "classes_"):
            return Estimator(name, model, label_type)
        return Function(name, model.predict_proba, label_type)
    if callable(model):
        return Function(name, model, label_type)
    if hasattr(model, "classes_"):
        raise JaxratError(
            f"{name} has no predict_proba. To explain its margins, give its decision_function, "
            "with `label_type='number'`."
        )
    if hasattr(model, "predict"):
        return Function(name, model.predict, label_type or "number")
    raise JaxratError(
        f"`{option}` is a {type(model).__name__}, which is not a function. Give hf:MODEL, a run "
        "folder, an estimator, a pipeline, or a function from a list of texts to probabilities."
    )


class RunPredictor(WrappedModel):
    """The model of a `LoadedRun` or a `LoadedExport`."""

    def __init__(self, run: Any) -> None:
        self.name, self._run, self.columns = str(run.path), run, run.columns
        self.labels = self.classes = tuple(run.labels)
        if run.vocabulary.image:
            raise JaxratError(f"{self.name} classifies images, and an explainer scores words.")
        run.check_black_box()
        self.paired, self.label_type = run.input_kind.paired, run.target.label_type

    def reading(self, words: SplitText) -> tuple[SplitText, Sides]:
        """Leaves out ignored phrases. Cutting one word from such a phrase would expose the rest."""
        if not self._run.ignored:
            return words, words.sides
        kept = cut_phrases(self._run.ignored, words.sides[0], words.spans[0]).kept
        return words._replace(spans=([words.spans[0][place] for place in kept],)), words.sides

    def _outputs(self, batch: list[Sides]) -> Outputs:
        return self._answers(batch).outputs

    def _answers(self, batch: list[Sides]) -> Answers:
        # A model of pairs refuses an empty side.
        inputs = [
            tuple(side if side.strip() else "." for side in sides) if len(sides) > 1 else sides[0]
            for sides in batch
        ]
        found = self._run.explain(inputs)
        if self.label_type == "number":
            several = len(self.labels) > 1
            numbers = np.array([list(e.label.values()) if several else [e.label] for e in found])
            return Answers(numbers, np.ones(numbers.shape, bool))
        outputs = np.array([list(e.probabilities.values()) for e in found])
        return Answers(outputs, np.array([np.isin(self.labels, e.label) for e in found]))
