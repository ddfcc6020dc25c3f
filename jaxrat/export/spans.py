"""A text's highlights as spans, and what each says of the label. An export has a copy of it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_SHARE_OF_STRONGEST = 1 / 3


def kept_runs(mask: Sequence[bool], phrases: Sequence[int] | None = None) -> list[slice]:
    """The runs of kept words. Given each word's phrase, a run also ends where its phrase does.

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
    offsets: Sequence[tuple[int, int]],
    runs: Sequence[slice],
    scores: np.ndarray,
    pool: Callable[[np.ndarray], Any],
) -> list[dict[str, Any]]:
    """Each run's place in the text, and the `pool` of its words' scores."""
    places = ((offsets[run.start][0], offsets[run.stop - 1][1], run) for run in runs)
    return [
        {"start": start, "end": end, "text": text[start:end], "score": float(pool(scores[run]))}
        for start, end, run in places
    ]


def label_masks(votes: np.ndarray, kept: np.ndarray) -> list[list[bool]]:
    """For each label, the kept words whose vote for it is at least a third of the strongest.

    `votes` are [words, labels]. If no kept word speaks for a label, it has no highlight.

    >>> label_masks(np.array([[3.0, 0.1], [1.5, 0.9], [9.0, 9.0]]), np.array([True, True, False]))
    [[True, True, False], [False, True, False]]
    """
    votes = votes.T * kept
    strongest = votes.max(-1, keepdims=True, initial=0)
    return ((votes > 0) & (votes >= _SHARE_OF_STRONGEST * strongest)).tolist()
