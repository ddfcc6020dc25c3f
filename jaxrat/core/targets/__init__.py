"""What a task predicts: a class, or ratings. Each `Target` knows its loss, metrics and display."""

from typing import Any

from jaxrat.core.targets.base import Target
from jaxrat.core.targets.classes import Classes
from jaxrat.core.targets.ratings import Ratings

__all__ = ["Classes", "Ratings", "Target", "target_of"]


def target_of(labels: Any) -> Target:
    """The target that an array of labels implies, with no names or scale."""
    return Ratings() if labels.ndim == 2 else Classes()
