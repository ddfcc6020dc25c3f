"""Which class each column of a black-box function's probabilities stands for."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxrat.errors import JaxratError

_GAIN = 0.2  # In the mean recall of the classes that move.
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
            f"--black_box_classes is {setting}, but must name each of the task's classes once, in "
            f"the black box's order: {as_setting(labels)}."
        )
    return columns


def declared(function: Any, labels: Sequence[str]) -> str | None:
    """The order of a scikit-learn estimator's `classes_`, if those are the task's."""
    names = getattr(getattr(function, "__self__", function), "classes_", ())
    columns = _matched(list(names), labels)
    return as_setting(labels[label] for label in np.argsort(columns)) if columns else None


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
    labels: Int[np.ndarray, " examples"], answers: Int[np.ndarray, " examples"], classes: int
) -> Int[np.ndarray, " classes"] | None:
    """The class that each answer seems to stand for, if that fits far better than its own.

    Recall decides, so that a model which always gives the rare class is not taken for swapped.

    >>> better_order(np.arange(30) % 3, (np.arange(30) + 1) % 3, 3).tolist()
    [2, 0, 1]
    """
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((classes, classes))
    np.add.at(counts, (answers, labels), 1)
    recalls = counts / np.maximum(counts.sum(0), 1)
    _, meant = linear_sum_assignment(recalls + 1e-9 * np.eye(classes), maximize=True)
    (moved,) = np.nonzero(meant != np.arange(classes))
    if not moved.size:
        return None
    better, now = recalls[moved, meant[moved]].mean(), recalls[moved, moved].mean()
    gained, lost = counts[moved, meant[moved]].sum(), counts[moved, moved].sum()
    clear = gained - lost > _STANDARD_ERRORS * np.sqrt(gained + lost)  # McNemar's test.
    return meant if clear and better > max(now + _GAIN, 0.5) else None
