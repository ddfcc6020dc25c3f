"""A vocabulary that can look a word up, but does not list its words."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jaxrat.data.text.vocabulary import WordVocabulary

# At most one unknown word in this many passes for a known one. Longer digests would let a search
# through all strings recover the words.
_MISTAKEN_ONCE_IN = 2**16


class DigestVocabulary(WordVocabulary):
    """A `WordVocabulary` that holds each word's digest. In older exports, some digests are None."""

    def __init__(self, digests: Sequence[Any], size: int, buckets: int) -> None:
        super().__init__(digests, buckets)
        self._size = size

    @classmethod
    def of(cls, words: Sequence[str], buckets: int) -> "DigestVocabulary":
        known = set(words)
        size = (len(known) * _MISTAKEN_ONCE_IN).bit_length() // 8 + 1
        while len({_digest(word, size) for word in known}) < len(known):
            size += 1
        return cls([_digest(word, size) for word in words], size, buckets)

    def _find(self, spelling: str) -> int | None:
        return self._index.get(_digest(spelling, self._size))

    def whole_words(self) -> dict[str, int]:
        return {}

    def to_json(self) -> dict[str, Any]:
        return {"digests": self._words, "size": self._size, "buckets": self._buckets}


def _digest(word: str, size: int) -> str:
    return hashlib.shake_128(word.encode(errors="surrogatepass")).hexdigest(size)
