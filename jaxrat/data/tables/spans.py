"""Gold rationales, from spans of characters or masks of tokens to spans of tokens."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Span, spans_of
from jaxrat.data.io.records import Malformed
from jaxrat.data.tables.table import as_text, quoted

_RANGES = re.compile(r"(\s*\d+\s*[-:]\s*\d+\s*([,;]|(?=\s)|$))+\s*")
_BITS = re.compile(r"[\[(]?\s*(([01](\.0?)?|true|false)\b\.?[\s,;]*+)++[\])]?", re.I)


def is_unmarked(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in ("", "na", "n/a", "nan", "null", "none")


def mask_in(cell: Any) -> list[bool] | None:
    """A 0 or 1 for each token, or None for any other cell. Of several masks, half must agree.

    >>> mask_in("[0, 1]"), mask_in([[0, 0, 1], [1, 0, 1], [0, 0, 1]]), mask_in([[0, 1]])
    ([False, True], [False, False, True], None)
    """
    written = as_text(cell).strip().replace("'", "").replace('"', "")
    nested = written.startswith("[[")
    lists = re.findall(r"\[[^][]*\]", written) if nested else [written]
    if not (lists and all(map(_BITS.fullmatch, lists))):
        return None
    masks = [[bit in "1tT" for bit in re.findall(r"(?<![\w.])\w", each)] for each in lists]
    if len(set(map(len, masks))) > 1 or (nested and len(masks[0]) == 2):  # Two are a span.
        return None
    return [2 * sum(votes) >= len(masks) for votes in zip(*masks, strict=True)]


def evidence_under(mask: Sequence[bool], tokens: Sequence[str]) -> tuple[Span, ...]:
    if len(mask) != len(tokens):
        raise Malformed(
            f"the rationale has {len(mask):,} marks, but the text has {len(tokens):,} tokens. "
            "A mask needs a 0 or 1 for each."
        )
    return spans_of([mark for mark, token in zip(mask, tokens, strict=True) if token.strip()])


def evidence_of(cell: Any, text: str, offsets: Sequence[Span]) -> tuple[Span, ...] | None:
    """A token is gold if a span touches it. An empty cell means that nobody marked the text.

    >>> evidence_of("[[2, 5]]", "a good film", [(0, 1), (2, 6), (7, 11)])
    ((1, 2),)
    """
    if is_unmarked(cell):
        return None
    written = as_text(cell).strip()
    try:
        spans = _spans(cell)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise Malformed(
            f"the rationale {quoted(written)} is not a list of character spans, such as "
            "[[0, 4], [10, 18]], nor a 0 or 1 for each word."
        ) from error
    starts, ends = np.reshape(offsets, (-1, 2)).T
    gold = np.zeros(len(offsets), bool)
    for start, end in spans:
        if not 0 <= start <= end <= len(text):
            raise Malformed(
                f"the span from character {start} to {end} runs backwards, or outside the text's "
                f"{len(text):,} characters."
            )
        gold |= (starts < end) & (ends > start) & (start < end)
    return spans_of(gold)


def _spans(cell: Any) -> list[Span]:
    if isinstance(cell, str) and _RANGES.fullmatch(cell):
        return [(int(a), int(b)) for a, b in re.findall(r"(\d+)\s*[-:]\s*(\d+)", cell)]
    if isinstance(cell, str):  # As JSON, or as pandas saves tuples and dicts.
        cell = json.loads(cell.translate(str.maketrans("()'", '[]"')))
    spans = [(span["start"], span["end"]) if isinstance(span, Mapping) else span for span in cell]
    if any(bound != int(bound) for span in spans for bound in span):
        raise ValueError(cell)
    return [(int(start), int(end)) for start, end in spans]
