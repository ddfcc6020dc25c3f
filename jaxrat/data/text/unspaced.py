"""Joins the letters of scripts without spaces into words, by ICU's dictionaries."""

import itertools
import re
from collections.abc import Sequence

from jaxrat.data.text.token_pattern import UNSPACED

_RUN = re.compile(f"{UNSPACED}{{2,}}")
# ICU splits a Japanese word's ending off. Here, endings and particles join the word before.
_ENDING = re.compile("[\u3041-\u309f]{1,2}")


def join_letters(text: str, tokens: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the tokens' offsets, with the letters of each word joined into one token.

    >>> join_letters("\u5473\u9053\u597d", [(0, 1), (1, 2), (2, 3)])
    [(0, 2), (2, 3)]
    """
    inside: set[int] = set()
    for run in _RUN.finditer(text, 0, tokens[-1][1] if tokens else 0):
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
