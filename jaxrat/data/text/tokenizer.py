"""Splits a text into tokens, as character offsets, and cuts tokens out of it."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int, Shaped

from jaxrat.core.examples import Span
from jaxrat.data.text.token_pattern import TOKEN, UNSPACED

_NEEDS_NO_SPACE = re.compile(rf"[^\w\s]|{UNSPACED}")

_SHARED_STARTS, _SHARED_LENGTHS = 4096, 16


def tokenize(text: str, limit: int | None = None) -> tuple[Span, ...]:
    """Returns each token's [start, end), up to `limit` tokens. Only white space is left out.

    >>> text = "It isn't well-made."
    >>> [text[start:end] for start, end in tokenize(text)]
    ['It', 'is', "n't", 'well-made', '.']
    """
    return _intern_spans(_token_bounds(text, limit))


def tokenize_end(text: str, limit: int) -> tuple[str, tuple[Span, ...]]:
    """Returns the end of the text that holds its last `limit` tokens, and their offsets in it.

    >>> tokenize_end("It isn't bad", 2)
    ("n't bad", ((0, 3), (4, 7)))
    """
    # No token crosses white space, so what comes before the last `limit` words need not be read.
    words = text.rsplit(None, limit)
    skipped = len(words[0]) if len(words) > limit else 0
    bounds = _token_bounds(text[skipped:]) + skipped
    start = int(bounds[-limit, 0]) if skipped or len(bounds) > limit else 0
    return text[start:], _intern_spans(bounds[-limit:] - start)


def shift_spans(offsets: Iterable[Span], distance: int) -> tuple[Span, ...]:
    bounds = np.fromiter(itertools.chain.from_iterable(offsets), int).reshape(-1, 2)
    return _intern_spans(bounds + distance)


def cut(text: str, offsets: Sequence[Span], kept: Iterable[bool]) -> str:
    """Returns the text with only the `kept` words. Any text after the last word stays.

    >>> cut("A dull, dull film.", [(0, 1), (2, 6), (6, 7), (8, 12), (13, 17)], [1, 0, 1, 1, 0])
    'A, dull.'
    """
    if not offsets:
        return text
    parts, last = [text[: offsets[0][0]]], None
    for place in itertools.compress(range(len(offsets)), kept):
        start, end = offsets[place]
        if last is not None:
            gap = text[offsets[place - 1][1] : start]
            joins = last == place - 1 or _NEEDS_NO_SPACE.match(text, start)
            parts.append(gap or ("" if joins else " "))
        parts.append(text[start:end])
        last = place
    return "".join([*parts, text[offsets[-1][1] :]])


def _token_bounds(text: str, limit: int | None = None) -> Int[np.ndarray, "tokens 2"]:
    pieces = TOKEN.split(text, limit or 0)[:-1]  # The pieces are gaps and tokens, in turn.
    return np.fromiter(map(len, pieces), int, len(pieces)).cumsum().reshape(-1, 2)[:limit]


def _intern_spans(bounds: Int[np.ndarray, "tokens 2"]) -> tuple[Span, ...]:
    """Returns the spans as tuples that texts share, since one tuple per token would fill memory."""
    starts, lengths = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
    spans = _span_pool().take(starts * _SHARED_LENGTHS + lengths, mode="clip").tolist()
    (rare,) = ((starts >= _SHARED_STARTS) | (lengths >= _SHARED_LENGTHS)).nonzero()
    for index in rare.tolist():
        spans[index] = tuple(bounds[index].tolist())
    return tuple(spans)


@functools.cache
def _span_pool() -> Shaped[np.ndarray, " places"]:
    """Returns the spans to share, by start and then by length. A dict would be much slower."""
    ends = list(range(_SHARED_STARTS + _SHARED_LENGTHS))
    spans = ((i, end) for i in ends[:_SHARED_STARTS] for end in ends[i : i + _SHARED_LENGTHS])
    return np.fromiter(spans, object)
