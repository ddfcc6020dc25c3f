"""Text models that show which words they decided on."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrat.errors import JaxratError, JaxratWarning

if TYPE_CHECKING:
    from jaxrat.api import load, train
    from jaxrat.blackbox.explainer import Explainer
    from jaxrat.report.explanation import (
        AnswerExplanation,
        Citation,
        Explanation,
        ImageExplanation,
        MultiLabelExplanation,
        PairExplanation,
        SignedExplanation,
        Span,
    )
    from jaxrat.report.outputs import to_frame
    from jaxrat.run.explainer import explainer
    from jaxrat.run.model import Model

__version__ = "0.2.0"
__all__ = [
    "AnswerExplanation",
    "Citation",
    "Explainer",
    "Explanation",
    "ImageExplanation",
    "JaxratError",
    "JaxratWarning",
    "Model",
    "MultiLabelExplanation",
    "PairExplanation",
    "SignedExplanation",
    "Span",
    "explainer",
    "load",
    "to_frame",
    "train",
]

# Loaded on first use, so that `import jaxrat.samplers` does not pay for the trainer.
_MODULES = (
    *("adversarial", "attention", "distributions", "extend", "losses"),
    *("metrics", "regularizers", "samplers", "sklearn", "steps"),
)
_HOMES = {
    "AnswerExplanation": "report.explanation",
    "Citation": "report.explanation",
    "Explanation": "report.explanation",
    "ImageExplanation": "report.explanation",
    "MultiLabelExplanation": "report.explanation",
    "PairExplanation": "report.explanation",
    "SignedExplanation": "report.explanation",
    "Span": "report.explanation",
    "Explainer": "blackbox.explainer",
    "explainer": "run.explainer",
    "Model": "run.model",
    "to_frame": "report.outputs",
    "load": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrat.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"jaxrat.{name}")
    raise AttributeError(f"module 'jaxrat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
