"""Lays out an answer and its context, with the sources numbered like footnotes."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple


class ContextPart(NamedTuple):
    """A source, or the text between two. The first of several neighbouring words has a number."""

    text: str
    unit: int | None = None
    number: int | None = None


def footnotes(explanation: Any) -> dict[int, int]:
    """Numbers the sources from 1, in the context's order. Neighbouring words share a number."""
    numbers: dict[int, int] = {}
    for unit in sorted({unit for each in explanation.citations for unit in each.sources}):
        words = (explanation.spans[each].text for each in (unit - 1, unit))
        joins = unit - 1 in numbers and not any(" " in word or len(word) > 20 for word in words)
        numbers[unit] = numbers[unit - 1] if joins else len(set(numbers.values())) + 1
    return numbers


def sentences(explanation: Any) -> Iterator[tuple[str, Any, list[int]]]:
    """Yields the white space before each sentence, its citation, and its sources' numbers."""
    numbers, end = footnotes(explanation), None
    for citation in explanation.citations:
        gap = "" if end is None else explanation.answer[end : citation.start]
        yield gap, citation, sorted({numbers[unit] for unit in citation.sources})
        end = citation.end


def context_parts(explanation: Any) -> Iterator[ContextPart]:
    numbers, end = footnotes(explanation), 0
    for unit, number in numbers.items():
        span = explanation.spans[unit]
        yield ContextPart(explanation.context[end : span.start])
        yield ContextPart(span.text, unit, None if numbers.get(unit - 1) == number else number)
        end = span.end
    yield ContextPart(explanation.context[end:])


def quotations(explanation: Any) -> dict[int, str]:
    """Returns the text of each numbered source."""
    runs = itertools.groupby(footnotes(explanation).items(), lambda each: each[1])
    spans = {number: [explanation.spans[unit] for unit, _ in run] for number, run in runs}
    return {n: explanation.context[each[0].start : each[-1].end] for n, each in spans.items()}


def cited_answer(explanation: Any) -> str:
    """Returns the answer with the numbers of its sources in brackets after each sentence."""
    return "".join(
        f"{gap}{citation.text} [{', '.join(map(str, numbers)) or 'no source'}]"
        for gap, citation, numbers in sentences(explanation)
    )
