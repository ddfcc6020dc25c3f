"""Each label's own highlight, where a text has several. An export has a copy of this file."""

import numpy as np

_SHARE_OF_STRONGEST = 1 / 3


def label_masks(votes: np.ndarray, kept: np.ndarray) -> list[list[bool]]:
    """For each label, the kept words whose vote for it is at least a third of the strongest.

    `votes` are [words, labels]. If no kept word speaks for a label, it has no highlight.

    >>> label_masks(np.array([[3.0, 0.1], [1.5, 0.9], [9.0, 9.0]]), np.array([True, True, False]))
    [[True, True, False], [False, True, False]]
    """
    votes = votes.T * kept
    strongest = votes.max(-1, keepdims=True, initial=0)
    return ((votes > 0) & (votes >= _SHARE_OF_STRONGEST * strongest)).tolist()
