"""A vocabulary that can look a word up, but does not list its words."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrat.data.text.vocabulary import UNKNOWN, spellings, unknown_row

# One unknown word in so many at most passes for a known one. Longer digests would let a search
# through all strings find the words.
_MISTAKEN_ONCE_IN = 2**16


class DigestVocabulary:
    """The rows of a `WordVocabulary`, by each word's digest. A withheld word's is None."""

    by_piece = False
    image: tuple[int, int, int] | None = None

    def __init__(self, digests: Sequence[str | None], size: int, buckets: int) -> None:
        self._saved = {"digests": list(digests), "size": size, "buckets": buckets}
        self._size, self._buckets = size, buckets
        self._index = {digest: row for row, digest in enumerate(digests, UNKNOWN + buckets)}
        self.rows = len(digests) + UNKNOWN + buckets

    @classmethod
    def of(cls, words: Sequence[str | None], buckets: int) -> "DigestVocabulary":
        known = set(words) - {None}
        size = (len(known) * _MISTAKEN_ONCE_IN).bit_length() // 8 + 1
        while len({_digest(word, size) for word in known}) < len(known):
            size += 1
        return cls([_digest(word, size) for word in words], size, buckets)

    def encode(self, words: Sequence[str]) -> np.ndarray:
        rows = {word: self._row(word) for word in set(words)}
        return np.array([rows[word] for word in words], np.int32).reshape(-1, 1)

    def _row(self, word: str) -> int:
        rows = (self._index.get(_digest(spelling, self._size)) for spelling in spellings(word))
        return next(filter(None, rows), None) or unknown_row(word, self._buckets)

    def whole_words(self) -> dict[str, int]:
        return {}

    def to_json(self) -> dict[str, Any]:
        return self._saved


def _digest(word: str | None, size: int) -> str | None:
    if word is None:
        return None
    return hashlib.shake_128(word.encode(errors="surrogatepass")).hexdigest(size)
