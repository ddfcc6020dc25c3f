"""A text or a pair as the words that get scores, and its copies with some of them cut out."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.core.examples import Span
from jaxrat.data.new_texts import example_of, in_words
from jaxrat.data.text.cutting import cut
from jaxrat.errors import JaxratError

MOST_WORDS = 2048  # Of a side. Copies of a text, one for each word, grow with its square.
_MOST_TOKENS = 8 * MOST_WORDS  # A Chinese or Thai word has several.

Sides = tuple[str, ...]  # A text, or a pair's two.
Kept = Bool[np.ndarray, " words"]
Scores = Float[np.ndarray, " words"]


class Words(NamedTuple):
    """`spans` place each side's words in it. `ends` are where the model stops reading each side.

    If it is `truncated`, the text has more words than these. `skipped` is what precedes each side
    and is not read.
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
    def offsets(self) -> Int[np.ndarray, "words 2"]:
        """In `text`."""
        each = zip(self.spans, self.starts, strict=True)
        return np.vstack([np.array(spans, int).reshape(-1, 2) + start for spans, start in each])

    @property
    def read(self) -> Sides:
        return tuple(side[:end] for side, end in zip(self.sides, self.ends, strict=True))

    def keeping(self, kept: Kept) -> Sides:
        each = np.split(kept, [len(self.spans[0])])
        return tuple(map(cut, self.read, self.spans, (own.tolist() for own in each)))

    def before(self, limits: Sequence[int]) -> "Words":
        """With only the words that start before each side's limit. The rest is not read at all."""
        each = zip(self.spans, limits, strict=False)
        spans = tuple([span for span in own if span[0] < limit] for own, limit in each)
        return Words(self.sides, spans, tuple(own[-1][1] if own else 0 for own in spans), True)

    def after(self, starts: Sequence[int]) -> "Words":
        """With only what follows each side's start."""
        each = list(zip(self.sides, starts, strict=False))
        rest = _of_sides(tuple(side[start:] for side, start in each))
        return rest._replace(truncated=True, skipped=tuple(side[:start] for side, start in each))


class Question(NamedTuple):
    """Which words speak for the `target` label? If some are `kept`, the others are gone already."""

    words: Words
    target: int
    kept: Kept | None = None


def words_of(inputs: Any) -> Iterable[Words]:
    """Of a user's texts or pairs."""
    framed = hasattr(inputs, "columns") or hasattr(inputs, "column_names")
    if framed or isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise JaxratError(
            "explain takes a list of texts, or of pairs of texts. For one text, pass [text], and "
            "for a data frame, pass one of its columns."
        )
    return map(_words, inputs, itertools.count(1))


def _words(given: Any, number: int) -> Words:
    paired = isinstance(given, tuple | list | np.ndarray) and len(given) == 2
    sides = tuple(given) if paired else (given,)
    if wrong := [type(side).__name__ for side in sides if not isinstance(side, str)]:
        raise JaxratError(
            f"Text {number} is a {wrong[0]}, not a string or two. For a missing one, pass ''."
        )
    return _of_sides(tuple(map(str, sides)))


def _of_sides(sides: Sides) -> Words:
    found = [in_words(example_of(side, _MOST_TOKENS)).offsets for side in sides]
    truncated = any(len(spans) > MOST_WORDS for spans in found)
    spans = tuple(spans[:MOST_WORDS] for spans in found)
    return Words(sides, spans, tuple(map(len, sides)), truncated)
