"""Splits a text or a pair into the units that get scores, and cuts units out of it."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.core.examples import Span
from jaxrat.data.new_inputs import MAX_WORDS, example_of, join_into_words
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.tokenizer import cut
from jaxrat.errors import JaxratError

MOST_UNITS = 2048  # This limits each side, since the cost of the copies is quadratic in it.
_EMPTY_LINE = re.compile(r"\n\s*\n|\u2029")

Sides = tuple[str, ...]  # A text, or the two sides of a pair.
Kept = Bool[np.ndarray, " units"]
Scores = Float[np.ndarray, " units"]


def _passage_numbers(text: str, words: Sequence[Span]) -> Iterable[int]:
    breaks = [each.start() for each in _EMPTY_LINE.finditer(text)]
    return np.searchsorted(breaks, [start for start, _ in words]).tolist()


# For each kind of unit, a function gives the number of the unit that each word belongs to.
UNITS: dict[str, Callable[[str, Sequence[Span]], Iterable[int]]] = {
    "word": lambda _, words: range(len(words)),
    "sentence": sentence_numbers,
    "passage": _passage_numbers,
}


class SplitText(NamedTuple):
    """A text or a pair, split into units.

    `spans` has the offsets of each side's units, and `ends` has where the model stops reading each
    side. If it is `truncated`, the text has more units than these. `skipped` is the unread text
    before each side.
    """

    sides: Sides
    spans: tuple[Sequence[Span], ...]
    ends: tuple[int, ...]
    truncated: bool = False
    skipped: Sides = ("", "")

    @property
    def text(self) -> str:
        return "\n".join(map(str.__add__, self.skipped, self.sides))

    @property
    def size(self) -> int:
        return sum(map(len, self.spans))

    @property
    def starts(self) -> Int[np.ndarray, " sides"]:
        """Where each side starts in `text`."""
        second = [len(self.sides[0]) + 1 + len(each) for each in self.skipped[1 : len(self.sides)]]
        return np.cumsum([len(self.skipped[0]), *second])

    @property
    def offsets(self) -> Int[np.ndarray, "units 2"]:
        """Where each unit starts and ends in `text`."""
        each = zip(self.spans, self.starts, strict=True)
        return np.vstack([np.array(spans, int).reshape(-1, 2) + start for spans, start in each])

    @property
    def read(self) -> Sides:
        """The part of each side that the model reads."""
        return tuple(side[:end] for side, end in zip(self.sides, self.ends, strict=True))

    def copy_with(self, kept: Kept) -> Sides:
        """Returns the copy of the text in which only the `kept` units remain."""
        masks = np.split(kept, [len(self.spans[0])])
        return tuple(map(cut, self.read, self.spans, (mask.tolist() for mask in masks)))

    def cut_after(self, limits: Sequence[int]) -> "SplitText":
        """Keeps the words that start before each side's limit. The rest is not read at all."""
        each = zip(self.spans, limits, strict=False)
        spans = tuple([span for span in side if span[0] < limit] for side, limit in each)
        return SplitText(
            self.sides, spans, tuple(side[-1][1] if side else 0 for side in spans), True
        )

    def cut_before(self, starts: Sequence[int]) -> "SplitText":
        """Keeps the words that follow each side's start."""
        each = list(zip(self.sides, starts, strict=False))
        rest = split_words(tuple(side[start:] for side, start in each))
        return rest._replace(truncated=True, skipped=tuple(side[:start] for side, start in each))

    def group_words(self, unit: str) -> "SplitText":
        """Groups words into units of the kind `unit`. Each side is cut after `MOST_UNITS` units."""
        spans = list(map(merge_spans, self.spans, map(UNITS[unit], self.sides, self.spans)))
        truncated = self.truncated or max(map(len, spans)) > MOST_UNITS
        return self._replace(spans=tuple(side[:MOST_UNITS] for side in spans), truncated=truncated)

    def join_units(self, count: int) -> "SplitText":
        """Joins neighbours into `count` units of nearly equal size. No unit spans two sides."""
        runs = count - sum(map(bool, self.spans[1:]))  # One run may be split between the sides.
        numbers = np.split(np.arange(self.size) * runs // self.size, [len(self.spans[0])])
        return self._replace(spans=tuple(map(merge_spans, self.spans, numbers)))


def words_of(inputs: Any) -> Iterator[SplitText]:
    """Checks a user's texts or pairs, and splits each into words."""
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise JaxratError(
            "explain takes a list of texts or of pairs, or a data frame. For one text, pass [text]."
        )
    return map(_check_and_split, inputs, itertools.count(1))


def _check_and_split(given: Any, number: int) -> SplitText:
    paired = isinstance(given, tuple | list | np.ndarray) and len(given) == 2
    sides = tuple(given) if paired else (given,)
    if wrong := [type(side).__name__ for side in sides if not isinstance(side, str)]:
        raise JaxratError(
            f"Text {number} is a {wrong[0]}, not a string or two. For a missing one, pass ''."
        )
    return split_words(tuple(map(str, sides)))


def split_words(sides: Sides) -> SplitText:
    examples = [example_of(side, MAX_WORDS + 1) for side in sides]
    truncated = any(example.size > MAX_WORDS for example in examples)
    spans = tuple(join_into_words(example).offsets[:MAX_WORDS] for example in examples)
    return SplitText(sides, spans, tuple(map(len, sides)), truncated)


def merge_spans(spans: Sequence[Span], numbers: Iterable[int]) -> list[Span]:
    """Returns one span for each run of spans that share a number."""
    runs = itertools.groupby(zip(numbers, spans, strict=True), key=lambda each: each[0])
    members = ([span for _, span in run] for _, run in runs)
    return [(run[0][0], run[-1][1]) for run in members]
