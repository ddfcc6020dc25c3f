"""All that a method of your own needs. `docs/own-methods.md` has two examples."""

from typing import Any

from jaxrat import options
from jaxrat.batch import Batch
from jaxrat.methods.base import Method, Output, Problem, Recipe, Stage, Update, task_loss
from jaxrat.methods.classifier import word_vectors
from jaxrat.methods.cooperative import GateConfig, gated
from jaxrat.methods.gates import Gate
from jaxrat.methods.optimizer import TrainingConfig, make_optimizer, trained_players
from jaxrat.methods.selecting import Verdict
from jaxrat.registering import register

__all__ = [
    "Batch",
    "Gate",
    "GateConfig",
    "Method",
    "Output",
    "Problem",
    "Recipe",
    "Stage",
    "TrainingConfig",
    "Update",
    "Verdict",
    "gated",
    "make_optimizer",
    "option",
    "register",
    "task_loss",
    "trained_players",
    "word_vectors",
]


def option(default: Any, description: str) -> Any:
    """A dataclass field that becomes a flag, and a keyword of `jaxrat.train`."""
    return options.option(default, description)
