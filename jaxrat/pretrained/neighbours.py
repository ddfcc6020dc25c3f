"""Finds the nearest neighbours of word vectors, and swaps words for them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxrat.core.examples import Example, from_tokens
from jaxrat.pretrained.embeddings import Embeddings

_CANDIDATES = 8  # The nearest neighbours are often the word itself, in another case.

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


def swap_words(examples: Sequence[Example], embeddings: Embeddings, count: int) -> list[Example]:
    """Swaps up to `count` random words of each text, of those that have a vector and no digit."""
    rows = {w: row for w, row in embeddings.vocabulary.whole_words().items() if w.isalpha()}
    texts, rng, places = [example.tokens for example in examples], np.random.RandomState(0), []
    for tokens in texts:
        known = [i for i, word in enumerate(tokens) if word in rows or word.lower() in rows]
        places += [(tokens, i) for i in rng.permutation(known)[:count]]
    if places:
        words, table = list(rows), embeddings.table
        queries = table[[rows.get(text[i]) or rows[text[i].lower()] for text, i in places]]
        ranked = nearest(queries, table[list(rows.values())], _CANDIDATES)
        for (tokens, i), near in zip(places, ranked, strict=True):
            others = (words[j] for j in near if words[j].lower() != tokens[i].lower())
            tokens[i] = next(others, tokens[i])
    return [from_tokens(tokens, e.label) for tokens, e in zip(texts, examples, strict=True)]
