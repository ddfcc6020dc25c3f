"""Maps words to rows of an embedding table. Row 0 is zeros, and stands for nothing."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jaxrat.data.text.ngrams import NGRAMS_PER_WORD
from jaxrat.data.text.token_pattern import UNSPACED

if TYPE_CHECKING:  # An export copies this file, and may lack jaxtyping.
    from jaxtyping import Int

UNKNOWN = 1
_MOST_PIECES = 64
_JOINED = re.compile(rf"\W|{UNSPACED}")
_SYLLABLES = re.compile("[\u2e80-\ud7a3\U00020000-\U000323af]")
_PLAIN_SIGNS = str.maketrans(
    {"\u2018": "`", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "--", "\u2014": "--"}
)


class Vocabulary(Protocol):
    by_piece: bool  # Whether each piece of a word is a step of the encoder.
    window: int  # How many steps that encoder reads at once, or 0.
    image: tuple[int, int, int] | None  # The height, width and channels, if the units are pixels.
    passage: str | None  # What a linear predictor reads at a time: "phrase", "sentence" or "text".

    @property
    def rows(self) -> int:
        """The number of rows in the embedding table."""

    def encode(self, words: Sequence[Any]) -> Int[np.ndarray, "words pieces"]: ...

    def whole_words(self) -> dict[str, int]:
        """Returns the row of each word that has a row to itself."""

    def to_json(self) -> dict[str, Any]: ...


def spellings(word: str) -> tuple[str, ...]:
    """Returns the spellings under which to look a word up, the closest first."""
    plain = unicodedata.normalize("NFKC", word).translate(_PLAIN_SIGNS)
    return word, plain, plain.lower(), "''" if plain == '"' else plain


class WordVocabulary:
    """Gives each word one row. Unknown words share `buckets` rows from 1 on, by their MD5 hash."""

    by_piece, window = False, 0
    passage: str | None = None
    image: tuple[int, int, int] | None = None

    def __init__(self, words: Sequence[str], buckets: int = 1) -> None:
        self._words, self._buckets = list(words), buckets
        self._index = {word: row for row, word in enumerate(words, UNKNOWN + buckets)}
        self.rows = len(words) + UNKNOWN + buckets

    def encode(self, words: Sequence[str]) -> Int[np.ndarray, "words 1"]:
        rows = {word: self._find(word) or self._nearest(word) for word in set(words)}
        return np.array([rows[word] for word in words], np.int32).reshape(-1, 1)

    def _find(self, spelling: str) -> int | None:
        return self._index.get(spelling)

    def _nearest(self, word: str) -> int:
        """Returns the row of another spelling, or else one of the rows for unknown words."""
        if row := next(filter(None, map(self._find, spellings(word))), None):
            return row
        digest = hashlib.md5(word.encode(errors="replace"), usedforsecurity=False)
        return UNKNOWN + int(digest.hexdigest(), 16) % self._buckets

    def whole_words(self) -> dict[str, int]:
        return self._index

    def to_json(self) -> dict[str, Any]:
        return {"words": self._words, "buckets": self._buckets}


class PieceVocabulary:
    """Encodes a word as its pieces under a subword tokenizer, so hardly any word is unknown.

    As word vectors, the first 4 pieces are summed. A transformer with a `window` reads up to 64,
    which covers any real word. Runs of format 1 have no window, and read 8.
    """

    passage: str | None = None
    image: tuple[int, int, int] | None = None

    def __init__(self, tokenizer_json: str, by_piece: bool = False, window: int = 0) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._numbers: dict[str, int] = self._tokenizer.get_vocab()
        self.by_piece, self.window = by_piece, window
        self.pieces = _MOST_PIECES if window else 8 if by_piece else 4
        self.rows = max(self._numbers.values()) + 2  # A repeated piece leaves a number unused.

    def encode(self, words: Sequence[str]) -> Int[np.ndarray, "words pieces"]:
        distinct = {word: row for row, word in enumerate(dict.fromkeys(words))}
        ids = np.zeros((len(distinct), self.pieces), np.int32)
        for word, row in distinct.items():
            # Byte-level tokenizers mark the start of a word by the space before it.
            spaced = " " + word.translate(_PLAIN_SIGNS).encode(errors="replace").decode()
            found = self._tokenizer.encode(spaced, add_special_tokens=False)
            # No space comes before punctuation, or between Chinese words.
            bare = self.window and found.tokens[:1] == ["\u2581"] and _JOINED.match(word)
            pieces = found.ids[bool(bare) :][: self.pieces]
            ids[row, : len(pieces)] = np.add(pieces, 1)
        return ids[[distinct[word] for word in words]]

    def split(self, text: str) -> Iterator[tuple[int, tuple[int, int]]]:
        """Returns the row and the offsets of each piece that the model's tokenizer finds."""
        text = text.encode(errors="replace").decode()
        found = self._tokenizer.encode(text, add_special_tokens=False)
        return zip((number + 1 for number in found.ids), found.offsets, strict=True)

    def piece(self, name: str) -> int | None:
        """Returns a piece's id in the model's table, which is one less than its row here."""
        return self._numbers.get(name)

    def whole_words(self) -> dict[str, int]:
        numbered = sorted(self._numbers.items(), key=lambda item: item[1])
        return {piece: number + 1 for piece, number in numbered}

    def to_json(self) -> dict[str, Any]:
        tokenizer = json.loads(self._tokenizer.to_str())
        return {"tokenizer": tokenizer, "by_piece": self.by_piece, "window": self.window}


