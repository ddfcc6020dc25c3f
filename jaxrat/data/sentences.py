"""Groups tokens into sentences. One rule serves the corpora and new text."""

import re
from collections.abc import Sequence

_STOPS = frozenset(".!?\u2026\u3002\uff01\uff1f")
_CLOSERS = frozenset(")]}\u201d\u2019")
_QUOTES = frozenset({'"', "'", "''"})
_BREAK = re.compile(r"[\t\n\r\u2028\u2029]")


def sentence_numbers(text: str, offsets: Sequence[tuple[int, int]]) -> list[int]:
    """Each token's sentence, from 0.

    A sentence ends at a tab or a line break, or after its stops and whatever closes on them. It
    has at least one word, so signs alone join the next.

    >>> from jaxrat.data.tokenizer import tokenize
    >>> text = "(Good!) . Bad\\nugly"
    >>> sentence_numbers(text, tokenize(text))
    [0, 0, 0, 0, 0, 1, 2]
    """
    numbers = []
    number, position, has_word, stopped = 0, 0, False, False
    breaks = _BREAK.search(text) is not None
    for start, end in offsets:
        token = text[start:end]
        stop = token[0] in _STOPS and _STOPS.issuperset(token)
        trails = stop or token in _CLOSERS or (token in _QUOTES and start == position)
        if has_word and (
            (stopped and not trails) or (breaks and _BREAK.search(text, position, start))
        ):
            number, has_word, stopped = number + 1, False, False
        has_word = has_word or any(map(str.isalnum, token))
        stopped = has_word and (stopped or stop)
        numbers.append(number)
        position = end
    return numbers
