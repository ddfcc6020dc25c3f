"""Texts with their tokens, or images, and their labels."""

import functools
import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, UInt8

T = TypeVar("T")
Span = tuple[int, int]  # [start, end)
Label = int | tuple[float, ...]  # A class, ratings from 0 to 1, or an int 0 or 1 for each label.

SPLITS = ("train", "dev", "test")


class Example(NamedTuple):
    """A text or an image. `offsets` place each token, and `evidence` has gold spans of tokens."""

    text: str
    offsets: tuple[Span, ...]
    label: Label = 0
    evidence: tuple[Span, ...] | None = None
    name: str = ""  # The example's id in a file of predictions.
    boundary: int | None = None  # The index of the hypothesis's first token, in a pair.
    pixels: UInt8[np.ndarray, "height width channels"] | None = None  # An image has no text.

    @property
    def size(self) -> int:
        """The number of its units, which are tokens or pixels."""
        return len(self.offsets) if self.pixels is None else self.pixels[..., 0].size

    @property
    def tokens(self) -> list[str]:
        return [sys.intern(self.text[start:end]) for start, end in self.offsets]

    @property
    def sides(self) -> tuple[str, ...]:
        """The text, or the two texts of a pair."""
        if self.boundary is None:
            return (self.text,)
        second = self.offsets[self.boundary][0]
        return self.text[: second - 1], self.text[second:]

    @property
    def rationale(self) -> tuple[bool, ...] | None:
        """Whether each token is in the gold rationale."""
        if self.evidence is None:
            return None
        return tuple(mask_of(self.evidence, len(self.offsets)).tolist())

    def first(self, words: int) -> "Example":
        """Returns the example, cut after that many words."""
        if len(self.offsets) <= words:
            return self
        text = self.text[: self.offsets[words - 1][1]]
        evidence = self.evidence and spans_of(mask_of(self.evidence, words))
        return self._replace(text=text, offsets=self.offsets[:words], evidence=evidence)


class Scale(NamedTuple):
    """The values in a user's units that ratings of 0 and 1 stand for."""

    low: float
    high: float

    @property
    def spread(self) -> float:
        return self.high - self.low


def spread_of(scale: Scale | None) -> float:
    """Returns the range of a rating. The built-in tasks' ratings run from 0 to 1."""
    return scale.spread if scale else 1.0


class Corpus(NamedTuple):
    """A task's examples. `labels` name the classes or ratings, and `notes` go with the results."""

    labels: tuple[str, ...]
    splits: dict[str, list[Example]]
    notes: tuple[str, ...] = ()
    scale: Scale | None = None

    def named(self) -> "Corpus":
        """Returns the corpus, with each unnamed example named after its split and its place."""
        splits = {
            name: [e if e.name else e._replace(name=f"{name}-{i}") for i, e in enumerate(split)]
            for name, split in self.splits.items()
        }
        return self._replace(splits=splits)

    def capped(self, limit: int | None) -> "Corpus":
        splits = {name: fixed_sample(split, limit) for name, split in self.splits.items()}
        return self._replace(splits=splits)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in SPLITS:
            rows = [(example.text, example.label) for example in self.splits[name]]
            digest.update(json.dumps(rows).encode())
            for example in self.splits[name]:
                digest.update(b"" if example.pixels is None else example.pixels.tobytes())
        return digest.hexdigest()[:16]

    def gold_fingerprint(self) -> str:
        """Returns a digest of the gold rationales that a selector can learn from."""
        gold = [example.evidence for name in SPLITS[:2] for example in self.splits[name]]
        return hashlib.sha256(json.dumps(gold).encode()).hexdigest()[:16]


def labels_of(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.label for example in examples])


def fixed_sample(items: Sequence[T], limit: int | None) -> list[T]:
    """Samples at most `limit` items, in order. The first ones may all have the same label."""
    # RandomState's stream, unlike Generator's, is the same in every NumPy release.
    chosen = np.random.RandomState(0).permutation(len(items))[:limit]
    return [items[index] for index in sorted(chosen)]


def within_words(examples: Sequence[Example], words: int) -> list[Example]:
    """Returns a fixed sample of the examples that has about that many words at most."""
    total = max(sum(example.size for example in examples), 1)
    return fixed_sample(examples, max(words * len(examples) // total, 1))


def from_tokens(tokens: Iterable[str], label: Label) -> Example:
    """Returns an example whose text is its tokens, joined by spaces."""
    tokens = list(tokens)
    offsets, start = [], 0
    for token in tokens:
        offsets.append(_span(start, start + len(token)))
        start += len(token) + 1
    return Example(" ".join(tokens), tuple(offsets), label)


def from_pixels(pixels: UInt8[np.ndarray, "height width channels"], label: Label = 0) -> Example:
    return Example("", (), label, pixels=pixels)


def from_sentences(sentences: Sequence[Sequence[str]], label: Label) -> Example:
    """Returns an example whose text has one sentence a line."""
    example = from_tokens((token for sentence in sentences for token in sentence), label)
    return example._replace(text="\n".join(" ".join(tokens) for tokens in sentences if tokens))


def from_pair(premise: Example, hypothesis: Example, label: Label = 0) -> Example:
    """Joins two sides with a tab. Each starts with an empty token, to which words may align.

    >>> from_pair(from_tokens(["A", "dog"], 0), from_tokens(["Fur"], 0)).tokens
    ['', 'A', 'dog', '', 'Fur']
    """
    shift = len(premise.text) + 1
    second = [(start + shift, end + shift) for start, end in ((0, 0), *hypothesis.offsets)]
    offsets = tuple(_span(*span) for span in ((0, 0), *premise.offsets, *second))
    text = f"{premise.text}\t{hypothesis.text}"
    return Example(text, offsets, label, boundary=len(premise.offsets) + 1)


def mask_of(spans: Iterable[Span], length: int) -> Bool[np.ndarray, " units"]:
    mask = np.zeros(length, bool)
    for start, end in spans:
        mask[start:end] = True
    return mask


def spans_of(mask: Sequence[bool] | Bool[np.ndarray, " units"]) -> tuple[Span, ...]:
    """Returns the unbroken runs of a mask.

    >>> spans_of([True, True, False, True])
    ((0, 2), (3, 4))
    """
    edges = np.flatnonzero(np.diff(np.asarray(mask, bool), prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))


@functools.cache
def _span(start: int, end: int) -> Span:
    """Interns a span. Millions of tokens share a few thousand, and copies would fill the memory."""
    return start, end
