"""Which class each column of a black-box function's probabilities stands for."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxrat.core.targets.classes import auc
from jaxrat.errors import JaxratError

_GAIN = 0.15  # In the mean AUC of the classes that move.
_STANDARD_ERRORS = 3


def as_setting(names: Iterable[Any]) -> str:
    """The names as one line of CSV, since a name may hold a comma.

    >>> as_setting(["good", "so, so", 3])
    'good,"so, so",3'
    """
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def columns_of(setting: str | None, labels: Sequence[str]) -> list[int]:
    """Each class's column. With no setting, it is the class's own place."""
    if setting is None:
        return list(range(len(labels)))
    columns = _matched(next(csv.reader([setting], skipinitialspace=True)), labels)
    if columns is None:
        raise JaxratError(
            f"`black_box_classes` is {setting}, but must name each of the task's classes once, in "
            f"the black box's order: {as_setting(labels)}."
        )
    return columns


def declared(classes: Sequence[str], labels: Sequence[str]) -> str | None:
    """The order of a model's own `classes`, if those are the task's."""
    columns = _matched(classes, labels)
    return as_setting(labels[label] for label in np.argsort(columns)) if columns else None


def refuse_other_names(names: Sequence[str], labels: Sequence[str]) -> None:
    if names and _matched(names, labels) is None:
        raise JaxratError(
            f"The classes of this black box are {as_setting(names)}, but the explainer is of one "
            f"with {as_setting(labels)}. Give that one."
        )


def _matched(names: Sequence[Any], labels: Sequence[str]) -> list[int] | None:
    """By the first reading under which both are one set: as typed, in any case, or as numbers."""
    for key in (str, lambda name: " ".join(str(name).casefold().split()), float):
        try:
            theirs, ours = list(map(key, names)), list(map(key, labels))
        except (TypeError, ValueError):
            continue
        if len(theirs) == len(set(ours)) == len(ours) and set(theirs) == set(ours):
            return list(map(theirs.index, ours))
    return None


def better_order(
    labels: Int[np.ndarray, " examples"], answers: Float[np.ndarray, "examples classes"]
) -> Int[np.ndarray, " classes"] | None:
    """The class that each column seems to stand for, if that fits far better than its own.

    The fit is the AUC, since on uneven classes a model may always give one answer, yet rank well.

    >>> better_order(np.arange(30) % 3, np.eye(3)[(np.arange(30) + 1) % 3]).tolist()
    [2, 0, 1]
    """
    from scipy.optimize import linear_sum_assignment

    examples, classes = answers.shape
    members = labels[:, None] == np.arange(classes)
    pairs = np.maximum(members.sum(0) * (~members).sum(0), 1)
    leads = np.array([auc(column, members) for column in answers.T]) - 0.5
    _, meant = linear_sum_assignment(leads + 1e-9 * np.eye(classes), maximize=True)
    (moved,) = np.nonzero(meant != np.arange(classes))
    if not moved.size:
        return None
    better, now = leads[moved, meant[moved]], leads[moved, moved]
    by_chance = np.sqrt((examples + 1) / (12 * pairs[meant[moved]]))  # Mann and Whitney's.
    clear = np.mean(better / by_chance) > _STANDARD_ERRORS
    return meant if clear and np.mean(better - now) > _GAIN else None
