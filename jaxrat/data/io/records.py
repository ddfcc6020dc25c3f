"""Reads JSON Lines, and says which line and field is not what it should be."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from jaxrat.core.examples import Span
from jaxrat.errors import JaxratError

T = TypeVar("T")

_KINDS = {str: "a string", list: "a list", dict: "an object", int: "a whole number"}


class Malformed(Exception):
    """Says what is wrong with one record. The reader that catches it adds the file and the line."""


def read_records(
    source: object, lines: Iterable[tuple[int, str]], parse: Callable[[Any], T]
) -> Iterator[tuple[int, T]]:
    """Yields the number and the parsed record of each line that is not blank."""
    for number, line in lines:
        if line.strip():
            try:
                record = parse(_decode_line(line))
            except Malformed as error:
                raise JaxratError(f"{source}, line {number}: {error}") from error
            yield number, record


def field(record: Any, name: str, kind: type[T]) -> T:
    if not isinstance(record, dict):
        raise Malformed(f'expected an object with "{name}", but found {shown(record)}.')
    if name not in record:
        raise Malformed(f'"{name}" is missing.')
    if type(record[name]) is not kind:
        raise Malformed(f'"{name}" is {shown(record[name])}, but must be {_KINDS[kind]}.')
    value: T = record[name]
    return value


def numbers(values: Iterable[Any], name: str) -> list[float]:
    for value in (values := list(values)):
        if type(value) not in (int, float) or not abs(value) < 1e308:
            raise Malformed(f'"{name}" holds {shown(value)}, but must hold finite numbers.')
    return [float(value) for value in values]


def checked_span(start: Any, end: Any, length: int) -> Span:
    """Returns the span, if it lies within the text. It may be empty, as some of ERASER's are."""
    if not (type(start) is type(end) is int and 0 <= start <= end <= length):
        raise Malformed(
            f"the span from token {shown(start)} to {shown(end)} runs backwards, or outside the "
            f"text's {length} tokens."
        )
    return start, end


def token_span(record: Any, length: int) -> Span:
    """Reads a span of tokens in ERASER's format."""
    return checked_span(field(record, "start_token", int), field(record, "end_token", int), length)


def shown(value: Any) -> str:
    """Returns a value as JSON, shortened for an error message."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def _decode_line(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too large")
        raise Malformed(f"this is not one whole JSON object ({reason}).") from error
