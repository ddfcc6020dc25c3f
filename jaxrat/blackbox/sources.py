"""Wraps whatever a user gives as a model, other than the folder of a run."""

from typing import Any

from jaxrat.blackbox.functions import Estimator, Function
from jaxrat.blackbox.hugging_face import Pretrained, from_transformers, is_of_transformers
from jaxrat.blackbox.predictor import Predictor
from jaxrat.blackbox.runs import RunPredictor
from jaxrat.core.functions import FUNCTION, function_named
from jaxrat.errors import JaxratError


def is_name(model: Any) -> bool:
    """Whether `model` is hf:MODEL or MODULE:FUNCTION, and so not the folder of a run."""
    return isinstance(model, str) and bool(model.startswith("hf:") or FUNCTION.fullmatch(model))


def predictor_of(model: Any, option: str, label_type: str | None = None) -> Predictor:
    """Wraps a name, an estimator, a pipeline or a function that the user gave as `option`."""
    name = f"The {option.replace('_', ' ')}"
    if isinstance(model, Predictor):
        return model
    if isinstance(model, str) and model.startswith("hf:"):
        return Pretrained(model, model.removeprefix("hf:"), label_type)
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
