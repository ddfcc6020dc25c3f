"""Finds which class each column of a black box's probabilities stands for."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxrat.errors import JaxratError

_GAIN = 0.15  # A better order must raise the mean AUC of the classes that move by this much.
_STANDARD_ERRORS = 3


def as_setting(names: Iterable[Any]) -> str:
    """Returns the names as one line of CSV, since a name may hold a comma.

    >>> as_setting(["good", "so, so", 3])
    'good,"so, so",3'
    """
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def columns_of(setting: str | None, labels: Sequence[str]) -> list[int]:
    """Returns each class's column. Without a setting, the columns are in the order of `labels`."""
    if setting is None:
        return list(range(len(labels)))
    columns = _match_names(next(csv.reader([setting], skipinitialspace=True)), labels)
    if columns is None:
        raise JaxratError(
            f"`black_box_classes` is {setting}, but must name each of the task's classes once, in "
            f"the black box's order: {as_setting(labels)}."
        )
    return columns


def declared(classes: Sequence[str], labels: Sequence[str]) -> str | None:
    """Returns the model's order of `classes` as a setting, or None if they are not the task's."""
    columns = _match_names(classes, labels)
    return as_setting(labels[label] for label in np.argsort(columns)) if columns else None


def refuse_other_names(names: Sequence[str], labels: Sequence[str]) -> None:
    if names and _match_names(names, labels) is None:
        raise JaxratError(
            f"This black box has the classes {as_setting(names)}, but the explainer was trained on "
            f"one with {as_setting(labels)}. Give the black box that it was trained on."
        )


def _match_names(names: Sequence[Any], labels: Sequence[str]) -> list[int] | None:
    """Returns each label's index in `names`, matching as typed, or in any case, or as numbers."""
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
    """Returns the class that each column seems to stand for, or None if the given order fits.

    The fit is the AUC, since on uneven classes a model may always give one answer, yet rank well.

    >>> better_order(np.arange(30) % 3, np.eye(3)[(np.arange(30) + 1) % 3]).tolist()
    [2, 0, 1]
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    examples, classes = answers.shape
    members = labels[:, None] == np.arange(classes)
    pairs = np.maximum(members.sum(0) * (~members).sum(0), 1)
    # The AUC less 0.5 of every column for every class at once, by Mann and Whitney's rank sum.
    leads = (rankdata(answers, axis=0) - (examples + 1) / 2).T @ members / pairs
    _, meant = linear_sum_assignment(leads + 1e-9 * np.eye(classes), maximize=True)
    (moved,) = np.nonzero(meant != np.arange(classes))
    if not moved.size:
        return None
    better, current = leads[moved, meant[moved]], leads[moved, moved]
    standard_error = np.sqrt((examples + 1) / (12 * pairs[meant[moved]]))
    clear = np.mean(better / standard_error) > _STANDARD_ERRORS
    return meant if clear and np.mean(better - current) > _GAIN else None
