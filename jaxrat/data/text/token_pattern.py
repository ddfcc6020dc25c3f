"""Finds tokens as the Penn Treebank does, and words in scripts without spaces as ICU does."""

import itertools
import re
from collections.abc import Sequence

# Python's \w leaves out combining marks: accents, Indic vowel signs, Arabic and Hebrew points.
_COMBINING = (
    r"\u0300-\u036f\u0483-\u0489\u0591-\u05c7\u0610-\u061a\u064b-\u065f\u0670\u06d6-\u06ed"
    r"\u0900-\u0963\u0966-\u0dff\u1ab0-\u1aff\u1dc0-\u1dff\u200c\u00ad"
)
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han have no spaces, so each letter is a token.
UNSPACED = (
    r"[\u0e01-\u0fff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff"
    r"\uff66-\uff9f\U00020000-\U000323af]"
)
# These attach to the character before them: those scripts' combining marks, and emoji parts.
_ATTACHED = (
    r"[\u0300-\u036f\u0e31\u0e33-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb3-\u0ebc\u0ec8-\u0ece\u0f71-\u0fbc"
    r"\u102b-\u103e\u17b4-\u17d3\u3099\u309a\uff9e\uff9f\u20e3\ufe00-\ufe0f\U0001f3fb-\U0001f3ff"
    r"\U000e0020-\U000e01ef]"
)
_LETTER = rf"(?:(?!{UNSPACED})[\w{_COMBINING}])"
_CLITIC = rf"(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))(?!{_LETTER})"
_RUN = rf"{_LETTER}(?:(?!{_CLITIC}){_LETTER})*"
# A short cut for most tokens, which the rules after it would find too, several times more slowly.
_PLAIN = r"(?-i: [a-zA-Z]++ (?=[ ,]) | [,.] (?=[ ]) )"
TOKEN = re.compile(
    rf"""
    (?=\S) ( {_PLAIN}
    | {_CLITIC}                                                  # do|n't, film|'s
    | (?:[a-z]\.){{2,}} | (?:mrs?|ms|dr|vs|jr)\.                 # U.S., Mr.
    | [\U0001f1e6-\U0001f1ff]{{2}} | \d\ufe0f?\u20e3               # a flag, a keycap
    | {_RUN} (?: (?: [-/&] | (?!{_CLITIC})['\u2019] | (?<=\d)[.,:](?=\d) ) {_RUN} )*
    | \.{{2,}} | -{{2,}} | `` | ''
    | \S (?: {_ATTACHED} | \u200d\S )*                           # a sign, or a joined emoji
    )""",
    re.VERBOSE | re.IGNORECASE,
)

_UNSPACED_RUN = re.compile(f"{UNSPACED}{{2,}}")
# ICU splits a Japanese word's ending off. Here, endings and particles join the word before.
_ENDING = re.compile("[\u3041-\u309f]{1,2}")


def join_letters(text: str, tokens: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the tokens' offsets, with the letters of each word joined into one token.

    >>> join_letters("\u5473\u9053\u597d", [(0, 1), (1, 2), (2, 3)])
    [(0, 2), (2, 3)]
    """
    inside: set[int] = set()
    for run in _UNSPACED_RUN.finditer(text, 0, tokens[-1][1] if tokens else 0):
        from icu4py.breakers import WordBreaker  # An export for other scripts need not install it.

        # ICU's offsets would count UTF-16 units, so words are measured.
        words = list(WordBreaker(run[0], ""))
        places = itertools.accumulate(map(len, words), initial=run.start())
        starts = {
            at for at, word in zip(places, words, strict=False) if not _ENDING.fullmatch(word)
        }
        inside.update(set(range(run.start() + 1, run.end())) - starts)
    found: list[tuple[int, int]] = []
    for start, end in tokens:
        continues = start in inside and found and found[-1][1] == start
        found.append((found.pop()[0] if continues else start, end))
    return found
