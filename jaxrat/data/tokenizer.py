"""Splits new text into words as the Penn Treebank does, since corpora and vectors follow it."""

import itertools
import re
from collections.abc import Iterable

from jaxrat.data.examples import Span

# Python's \w leaves out combining marks: accents, Indic vowel signs, Arabic and Hebrew points.
_LETTER = r"[\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e]"
_CLITIC = rf"(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))(?!{_LETTER})"
_RUN = rf"{_LETTER}(?:(?!{_CLITIC}){_LETTER})*"
# A short cut for most tokens, which the rules after it would find too, several times more slowly.
_PLAIN = r"(?-i: [a-zA-Z]++ (?=[ ,]) | [,.] (?=[ ]) )"
_TOKEN = re.compile(
    rf"""
    (?=\S) (?: {_PLAIN}
    | {_CLITIC}                                                  # do|n't, film|'s
    | (?:[a-z]\.){{2,}} | (?:mrs?|ms|dr|vs|jr)\.                 # U.S., Mr.
    | {_RUN} (?: (?: [-/&] | (?!{_CLITIC})['\u2019] | (?<=\d)[.,:](?=\d) ) {_RUN} )*
    | \.{{2,}} | -{{2,}} | `` | ''
    | \S (?: [\ufe0f\U0001f3fb-\U0001f3ff] | \u200d\S )*         # a sign, or a joined emoji
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_MAX_SHARED = 200_000
_SHARED: dict[Span, Span] = {}


def tokenize(text: str, limit: int | None = None) -> tuple[Span, ...]:
    """Each token's [start, end) in the text, up to `limit` tokens. Only white space is left out.

    >>> text = "It isn't well-made."
    >>> [text[start:end] for start, end in tokenize(text)]
    ['It', 'is', "n't", 'well-made', '.']
    """
    return _shared(list(map(re.Match.span, itertools.islice(_TOKEN.finditer(text), limit))))


def tokenize_end(text: str, limit: int) -> tuple[str, tuple[Span, ...]]:
    """The text from its last `limit` tokens on, and their places in that.

    >>> tokenize_end("It isn't bad", 2)
    ("n't bad", ((0, 3), (4, 7)))
    """
    # No token crosses white space, so what comes before the last `limit` words need not be read.
    words = text.rsplit(None, limit)
    skipped = len(words[0]) if len(words) > limit else 0
    spans = list(map(re.Match.span, _TOKEN.finditer(text, skipped)))
    if not skipped and len(spans) <= limit:
        return text, _shared(spans)
    start = spans[-limit][0]
    return text[start:], shifted(spans[-limit:], -start)


def shifted(offsets: Iterable[Span], distance: int) -> tuple[Span, ...]:
    return _shared([(start + distance, end + distance) for start, end in offsets])


def _shared(spans: list[Span]) -> tuple[Span, ...]:
    """Millions of tokens share some thousands of places, and a tuple each would fill the memory."""
    if len(_SHARED) > _MAX_SHARED:
        _SHARED.clear()
    return tuple(map(_SHARED.setdefault, spans, spans))
