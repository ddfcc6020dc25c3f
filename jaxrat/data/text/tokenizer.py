"""Splits new text into words, as places in the original string."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int, Shaped

from jaxrat.core.examples import Span
from jaxrat.data.text.token_pattern import TOKEN

_SHARED_STARTS, _SHARED_LENGTHS = 4096, 16


def tokenize(text: str, limit: int | None = None) -> tuple[Span, ...]:
    """Each token's [start, end) in the text, up to `limit` tokens. Only white space is left out.

    >>> text = "It isn't well-made."
    >>> [text[start:end] for start, end in tokenize(text)]
    ['It', 'is', "n't", 'well-made', '.']
    """
    return _shared(_bounds(text, limit))


def tokenize_end(text: str, limit: int) -> tuple[str, tuple[Span, ...]]:
    """The text from its last `limit` tokens on, and their places in that.

    >>> tokenize_end("It isn't bad", 2)
    ("n't bad", ((0, 3), (4, 7)))
    """
    # No token crosses white space, so what comes before the last `limit` words need not be read.
    words = text.rsplit(None, limit)
    skipped = len(words[0]) if len(words) > limit else 0
    bounds = _bounds(text[skipped:]) + skipped
    start = int(bounds[-limit, 0]) if skipped or len(bounds) > limit else 0
    return text[start:], _shared(bounds[-limit:] - start)


def shifted(offsets: Iterable[Span], distance: int) -> tuple[Span, ...]:
    bounds = np.fromiter(itertools.chain.from_iterable(offsets), int).reshape(-1, 2)
    return _shared(bounds + distance)


def _bounds(text: str, limit: int | None = None) -> Int[np.ndarray, "tokens 2"]:
    pieces = TOKEN.split(text, limit or 0)[:-1]  # Gaps and tokens, in turn.
    return np.fromiter(map(len, pieces), int, len(pieces)).cumsum().reshape(-1, 2)[:limit]


def _shared(bounds: Int[np.ndarray, "tokens 2"]) -> tuple[Span, ...]:
    """The spans as tuples that texts share, since a tuple for each token would fill the memory."""
    starts, lengths = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
    spans = _places().take(starts * _SHARED_LENGTHS + lengths, mode="clip").tolist()
    (rare,) = ((starts >= _SHARED_STARTS) | (lengths >= _SHARED_LENGTHS)).nonzero()
    for index in rare.tolist():
        spans[index] = tuple(bounds[index].tolist())
    return tuple(spans)


@functools.cache
def _places() -> Shaped[np.ndarray, " places"]:
    """The spans to share, by start and then by length. A dict takes far longer to look in."""
    ends = list(range(_SHARED_STARTS + _SHARED_LENGTHS))
    spans = ((i, end) for i in ends[:_SHARED_STARTS] for end in ends[i : i + _SHARED_LENGTHS])
    return np.fromiter(spans, object)
