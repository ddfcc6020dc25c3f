"""What a task predicts: a class, ratings or labels. A `Target` knows its loss and its metrics."""

from typing import Any

from jaxrat.core.targets.base import Target
from jaxrat.core.targets.classes import Classes
from jaxrat.core.targets.ratings import Ratings
from jaxrat.core.targets.several import SeveralLabels

__all__ = ["Classes", "Ratings", "SeveralLabels", "Target", "target_of"]


def target_of(labels: Any) -> Target:
    """Returns the target that an array of labels implies, with no names or scale."""
    if labels.ndim != 2:
        return Classes()
    return SeveralLabels() if labels.dtype.kind == "i" else Ratings()
