"""Texts with their tokens and labels."""

import functools
import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool

T = TypeVar("T")
Span = tuple[int, int]  # [start, end)

SPLITS = ("train", "dev", "test")


class Example(NamedTuple):
    """`offsets` place each token in `text`. `evidence` is the gold spans, counted in tokens."""

    text: str
    offsets: tuple[Span, ...]
    label: int = 0
    evidence: tuple[Span, ...] | None = None
    name: str = ""  # What a file of predictions calls it.

    @property
    def tokens(self) -> list[str]:
        return [sys.intern(self.text[start:end]) for start, end in self.offsets]

    @property
    def rationale(self) -> tuple[bool, ...] | None:
        """Whether each token is gold."""
        if self.evidence is None:
            return None
        return tuple(mask_of(self.evidence, len(self.offsets)).tolist())


class Corpus(NamedTuple):
    """`notes` are what a reader of the results must know about the data."""

    labels: tuple[str, ...]
    splits: dict[str, list[Example]]
    notes: tuple[str, ...] = ()

    def named(self) -> "Corpus":
        """Each example without a name gets its place as one."""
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
        return digest.hexdigest()[:16]


def fixed_sample(items: Sequence[T], limit: int | None) -> list[T]:
    """At most `limit` items, in order. Not the first ones: files are often sorted by label."""
    # RandomState's stream, unlike Generator's, is the same in every NumPy release.
    chosen = np.random.RandomState(0).permutation(len(items))[:limit]
    return [items[index] for index in sorted(chosen)]


def from_tokens(tokens: Iterable[str], label: int) -> Example:
    """An example whose text is its tokens, with a space between each two."""
    tokens = list(tokens)
    offsets, start = [], 0
    for token in tokens:
        offsets.append(_span(start, start + len(token)))
        start += len(token) + 1
    return Example(" ".join(tokens), tuple(offsets), label)


def from_sentences(sentences: Sequence[Sequence[str]], label: int) -> Example:
    """An example whose text has one sentence a line."""
    example = from_tokens((token for sentence in sentences for token in sentence), label)
    return example._replace(text="\n".join(" ".join(tokens) for tokens in sentences if tokens))


def mask_of(spans: Iterable[Span], length: int) -> Bool[np.ndarray, " units"]:
    mask = np.zeros(length, bool)
    for start, end in spans:
        mask[start:end] = True
    return mask


def spans_of(mask: Sequence[bool] | Bool[np.ndarray, " units"]) -> tuple[Span, ...]:
    """The unbroken runs of a mask.

    >>> spans_of([True, True, False, True])
    ((0, 2), (3, 4))
    """
    edges = np.flatnonzero(np.diff(np.asarray(mask, bool), prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))


@functools.cache
def _span(start: int, end: int) -> Span:
    """Millions of tokens share a few thousand places, and a tuple each would fill the memory."""
    return start, end
