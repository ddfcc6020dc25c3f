"""Splits new text into words as the Penn Treebank does, since corpora and vectors follow it."""

import re

# Python's \w leaves out combining marks: accents, Indic vowel signs, Arabic and Hebrew points.
_LETTER = r"[\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e]"
_CLITIC = rf"(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))(?!{_LETTER})"
_RUN = rf"{_LETTER}(?:(?!{_CLITIC}){_LETTER})*"
_TOKEN = re.compile(
    rf"""
      {_CLITIC}                                                  # do|n't, film|'s
    | (?:[a-z]\.){{2,}} | (?:mrs?|ms|dr|vs|jr)\.                 # U.S., Mr.
    | {_RUN} (?: (?: [-/&] | (?!{_CLITIC})['\u2019] | (?<=\d)[.,:](?=\d) ) {_RUN} )*
    | \.{{2,}} | -{{2,}} | `` | ''
    | \S (?: [\ufe0f\U0001f3fb-\U0001f3ff] | \u200d\S )*         # a sign, or a joined emoji
    """,
    re.VERBOSE | re.IGNORECASE,
)


def tokenize(text: str) -> tuple[tuple[int, int], ...]:
    """Each token's [start, end) in the text. Only white space is left out.

    >>> text = "It isn't well-made."
    >>> [text[start:end] for start, end in tokenize(text)]
    ['It', 'is', "n't", 'well-made', '.']
    """
    return tuple(match.span() for match in _TOKEN.finditer(text))
