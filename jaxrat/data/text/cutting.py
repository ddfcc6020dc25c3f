"""Cuts words out of a text as a writer would, with no gap left and no two words run together."""

import itertools
import re
from collections.abc import Iterable, Sequence

from jaxrat.core.examples import Span
from jaxrat.data.text.token_pattern import UNSPACED

_NEEDS_NO_SPACE = re.compile(rf"[^\w\s]|{UNSPACED}")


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
