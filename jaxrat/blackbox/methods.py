"""The ways to score a text's units, and what each needs of a model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxrat.blackbox import gradients, perturbations, search
from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.predictor import Predictor
from jaxrat.blackbox.questions import Found, Question


class ScoringMethod(NamedTuple):
    """A way to score units. It `suits` some models, and `needs` describes those in words.

    `queries(units, labels)` bounds its queries for a text with that many units and explained
    labels. A query is one copy of the text that the model reads, with or without a gradient.
    """

    score: Callable[[Any, Sequence[Question]], list[Found]]
    queries: Callable[[int, int], int]
    suits: Callable[[Predictor], bool] = lambda model: True
    needs: str = ""


def _has_gradients(model: Predictor) -> bool:
    return isinstance(model, Pretrained)


def _has_classes(model: Predictor) -> bool:
    return model.label_type != "number"


def _search_queries(units: int, labels: int) -> int:
    return _gate_path_queries(units, labels) + labels * search.most_queries(units)


def _gate_path_queries(units: int, labels: int) -> int:
    return (gradients.POINTS + 3) * labels + units


_GRADIENTS = _has_gradients, "the gradients of a Hugging Face model that jaxrat reads"

METHODS = {
    "gate_path": ScoringMethod(gradients.gate_path, _gate_path_queries, *_GRADIENTS),
    "search": ScoringMethod(search.search, _search_queries, _has_classes, "a model with classes"),
    "leave_one_out": ScoringMethod(perturbations.leave_one_out, lambda units, _: units),
    "lime": ScoringMethod(perturbations.lime, lambda units, _: 3 * units + 2),
    "shapley": ScoringMethod(perturbations.shapley, lambda units, _: 3 * units + 2),
    "integrated_gradients": ScoringMethod(
        gradients.integrated_gradients,
        lambda units, labels: gradients.STEPS * labels + units,
        *_GRADIENTS,
    ),
}


def methods_for(model: Predictor) -> list[str]:
    return [name for name, method in METHODS.items() if method.suits(model)]


def default_method(model: Predictor) -> str:
    return "gate_path" if _has_gradients(model) else "shapley"
