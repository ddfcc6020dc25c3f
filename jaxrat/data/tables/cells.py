"""Interprets a table's cells as texts, labels or gold rationales."""

import ast
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxrat.core.examples import Example, Span, from_pair, spans_of
from jaxrat.data.new_inputs import MAX_WORDS, MAX_WORDS_A_SIDE, Tokenized, example_of
from jaxrat.data.tables.table import Row, Table, as_text, excerpt
from jaxrat.data.text_files import Malformed

# A spreadsheet shows these for a failed formula, such as a text that starts with - or =.
SPREADSHEET_ERRORS = {
    "#N/A",
    "#VALUE!",
    "#REF!",
    "#DIV/0!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#ERROR!",
}
_WRITTEN_LIST = re.compile(r"""\[((['"]).*['"])?\]""", re.S)
# Matches a value, and the space after it if another follows. NumPy prints lists without commas.
_VALUE = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\w.\]}])(\s+(?=[^\s,:\]})]))?""")
_RANGES = re.compile(r"(\s*\d+\s*[-:]\s*\d+\s*([,;]|(?=\s)|$))+\s*")
_WRITTEN_MASK = re.compile(r"[\[(]?\s*(([01](\.0?)?|true|false)\b\.?[\s,;]*+)++[\])]?", re.I)
_BOUNDS = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"))
_WRITTEN_SPANS = re.compile(r"""\[\s*(\{.*["']start|[\[(]\d+,\s*\d+,\s*["'])""", re.S)


def parse_cell(cell: Any) -> Any:
    """Parses a list or an object that a cell holds as JSON, or as Python or NumPy print it.

    >>> parse_cell("['a b' 'c']"), parse_cell('{"a": null}'), parse_cell("[(0, 4)]")
    (['a b', 'c'], {'a': None}, [(0, 4)])
    """
    if not (written := as_text(cell).strip()) or not isinstance(cell, str):
        return cell if written else None
    try:
        try:
            return json.loads(written)
        except ValueError:
            return ast.literal_eval(_VALUE.sub(lambda m: m[1] + (", " if m[2] else ""), written))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise Malformed(f"{excerpt(written)} is not a whole list or object.") from error


def text_reader(table: Table, column: int) -> Callable[[Row], str]:
    """Returns a function that reads a row's text. A spreadsheet's error code reads as empty."""
    in_lists = holds_tokens(table, column)

    def read(row: Row) -> str:
        cell = row.cell(column)
        if (in_lists or not isinstance(cell, str)) and (tokens := _parse_tokens(cell)) is not None:
            return Tokenized(tokens)
        text = table.single(row, column)
        return "" if text.strip() in SPREADSHEET_ERRORS else text

    return read


def holds_tokens(table: Table, column: int) -> bool:
    """Returns whether the column holds lists of tokens, perhaps as pandas writes them to a CSV."""
    cells = [row.cell(column) for row in table.sample if row.text(column).strip()]
    return bool(cells) and all(_parse_tokens(cell) is not None for cell in cells)


def holds_lists(table: Table, column: int) -> bool:
    """Returns whether any cell of the sample is a list of different labels."""
    lists = (cell for row in table.sample if isinstance(cell := row.cell(column), list | tuple))
    return any(len(set(map(as_text, labels))) > 1 for labels in lists)


def read_label(table: Table, row: Row, column: int, several: bool = False) -> str:
    """Returns the row's label, or "" if it has none. Several labels are written as a list."""
    if isinstance(cell := row.cell(column), list | tuple):
        labels = [read_label(table, Row(row.number, [x] * (column + 1)), column) for x in cell]
        if several or len(set(labels)) > 1:
            quotes = ('"' if "'" in label else "'" for label in labels)
            return f"[{', '.join(q + label + q for q, label in zip(quotes, labels, strict=True))}]"
        return labels[0] if labels else ""
    if not (label := table.single(row, column)):
        return label  # It may be `Unlabelled`, which carries a reason.
    names = table.classes.get(table.columns[column], ())
    if names and label == "-1":  # Hugging Face writes -1 for no label.
        return ""
    if label.isdecimal() and int(label) < len(names):
        return names[int(label)]
    return "" if label.strip() in SPREADSHEET_ERRORS else label


def _parse_tokens(cell: Any) -> list[str] | None:
    if isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell := cell.strip()):
        try:
            cell = ast.literal_eval(cell)
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            return None
    if isinstance(cell, list | tuple) and all(isinstance(token, str) for token in cell):
        return list(cell)
    return None


class Annotators(list[Any]):
    """Each annotator's spans in one text. A word is gold if at least half of them chose it."""


def are_spans(cell: Any) -> bool:
    """Returns whether the cell is a list of spans that cannot be mistaken for labels."""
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


def is_unannotated(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in ("", "na", "n/a", "nan", "null", "none")


def parse_mask(cell: Any) -> list[bool] | None:
    """Returns a cell's 0 or 1 for each token, or None. Of several masks, half must agree.

    >>> parse_mask("[0, 1]"), parse_mask([[0, 0, 1], [1, 0, 1], [0, 0, 1]]), parse_mask([[0, 1]])
    ([False, True], [False, False, True], None)
    """
    written = as_text(cell).strip().replace("'", "").replace('"', "")
    nested = written.startswith("[[")
    lists = re.findall(r"\[[^][]*\]", written) if nested else [written]
    if not (lists and all(map(_WRITTEN_MASK.fullmatch, lists))):
        return None
    masks = [[bit in "1tT" for bit in re.findall(r"(?<![\w.])\w", each)] for each in lists]
    if len(set(map(len, masks))) > 1 or (nested and len(masks[0]) == 2):  # A nested pair is a span.
        return None
    return [2 * sum(votes) >= len(masks) for votes in zip(*masks, strict=True)]


def _evidence_from_mask(mask: Sequence[bool], tokens: Sequence[str]) -> tuple[Span, ...]:
    if len(mask) != len(tokens):
        raise Malformed(
            f"the rationale has {len(mask):,} values, but the text has {len(tokens):,} tokens. "
            "A mask needs a 0 or 1 for each."
        )
    return spans_of([is_gold for is_gold, token in zip(mask, tokens, strict=True) if token.strip()])


def evidence_of(cell: Any, text: str, offsets: Sequence[Span]) -> tuple[Span, ...] | None:
    """Returns the tokens that a cell's spans touch, or None if the text was not annotated.

    >>> evidence_of("[[2, 5]]", "a good film", [(0, 1), (2, 6), (7, 11)])
    ((1, 2),)
    """
    if is_unannotated(cell):
        return None
    bounds = np.reshape(offsets, (-1, 2))
    annotators = cell if isinstance(cell, Annotators) else [cell]
    try:
        masks = [
            _touched_tokens(_parse_spans(each, text, bounds), text, bounds) for each in annotators
        ]
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise _rationale_error(cell) from error
    return spans_of(2 * np.sum(masks, 0) >= len(annotators))


def _rationale_error(cell: Any) -> Malformed:
    return Malformed(
        f"the rationale {excerpt(as_text(cell).strip())} is not a list of character spans, such as "
        "[[0, 4], [10, 18]], nor a 0 or 1 for each word, nor words from the text. "
        "Correct it, or give `rationale_column='none'`."
    )


def _touched_tokens(
    spans: Sequence[Span], text: str, tokens: Int[np.ndarray, "tokens 2"]
) -> Bool[np.ndarray, " tokens"]:
    in_span = np.zeros(len(text) + 1, int)
    for start, end in spans:
        if not 0 <= start <= end <= len(text):
            raise Malformed(
                f"the span from character {start} to {end} runs backwards, or outside the text's "
                f"{len(text):,} characters."
            )
        in_span[start + 1 : end + 1] = 1
    return np.diff(in_span.cumsum()[tokens]).ravel() > 0


def _parse_spans(cell: Any, text: str, tokens: Int[np.ndarray, "tokens 2"]) -> list[Span]:
    """Returns a cell's character spans, which it may give as ranges, quotations or indices."""
    if isinstance(cell, str):
        if _RANGES.fullmatch(cell) and cell.strip() not in text:
            return [(int(a), int(b)) for a, b in re.findall(r"(\d+)\s*[-:]\s*(\d+)", cell)]
        if cell.strip() != "[]" and (found := _find_quote(cell, text)):
            return [found]
        try:
            cell = parse_cell(cell)
        except Malformed:
            raise _rationale_error(cell) from None
    items: list[Any] = [cell] if isinstance(cell, Mapping | str) else list(cell)
    if items and all(isinstance(item, str) for item in items):
        if missing := [item for item in items if not _find_quote(item, text)]:
            raise _rationale_error(missing[0])
        return [place for item in items if (place := _find_quote(item, text))]
    if items and all(isinstance(item, int | float) for item in items):
        places = list(map(_as_integer, items))
        if len(places) == 2 and places[1] > places[0] + 1:
            return [(places[0], places[1])]
        if len(set(places)) < len(places):
            raise _rationale_error(cell)
        # The cell lists every character of the rationale.
        return [(place, place + 1) for place in places]
    return [_locate_span(item, text, tokens) for item in items]


def _locate_span(span: Any, text: str, tokens: Int[np.ndarray, "tokens 2"]) -> Span:
    """Returns a span's characters in the text, checked against any words that it quotes."""
    quote = None
    if isinstance(span, Mapping):
        [keys, *_] = [keys for keys in _BOUNDS if keys[0] in span]
        quote, span = span.get("text"), [span[key] for key in keys]
    elif len(span) != 2 and not (len(span) == 3 and isinstance(span[2], str)):
        raise ValueError(span)
    given = _as_integer(span[0]), _as_integer(span[1])
    variants = list(_span_variants(given, text))
    if not (isinstance(quote, str) and quote.strip()):
        whole = (each for each in variants if each[0] in tokens[:, 0] and each[1] in tokens[:, 1])
        return next(whole, given)
    quotes = {"".join(each.split()) for each in (quote, quote.replace("\\n", "\n"))}
    for start, end in variants:
        if "".join(text[start:end].split()) in quotes:
            return start, min(end, len(text))
    if text.count(quote) == 1:
        return text.index(quote), text.index(quote) + len(quote)
    raise Malformed(
        f"the span from character {given[0]} to {given[1]} quotes {excerpt(quote)}, but the text "
        f"has {excerpt(text[slice(*given)])} there. Was the text changed after it was marked?"
    )


def _span_variants(span: Span, text: str) -> Iterator[Span]:
    """Yields the span as Python counts characters, and then as a browser does.

    A browser counts in UTF-16, where an emoji is two characters, and may drop a carriage return.
    """
    yield span
    if not text.isascii() or "\r" in text:
        for dropped in ("", "\r"):
            sizes = (0 if sign == dropped else 1 + (sign > "\uffff") for sign in text)
            starts = np.fromiter(itertools.accumulate(sizes, initial=0), int)
            start, end = starts.searchsorted(span).tolist()
            yield start, end


def _find_quote(quote: str, text: str) -> Span | None:
    """Finds a quotation in the text, preferring whole words and then the same case."""
    pattern = r"\s+".join(map(re.escape, quote.strip().strip('"\u201c\u201d').split() or [quote]))
    for each, flags in itertools.product((rf"(?<!\w){pattern}(?!\w)", pattern), (0, re.I)):
        if found := re.search(each, text, flags):
            return found.span()
    return None


def _as_integer(number: Any) -> int:
    if isinstance(number, bool) or number != int(number):
        raise ValueError(number)
    return int(number)


def read_example(row: Row, texts: Sequence[str], places: Mapping[str, int]) -> Example:
    """Returns a row's example, with the gold rationale if the row has one."""
    cell = row.cell(places["rationale"]) if "rationale" in places and len(texts) == 1 else None
    mask, text = None if cell is None else parse_mask(cell), texts[0]
    if mask in ([False], [True], [False, True]) and len(mask) != len(text.split()):
        mask = mask if isinstance(text, Tokenized) else None  # The cell lists character indices.
    if mask and not isinstance(text, Tokenized):
        text = Tokenized(text.split())
    limit = MAX_WORDS if len(texts) == 1 else MAX_WORDS_A_SIDE
    sides = [example_of(side, limit + 1) for side in (text, *texts[1:])]
    if any(len(side.offsets) > limit for side in sides):
        raise Malformed(f"the text is over the limit of {limit:,} words. Shorten it.")
    if len(sides) == 2:
        return from_pair(sides[0], sides[1])
    if not isinstance(text, Tokenized) or is_unannotated(cell) or as_text(cell) == "[]":
        return sides[0]._replace(evidence=evidence_of(cell, text, sides[0].offsets))
    if not mask:  # Spans could count characters or tokens.
        raise Malformed("the text is a list of tokens, so the rationale must be a 0 or 1 for each.")
    return sides[0]._replace(evidence=_evidence_from_mask(mask, text.given))
