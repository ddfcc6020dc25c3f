"""Finds the nearest neighbours of word vectors, by cosine similarity."""

import numpy as np
from jaxtyping import Float, Int

_QUERIES_AT_ONCE = 128


def nearest(
    queries: Float[np.ndarray, "queries size"],
    pool: Float[np.ndarray, "vocabulary size"],
    count: int,
) -> Int[np.ndarray, "queries count"]:
    """Returns each query's nearest rows, nearest first. A pool that is too small is padded.

    >>> nearest(np.array([[1.0, 0.1]]), np.array([[0.0, 1.0], [9.0, 0.0]]), 3).tolist()
    [[1, 0, 0]]
    """
    pool = pool / np.maximum(np.linalg.norm(pool, axis=1, keepdims=True), 1e-12)
    found, kept = [np.zeros((0, min(count, len(pool))), int)], min(count, len(pool))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        distances = -queries[start : start + _QUERIES_AT_ONCE] @ pool.T
        best = np.argpartition(distances, kept - 1)[:, :kept]
        order = np.argsort(np.take_along_axis(distances, best, 1), kind="stable")
        found.append(np.take_along_axis(best, order, 1))
    return np.pad(np.concatenate(found), [(0, 0), (0, count - kept)], mode="edge")
