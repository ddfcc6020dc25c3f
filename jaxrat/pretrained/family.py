"""What a family of Hugging Face models calls the transformer's sizes and weights."""

from typing import NamedTuple

PARTS = ("query", "key", "value", "merge", "merge_norm", "widen", "shrink", "shrink_norm")


class Family(NamedTuple):
    sizes: tuple[str, ...]  # The config's keys for the first four fields of `Architecture`.
    activation: str  # Its key for the activation.
    layer: str  # The prefix of a layer's weights.
    parts: tuple[str, ...]  # The names of `PARTS` in a layer.
    segments: str | None = None  # The table of token types.
