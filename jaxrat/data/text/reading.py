"""Turns a text into the words that a vocabulary encodes. An export has a copy of this file."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.vocabulary import PieceVocabulary, Vocabulary

Offsets = Sequence[tuple[int, int]]


def read_text(vocabulary: Vocabulary, text: str, offsets: Offsets) -> tuple[list[Any], list[int]]:
    """Returns the words for `vocabulary.encode`, and each word's sentence or passage number.

    An encoder of passages tokenizes each passage whole, so each word then comes with the pieces
    that it has in its passage.
    """
    words = [text[start:end] for start, end in offsets]
    if not vocabulary.passage:
        return words, sentence_numbers(text, offsets)
    numbers = passage_numbers(vocabulary.passage, text, offsets)
    if not vocabulary.by_piece:
        return words, numbers
    inner, pieces = vocabulary.inner, list[tuple[int, ...]]()  # type: ignore[attr-defined]
    for _, members in itertools.groupby(numbers):
        first = len(pieces)
        pieces += _pieces_by_word(inner, text, offsets[first : first + len(list(members))])
    return list(zip(words, pieces, strict=True)), numbers


def passage_numbers(passage: str, text: str, offsets: Offsets) -> list[int]:
    return [0] * len(offsets) if passage == "text" else phrase_numbers(text, offsets, passage)


def room_for(pieces: Any, passages: Any, window: int) -> Any:
    """Returns enough cells for texts of that many pieces, with two special tokens a window."""
    return pieces + 2 * (np.maximum(passages, 1) + pieces // (window - 2))


def _pieces_by_word(
    vocabulary: PieceVocabulary, text: str, offsets: Offsets
) -> Iterator[tuple[int, ...]]:
    """Returns each word's pieces. If words share a piece ("do", "n't"), the first gets them all."""
    first, ends = offsets[0][0], [end for _, end in offsets]
    owners, by_word = list(range(len(offsets))), [list[int]() for _ in offsets]
    for piece, (start, end) in vocabulary.split(text[first : ends[-1]]):
        word = min(bisect.bisect(ends, first + start), len(ends) - 1)
        by_word[owner := owners[word]].append(piece)
        while (word := word + 1) < len(offsets) and offsets[word][0] < first + end:
            owners[word] = owner
    return map(tuple, by_word)