class PixelVocabulary(WordVocabulary):
    """The vocabulary of an image model: no words, and a row for each pixel's mean."""

    def __init__(self, image: Sequence[int]) -> None:
        super().__init__([])
        height, width, channels = image
        self.image, self.rows = (height, width, channels), height * width

    def to_json(self) -> dict[str, Any]:
        return {"image": self.image}


class NgramVocabulary:
    """Encodes a word as another vocabulary's ids, followed by the hashes of its n-grams.

    Under an encoder of passages, a word comes from `read_text`, with its pieces. Runs of format 2
    have no `passage`.
    """

    def __init__(self, inner: Vocabulary, passage: str | None = None) -> None:
        self.inner, self.passage = inner, passage
        self.by_piece, self.window, self.rows = inner.by_piece, inner.window, inner.rows
        self.image = inner.image

    def encode(self, words: Sequence[Any]) -> Int[np.ndarray, "words ids"]:
        if not (self.passage and self.by_piece):
            return np.hstack([self.inner.encode(words), -ngram_hashes(words)])
        ids = np.zeros((len(words), _MOST_PIECES), np.int32)
        for row, (_, pieces) in zip(ids, words, strict=True):
            row[: len(pieces)] = pieces[:_MOST_PIECES]
        return np.hstack([ids, -ngram_hashes([word for word, _ in words])])

    def whole_words(self) -> dict[str, int]:
        return self.inner.whole_words()

    def to_json(self) -> dict[str, Any]:
        return self.inner.to_json() | {"ngrams": True, "passage": self.passage}


def ngram_hashes(words: Sequence[str]) -> Int[np.ndarray, "words ngrams"]:
    """Hashes each word and its n-grams of 3 to 5 letters, or of 1 to 3 in Chinese or Korean."""
    distinct = {word: row for row, word in enumerate(dict.fromkeys(words))}
    hashes = np.zeros((len(distinct), NGRAMS_PER_WORD), np.int32)
    for word, row in distinct.items():
        plain = f" {unicodedata.normalize('NFKC', word).translate(_PLAIN_SIGNS).casefold()} "
        sizes, opening = (
            (1, 2, 3) if _SYLLABLES.search(plain) else (3, 4, 5),
            plain[:NGRAMS_PER_WORD],
        )
        runs = (opening[i : i + n] for n in sizes for i in range(len(opening) - n + 1))
        found = [run for run in dict.fromkeys([plain, *runs]) if run.strip()][:NGRAMS_PER_WORD]
        codes = (zlib.crc32(run.encode(errors="replace")) for run in found)
        hashes[row, : len(found)] = [max(code >> 1, 1) for code in codes]
    return hashes[[distinct[word] for word in words]]


def vocabulary_from_json(saved: dict[str, Any]) -> Vocabulary:
    if saved.get("ngrams"):
        inner = vocabulary_from_json(saved | {"ngrams": False})
        return NgramVocabulary(inner, saved.get("passage"))
    if "image" in saved:
        return PixelVocabulary(saved["image"])
    if "tokenizer" in saved:
        tokenizer = json.dumps(saved["tokenizer"])
        return PieceVocabulary(tokenizer, saved["by_piece"], saved.get("window", 0))
    return WordVocabulary(saved["words"], saved["buckets"])
