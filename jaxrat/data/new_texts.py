"""Turns what a user asks to have explained into examples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxrat.core.examples import Example, from_pair, from_tokens, mask_of, spans_of
from jaxrat.data.text.ignoring import without
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text.unspaced import joined
from jaxrat.errors import JaxratError, warn

MAX_WORDS = 65_536
MAX_WORDS_A_SIDE = 500  # A pair's alignment grows with the square of its length.
_CHARACTERS_AT_ONCE = 1_000_000

T = TypeVar("T")


class Tokenized(str):
    """A text that was given as tokens. `given` keeps them all, and the text omits blank ones."""

    given: Sequence[str]

    def __new__(cls, tokens: Sequence[str]) -> "Tokenized":
        text = super().__new__(cls, " ".join(filter(str.strip, tokens)))
        text.given = tokens
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenized, (self.given,)


def example_of(text: str, limit: int) -> Example:
    """Tokenizes the text, up to `limit` tokens. A `Tokenized` text keeps its given tokens."""
    if not isinstance(text, Tokenized):
        return Example(text, tokenize(text, limit))
    whole = from_tokens(filter(str.strip, text.given), 0)
    return whole._replace(offsets=whole.offsets[:limit])


def in_words(example: Example) -> Example:
    """Joins the letters of Chinese, Japanese or Thai into words. A pair is left unchanged."""
    if example.boundary is not None or example.text.isascii():
        return example
    offsets, evidence = tuple(joined(example.text, example.offsets)), example.evidence
    if evidence:
        starts = np.reshape(example.offsets, (-1, 2))[:, 0]
        firsts = starts.searchsorted([start for start, _ in offsets])
        evidence = spans_of(np.logical_or.reduceat(mask_of(evidence, example.size), firsts))
    return example._replace(offsets=offsets, evidence=evidence)


def ignoring(digests: Mapping[str, int], example: Example) -> Example:
    """Returns a single text's example without the phrases that have these digests."""
    text, offsets, kept = without(digests, example.text, example.offsets)
    evidence = example.evidence and spans_of(mask_of(example.evidence, example.size)[kept])
    return example._replace(text=text, offsets=offsets, evidence=evidence)


def size_of(item: Any) -> int:
    """Returns the number of characters in a text or a pair, or of rows in an image."""
    return sum(map(len, item)) if isinstance(item, tuple) else len(item)


def chunks(
    inputs: Iterable[T], most: int = 1024, size: Callable[[T], int] = size_of
) -> Iterator[list[T]]:
    """Groups inputs into lists of up to `most` items, or of about a million characters."""
    chunk, total = list[T](), 0
    for item in inputs:
        chunk.append(item)
        total += size(item)
        if len(chunk) == most or total > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def text_examples(texts: object) -> list[Example]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise JaxratError("A model takes a list of texts. For one text, pass [text].")
    return [_check_text(text, f"Text {number}", MAX_WORDS) for number, text in enumerate(texts, 1)]


def pair_examples(pairs: object) -> list[Example]:
    hint = "For one pair, pass [(premise, hypothesis)]."
    if isinstance(pairs, str | bytes) or not isinstance(pairs, Iterable):
        raise JaxratError(f"This model explains a list of pairs. {hint}")
    examples = []
    for number, pair in enumerate(pairs, 1):
        listed = isinstance(pair, tuple | list | np.ndarray)
        if not listed or np.array(pair, object).shape != (2,):
            raise JaxratError(f"This model explains pairs, but item {number} is not one. {hint}")
        sides = []
        for side, text in zip(("premise", "hypothesis"), pair, strict=True):
            name = f"The {side} of pair {number}"
            sides.append(_check_text(text, name, MAX_WORDS_A_SIDE))
            if not sides[-1].offsets:
                raise JaxratError(f"{name} is empty, but a pair needs both its sides.")
        examples.append(from_pair(sides[0], sides[1]))
    return examples


def _check_text(text: object, name: str, limit: int) -> Example:
    if isinstance(text, list) and all(isinstance(t, str) and " " not in t for t in text):
        text = Tokenized(text)
    if not isinstance(text, str):
        raise JaxratError(
            f"{name} is a {type(text).__name__}, not a string. For a missing one, pass ''."
        )
    example = example_of(text, limit + 1)
    if example.size > limit:
        warn(f"The text that begins {text[:30]!r} is too long. It was cut after {limit:,} words.")
    return example._replace(offsets=example.offsets[:limit])
