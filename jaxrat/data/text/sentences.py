"""Groups tokens into sentences. One rule serves the corpora and new text."""

import bisect
import operator
import re
import unicodedata
from collections.abc import Sequence

from jaxrat.data.text.stops import STOPS

_BRACKETS = (sign for sign in map(chr, range(0x10000)) if unicodedata.category(sign) == "Pe")
_CLOSERS = frozenset({*_BRACKETS, "\u201d", "\u2019"})
# After a space, these quotes may open a quotation.
_QUOTES = frozenset({'"', "'", "''", "\u00bb", "\u203a"})
# An ASCII decimal point is already inside its number's token.
_DECIMAL_POINT = re.compile(r"(?<=\d)[\u2024\ufe52\uff0e]\d")
_BREAKS = "\t\n\r\u2028\u2029"
_BREAK = re.compile(f"[{_BREAKS}]")
# `re` tries characters past U+FFFF one by one, so one range stands for the stops among them.
_EARLY_STOPS = "".join(sorted(stop for stop in STOPS if stop <= "\uffff"))
_STOP_OR_BREAK = re.compile(f"[{_EARLY_STOPS}{_BREAKS}\U00010000-\U0001ffff]")
_END = operator.itemgetter(1)


def sentence_numbers(text: str, offsets: Sequence[tuple[int, int]]) -> list[int]:
    """Returns each token's sentence, from 0.

    A sentence ends at a tab or a line break, or after its stops and any closing brackets or quotes.
    It has at least one word, so punctuation alone joins the next sentence.

    >>> from jaxrat.data.text.tokenizer import tokenize
    >>> text = "(Good!) . Bad\\nugly"
    >>> sentence_numbers(text, tokenize(text))
    [0, 0, 0, 0, 0, 1, 2]
    """
    numbers: list[int] = []
    number, position, has_word, stopped = 0, 0, False, False
    while len(numbers) < len(offsets):
        start, end = offsets[len(numbers)]
        token = text[start:end]
        stop = STOPS.issuperset(token) and not _DECIMAL_POINT.match(text, start)
        trails = stop or token in _CLOSERS or (token in _QUOTES and start == position)
        if has_word and ((stopped and not trails) or _BREAK.search(text, position, start)):
            number, has_word, stopped = number + 1, False, False
        has_word = has_word or token.isalnum() or any(map(str.isalnum, token))
        stopped = has_word and (stopped or stop)
        numbers.append(number)
        if has_word and not stopped:  # Nothing changes before the next stop or break.
            sign = _STOP_OR_BREAK.search(text, end)
            reach = bisect.bisect(offsets, sign.start() if sign else len(text), key=_END)
            numbers += [number] * (reach - len(numbers))
        position = offsets[len(numbers) - 1][1]
    return numbers
