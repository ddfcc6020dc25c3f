"""Texts with their tokens and labels."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SPLITS = ("train", "dev", "test")


class Example(NamedTuple):
    """`offsets` are each token's [start, end) in `text`; `rationale` marks the gold tokens."""

    text: str
    offsets: tuple[tuple[int, int], ...]
    label: int = 0
    rationale: tuple[bool, ...] | None = None

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets]


class Corpus(NamedTuple):
    labels: tuple[str, ...]
    splits: dict[str, list[Example]]

    def capped(self, limit: int | None) -> "Corpus":
        """At most `limit` examples a split: a fixed sample, as files are often sorted by label."""

        def sample(examples: list[Example]) -> list[Example]:
            # RandomState's stream, unlike Generator's, is the same in every NumPy release.
            chosen = np.random.RandomState(0).permutation(len(examples))[:limit]
            return [examples[index] for index in sorted(chosen)]

        return Corpus(self.labels, {name: sample(split) for name, split in self.splits.items()})

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in SPLITS:
            rows = [(example.text, example.label) for example in self.splits[name]]
            digest.update(json.dumps(rows).encode())
        return digest.hexdigest()[:16]


def from_tokens(tokens: Iterable[str], label: int) -> Example:
    """An example whose text is its tokens, with a space between each two."""
    tokens = list(tokens)
    offsets, start = [], 0
    for token in tokens:
        offsets.append((start, start + len(token)))
        start += len(token) + 1
    return Example(" ".join(tokens), tuple(offsets), label)
