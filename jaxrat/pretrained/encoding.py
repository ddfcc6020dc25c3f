"""Tokenizes texts or pairs for a Hugging Face classifier, and packs them end to end into rows."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from tokenizers import Tokenizer

from jaxrat.errors import JaxratError
from jaxrat.pretrained.hub import SAVE_AGAIN, HubModel

TEXTS_A_ROW = 32
NARROW = 512  # Wider rows have coarser widths, and recompute their layers in the gradient.
_MIN_ROW_WIDTH = 256
_WIDTH_STEP = 64  # Widths are multiples of this, since each width is compiled anew.


class Pieces(NamedTuple):
    """A text or a pair as word pieces. `sides` is 0 or 1, or -1 for a special token like [CLS].

    `spans` are each piece's characters in its side. `gates_and_blends` holds each piece's gate,
    which scales the attention paid to it, and its blend, which moves its embedding from that of
    padding (0) to that of the piece (1).
    """

    ids: Int[np.ndarray, " pieces"]
    segments: Int[np.ndarray, " pieces"]
    sides: Int[np.ndarray, " pieces"]
    spans: Int[np.ndarray, "pieces 2"]
    gates_and_blends: Float[np.ndarray, "2 pieces"]
    truncated: bool


class PieceReader:
    """Tokenizes a text, and keeps its first `longest` pieces, or its last if it `keeps_ends`.

    The tokenizer needs `rows` rows in the embedding table, and `padding` is the padding token's id.
    """

    def __init__(self, model: HubModel, positions: int, literal: Tokenizer | None = None) -> None:
        """A decoder gives its `literal` tokenizer, which need not add any special token."""
        saved, specials, settings = model.read_tokenizer()
        self._tokenizer = literal or saved
        if not literal and saved.post_processor is None:
            raise JaxratError(
                f"The tokenizer of hf:{model.name} adds no special tokens. {SAVE_AGAIN}"
            )
        self._tokenizer.no_padding()
        truncation = self._tokenizer.truncation or {}
        side = settings.get("truncation_side") or truncation.get("direction")
        self.keeps_ends = side == "left"
        self.longest = int(min(positions, settings.get("model_max_length") or positions))
        self._tokenizer.enable_truncation(
            self.longest, direction="left" if self.keeps_ends else "right"
        )
        self.rows = max(self._tokenizer.get_vocab().values()) + 1
        self.padding = self._tokenizer.token_to_id(specials.get("pad_token", ""))
        self._has_segments = "token_type_ids" in settings["model_input_names"]

    def encode(self, sides: Sequence[str]) -> Pieces:
        """Tokenizes a text or a pair, as `transformers` does with truncation=True."""
        # The tokenizer refuses a lone surrogate. A question mark keeps the other offsets right.
        whole: list[Any] = [side.encode(errors="replace").decode() for side in sides]
        found = self._tokenizer.encode(*whole)
        numbers = [-1 if side is None else side for side in found.sequence_ids]
        segments = found.type_ids if self._has_segments else [0] * len(found)
        arrays = (np.array(each, int) for each in (found.ids, segments, numbers))
        spans = np.array(found.offsets, int).reshape(-1, 2)
        return Pieces._make([*arrays, spans, np.ones((2, len(found))), bool(found.overflowing)])


class PackedTexts(NamedTuple):
    """Several texts, end to end in one row. `firsts` and `lasts` are their first and last cells."""

    ids: Int[Array, " width"]
    segments: Int[Array, " width"]
    positions: Int[Array, " width"]
    texts: Int[Array, " width"]
    firsts: Int[Array, " texts"]
    lasts: Int[Array, " texts"]
    gates_and_blends: Sequence[Float[Array, " width"]]


def pack_rows(texts: Sequence[Pieces]) -> Iterator[tuple[list[int], PackedTexts]]:
    """Yields the indices of each row's texts, and the packed row."""
    for places in _plan_rows([len(text.ids) for text in texts]):
        yield places, _pack_row([texts[place] for place in places])


def _row_width(pieces: int) -> int:
    step = _WIDTH_STEP if pieces <= NARROW else 4 * _WIDTH_STEP
    return -(-pieces // step) * step


def _plan_rows(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yields the texts of each row, which takes the longest text that still fits until none does.

    >>> list(_plan_rows([200, 300, 100, 50, 20]))
    [[1, 4], [0, 3], [2]]
    """
    order = np.argsort(lengths, kind="stable").tolist()
    while order:
        places, room = list[int](), max(_row_width(lengths[order[-1]]), _MIN_ROW_WIDTH)
        while order and len(places) < TEXTS_A_ROW and lengths[order[0]] <= room:
            places.append(order.pop(bisect.bisect(order, room, key=lengths.__getitem__) - 1))
            room -= lengths[places[-1]]
        yield places


def _pack_row(texts: Sequence[Pieces]) -> PackedTexts:
    lengths = [len(text.ids) for text in texts]
    spare = _row_width(sum(lengths)) - sum(lengths)

    def join(parts: Iterable[np.ndarray], filler: int, dtype: type = np.int32) -> Any:
        return np.concatenate([*parts, np.full(spare, filler)]).astype(dtype)

    bounds: Any = np.cumsum([0, *lengths], dtype=np.int32)
    firsts: Any = np.resize(bounds[:-1], TEXTS_A_ROW)
    lasts: Any = np.resize(bounds[1:] - 1, TEXTS_A_ROW)
    return PackedTexts(
        ids=join((text.ids for text in texts), 0),
        segments=join((text.segments for text in texts), 0),
        positions=join(map(np.arange, lengths), 0),
        texts=join(map(np.full, lengths, range(len(texts))), -1),
        firsts=firsts,
        lasts=lasts,
        gates_and_blends=[
            join((text.gates_and_blends[i] for text in texts), 1, np.float32) for i in range(2)
        ],
    )
