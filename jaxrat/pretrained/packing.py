"""Packs a classifier's texts end to end into rows, so that padding costs little."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.pretrained.encoding import Pieces

TEXTS_A_ROW = 32
NARROW = 512  # Wider rows have coarser widths, and their gradient stores less.
_ROW = 256
_STEP = 64  # Between the widths of rows, since each width is compiled anew.


class PackedTexts(NamedTuple):
    """Several texts, end to end in one row. `firsts` and `lasts` are the cells of their ends."""

    ids: Int[Array, " width"]
    segments: Int[Array, " width"]
    positions: Int[Array, " width"]
    texts: Int[Array, " width"]
    firsts: Int[Array, " texts"]
    lasts: Int[Array, " texts"]
    dials: Sequence[Float[Array, " width"]]


def packed_rows(texts: Sequence[Pieces]) -> Iterator[tuple[list[int], PackedTexts]]:
    """Each row, after the places of its texts."""
    for places in _rows([len(text.ids) for text in texts]):
        yield places, _packed([texts[place] for place in places])


def _width(pieces: int) -> int:
    step = _STEP if pieces <= NARROW else 4 * _STEP
    return -(-pieces // step) * step


def _rows(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The texts of each row. It takes the longest that is left, again and again, while any fits.

    >>> list(_rows([200, 300, 100, 50, 20]))
    [[1, 4], [0, 3], [2]]
    """
    order = np.argsort(lengths, kind="stable").tolist()
    while order:
        places, room = list[int](), max(_width(lengths[order[-1]]), _ROW)
        while order and len(places) < TEXTS_A_ROW and lengths[order[0]] <= room:
            places.append(order.pop(bisect.bisect(order, room, key=lengths.__getitem__) - 1))
            room -= lengths[places[-1]]
        yield places


def _packed(texts: Sequence[Pieces]) -> PackedTexts:
    lengths = [len(text.ids) for text in texts]
    spare = _width(sum(lengths)) - sum(lengths)

    def joined(parts: Iterable[np.ndarray], filler: int, dtype: type = np.int32) -> Any:
        return np.concatenate([*parts, np.full(spare, filler)]).astype(dtype)

    ids, segments, *_, dials, _ = zip(*texts, strict=True)
    texts_of = joined(map(np.full, lengths, range(len(texts))), -1)
    bounds = np.cumsum([0, *lengths], dtype=np.int32)
    ends = (np.resize(each, TEXTS_A_ROW) for each in (bounds[:-1], bounds[1:] - 1))
    both = [joined(each, 1, np.float32) for each in zip(*dials, strict=True)]
    cells = (joined(each, 0) for each in (ids, segments, map(np.arange, lengths)))
    return PackedTexts._make([*cells, texts_of, *ends, both])
