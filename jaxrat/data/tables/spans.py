"""Gold rationales: from spans, characters, quotations or masks to spans of tokens."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxrat.core.examples import Example, Span, from_pair, spans_of
from jaxrat.data.io.records import Malformed
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE, Tokenized, example_of
from jaxrat.data.tables.cells import parsed
from jaxrat.data.tables.table import Row, as_text, quoted

_RANGES = re.compile(r"(\s*\d+\s*[-:]\s*\d+\s*([,;]|(?=\s)|$))+\s*")
_BITS = re.compile(r"[\[(]?\s*(([01](\.0?)?|true|false)\b\.?[\s,;]*+)++[\])]?", re.I)
_BOUNDS = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"))
_WRITTEN_SPANS = re.compile(r"""\[\s*(\{.*["']start|[\[(]\d+,\s*\d+,\s*["'])""", re.S)


class Annotators(list[Any]):
    """Each annotator's spans in one text. A word is gold if half of them marked it."""


def are_spans(cell: Any) -> bool:
    """Whether the cell is a list of spans that cannot be mistaken for labels."""
    if isinstance(cell, str):
        return bool(_WRITTEN_SPANS.match(cell))
    first = cell[0] if isinstance(cell, list | tuple) and cell else None
    if isinstance(first, list | tuple):
        return list(map(type, first)) == [int, int, str]
    return isinstance(first, Mapping) and any(start in first for start, _ in _BOUNDS)


def labels_of_spans(spans: Sequence[Any]) -> list[str]:
    def labels(span: Any) -> Sequence[str]:
        if not isinstance(span, Mapping):
            return span[2:]
        return span.get("labels") or [span[key] for key in ("label",) if key in span]

    return [label for span in spans for label in labels(span)]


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
    bounds = np.reshape(offsets, (-1, 2))
    annotators = cell if isinstance(cell, Annotators) else [cell]
    try:
        masks = [_touched(_spans(each, text, bounds), text, bounds) for each in annotators]
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise _unreadable(cell) from error
    return spans_of(2 * np.sum(masks, 0) >= len(annotators))


def _unreadable(cell: Any) -> Malformed:
    return Malformed(
        f"the rationale {quoted(as_text(cell).strip())} is not a list of character spans, such as "
        "[[0, 4], [10, 18]], nor a 0 or 1 for each word, nor words from the text. "
        "Mend it, or give `rationale_column='none'`."
    )


def _touched(
    spans: Sequence[Span], text: str, tokens: Int[np.ndarray, "tokens 2"]
) -> Bool[np.ndarray, " tokens"]:
    marked = np.zeros(len(text) + 1, int)
    for start, end in spans:
        if not 0 <= start <= end <= len(text):
            raise Malformed(
                f"the span from character {start} to {end} runs backwards, or outside the text's "
                f"{len(text):,} characters."
            )
        marked[start + 1 : end + 1] = 1
    return np.diff(marked.cumsum()[tokens]).ravel() > 0


def _spans(cell: Any, text: str, tokens: Int[np.ndarray, "tokens 2"]) -> list[Span]:
    if isinstance(cell, str):
        if _RANGES.fullmatch(cell) and cell.strip() not in text:
            return [(int(a), int(b)) for a, b in re.findall(r"(\d+)\s*[-:]\s*(\d+)", cell)]
        if cell.strip() != "[]" and (found := _place_of(cell, text)):
            return [found]
        try:
            cell = parsed(cell)
        except Malformed:
            raise _unreadable(cell) from None
    items: list[Any] = [cell] if isinstance(cell, Mapping | str) else list(cell)
    if items and all(isinstance(item, str) for item in items):
        if missing := [item for item in items if not _place_of(item, text)]:
            raise _unreadable(missing[0])
        return [place for item in items if (place := _place_of(item, text))]
    if items and all(isinstance(item, int | float) for item in items):
        places = list(map(_whole, items))
        if len(places) == 2 and places[1] > places[0] + 1:
            return [(places[0], places[1])]
        if len(set(places)) < len(places):
            raise _unreadable(cell)
        return [(place, place + 1) for place in places]  # Every marked character.
    return [_placed(item, text, tokens) for item in items]


def _placed(span: Any, text: str, tokens: Int[np.ndarray, "tokens 2"]) -> Span:
    """A span's place among the text's characters, checked against any words that it quotes."""
    quote = None
    if isinstance(span, Mapping):
        [keys, *_] = [keys for keys in _BOUNDS if keys[0] in span]
        quote, span = span.get("text"), [span[key] for key in keys]
    elif len(span) != 2 and not (len(span) == 3 and isinstance(span[2], str)):
        raise ValueError(span)
    given = _whole(span[0]), _whole(span[1])
    readings = list(_readings(given, text))
    if not (isinstance(quote, str) and quote.strip()):
        whole = (each for each in readings if each[0] in tokens[:, 0] and each[1] in tokens[:, 1])
        return next(whole, given)
    quotes = {"".join(each.split()) for each in (quote, quote.replace("\\n", "\n"))}
    for start, end in readings:
        if "".join(text[start:end].split()) in quotes:
            return start, min(end, len(text))
    if text.count(quote) == 1:
        return text.index(quote), text.index(quote) + len(quote)
    raise Malformed(
        f"the span from character {given[0]} to {given[1]} quotes {quoted(quote)}, but the text "
        f"has {quoted(text[slice(*given)])} there. Was the text changed after it was marked?"
    )


def _readings(span: Span, text: str) -> Iterator[Span]:
    """The span as Python counts, and then as a browser does.

    A browser counts in UTF-16, where an emoji is two characters, and may drop a carriage return.
    """
    yield span
    if not text.isascii() or "\r" in text:
        for dropped in ("", "\r"):
            sizes = (0 if sign == dropped else 1 + (sign > "\uffff") for sign in text)
            starts = np.fromiter(itertools.accumulate(sizes, initial=0), int)
            start, end = starts.searchsorted(span).tolist()
            yield start, end


def _place_of(quote: str, text: str) -> Span | None:
    """Where the text first has these words: as whole words if it can, and in any case."""
    pattern = r"\s+".join(map(re.escape, quote.strip().strip('"\u201c\u201d').split() or [quote]))
    for each, flags in itertools.product((rf"(?<!\w){pattern}(?!\w)", pattern), (0, re.I)):
        if found := re.search(each, text, flags):
            return found.span()
    return None


def _whole(number: Any) -> int:
    if isinstance(number, bool) or number != int(number):
        raise ValueError(number)
    return int(number)


def example_in(row: Row, texts: Sequence[str], places: Mapping[str, int]) -> Example:
    cell = row.cell(places["rationale"]) if "rationale" in places and len(texts) == 1 else None
    mask, text = None if cell is None else mask_in(cell), texts[0]
    if mask in ([False], [True], [False, True]) and len(mask) != len(text.split()):
        mask = mask if isinstance(text, Tokenized) else None  # It lists characters.
    if mask and not isinstance(text, Tokenized):
        text = Tokenized(text.split())
    limit = MAX_WORDS if len(texts) == 1 else MAX_WORDS_A_SIDE
    sides = [example_of(side, limit + 1) for side in (text, *texts[1:])]
    if any(len(side.offsets) > limit for side in sides):
        raise Malformed(f"the text is over the limit of {limit:,} words. Shorten it.")
    if len(sides) == 2:
        return from_pair(sides[0], sides[1])
    if not isinstance(text, Tokenized) or is_unmarked(cell) or as_text(cell) == "[]":
        return sides[0]._replace(evidence=evidence_of(cell, text, sides[0].offsets))
    if not mask:  # Spans could count characters or tokens.
        raise Malformed("the text is a list of tokens, so the rationale must be a 0 or 1 for each.")
    return sides[0]._replace(evidence=evidence_under(mask, text.given))
