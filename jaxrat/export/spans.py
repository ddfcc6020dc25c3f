"""Turns a text's highlights into scored spans. Every export has a copy of this file."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Offsets = Sequence[tuple[int, int]]

_SHARE_OF_STRONGEST = 1 / 3


def kept_runs(mask: Sequence[bool], phrases: Sequence[int] | None = None) -> list[slice]:
    """Returns the runs of kept words. Given each word's phrase, a run also ends with its phrase.

    >>> [(run.start, run.stop) for run in kept_runs([True, True, True, False], [0, 0, 1, 1])]
    [(0, 2), (2, 3)]
    """
    keys = zip(mask, itertools.repeat(0) if phrases is None else phrases, strict=False)
    runs, start = [], 0
    for (kept, _), members in itertools.groupby(keys):
        end = start + len(list(members))
        runs += [slice(start, end)] if kept else []
        start = end
    return runs


def scored_spans(
    text: str,
    offsets: Offsets,
    runs: Sequence[slice],
    scores: np.ndarray,
    pool: Callable[[np.ndarray], Any],
) -> list[dict[str, Any]]:
    """Returns each run's offsets and text, with its words' scores combined by `pool`."""
    places = ((offsets[run.start][0], offsets[run.stop - 1][1], run) for run in runs)
    return [
        {"start": start, "end": end, "text": text[start:end], "score": float(pool(scores[run]))}
        for start, end, run in places
    ]


def direction_of(kind: str, logits: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Returns how much a vote on each of the calibrated logits speaks for the label.

    For a class, this is the slope of its log odds. Several labels count together, and if there is
    none the likeliest stands in. A vote speaks for a rating by raising it.

    >>> direction_of("texts", np.log([0.5, 0.3, 0.2]), np.array(0)).round(2).tolist()
    [1.0, -0.6, -0.4]
    """
    if kind == "ratings":
        return np.full(len(logits), 1 / len(logits))
    if kind == "labels":
        return 1.0 * (label if label.any() else logits == logits.max())
    given = np.arange(len(logits)) == label
    others = np.where(given, -np.inf, logits)
    return given - np.exp(others - np.logaddexp.reduce(others))


def highlight_fields(
    text: str,
    offsets: Offsets,
    mask: Sequence[bool],
    scores: np.ndarray,
    votes: np.ndarray | None,
    labels: dict[str, int] | None,
    phrases: Sequence[int] | None = None,
    direction: np.ndarray | None = None,
) -> dict[str, Any]:
    """Returns an explanation's `spans` and `evidence`, and the `masks` of any `labels`.

    `votes` are what each word adds to each logit, and `labels` has the logit's index for each label
    that the text is given. Only the phrase recipe passes each word's `phrases` and the label's
    `direction`.
    """
    runs, evidence = kept_runs(mask, phrases), None
    if votes is not None and direction is not None:
        evidence, votes = votes @ direction, np.array(votes)
        for run in runs:  # A label's highlight takes a span whole, or not at all.
            votes[run] = votes[run].sum(0)
    scored = (scores, np.mean) if evidence is None else (evidence, np.sum)
    fields = {
        "spans": scored_spans(text, offsets, runs, *scored),
        "evidence": None if evidence is None else evidence.tolist(),
    }
    if votes is None or labels is None:
        return fields
    masks = label_masks(votes[:, list(labels.values())], np.array(mask, bool))
    return fields | {"masks": dict(zip(labels, masks, strict=True))}


def label_masks(votes: np.ndarray, kept: np.ndarray) -> list[list[bool]]:
    """Selects, for each label, the kept words whose vote is at least a third of the strongest.

    `votes` are [words, labels]. If no kept word speaks for a label, it has no highlight.

    >>> label_masks(np.array([[3.0, 0.1], [1.5, 0.9], [9.0, 9.0]]), np.array([True, True, False]))
    [[True, True, False], [False, True, False]]
    """
    votes = votes.T * kept[None]
    strongest = votes.max(-1, keepdims=True, initial=0)
    return ((votes > 0) & (votes >= _SHARE_OF_STRONGEST * strongest)).tolist()
