"""Turns a text or a pair into the word pieces that a Hugging Face classifier is given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrat.data.io import hub
from jaxrat.errors import JaxratError


class Pieces(NamedTuple):
    """A text or a pair as the model reads it. `sides` is 0 or 1, or -1 for a mark like [CLS].

    `spans` are the characters of each piece in its side. Of a piece's two `dials`, its gate scales
    the attention paid to it, and its blend moves its vector from that of padding to its own.
    """

    ids: Int[np.ndarray, " pieces"]
    segments: Int[np.ndarray, " pieces"]
    sides: Int[np.ndarray, " pieces"]
    spans: Int[np.ndarray, "pieces 2"]
    dials: Float[np.ndarray, "2 pieces"]
    truncated: bool


class PieceReader:
    """It reads a text's first pieces, up to its `longest`, or the last if it `keeps_ends`.

    The tokenizer's pieces need that many `rows` in the table, and `padding` is the row of padding.
    """

    def __init__(self, model: str, positions: int) -> None:
        self._tokenizer, specials, settings = hub.tokenizer_of(model)
        if self._tokenizer.post_processor is None:
            raise JaxratError(f"The tokenizer of hf:{model} adds no marks. {hub.SAVE_AGAIN}")
        self._tokenizer.no_padding()
        side = settings.get("truncation_side") or (self._tokenizer.truncation or {}).get(
            "direction"
        )
        self.keeps_ends = side == "left"
        self.longest = int(min(positions, settings.get("model_max_length") or positions))
        self._tokenizer.enable_truncation(
            self.longest, direction="left" if self.keeps_ends else "right"
        )
        self.rows = max(self._tokenizer.get_vocab().values()) + 1
        self.padding = self._tokenizer.token_to_id(specials["pad_token"])
        self._has_segments = "token_type_ids" in settings["model_input_names"]

    def encode(self, sides: Sequence[str]) -> Pieces:
        """As `transformers` does with truncation=True."""
        # The tokenizer refuses half a surrogate pair. A question mark keeps the others' places.
        whole: list[Any] = [side.encode(errors="replace").decode() for side in sides]
        found = self._tokenizer.encode(*whole)
        numbers = [-1 if side is None else side for side in found.sequence_ids]
        segments = found.type_ids if self._has_segments else [0] * len(found)
        arrays = map(np.array, (found.ids, segments, numbers, found.offsets))
        return Pieces._make([*arrays, np.ones((2, len(found))), bool(found.overflowing)])
