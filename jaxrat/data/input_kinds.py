"""What a task reads: texts, pairs or images. Each kind knows its units, batches and display."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxrat.core.examples import Example
from jaxrat.data.new_inputs import image_examples, pair_examples, text_examples
from jaxrat.data.text.vocabulary import Vocabulary

PerUnit = Float[np.ndarray, " units"]


class Shape(NamedTuple):
    """A batch has this many `texts`, packed into `rows` of `steps`."""

    texts: int
    steps: int
    rows: int


class InputKind(ABC):
    name: ClassVar[str]
    units: ClassVar[str]  # What its units are called in messages.
    # Whether the units are one run of words, which gold rationales, baselines and the audit need.
    sequential: ClassVar[bool] = False
    paired: ClassVar[bool] = False  # Whether an example is two texts.
    fixed_size: ClassVar[bool] = False  # Whether every example has the same units.

    @abstractmethod
    def examples(self, inputs: object, vocabulary: Vocabulary) -> list[Example]:
        """Checks the inputs that a user wants explained, and returns them as examples."""

    @abstractmethod
    def batch_shape(self, length: int, by_piece: bool) -> Shape:
        """Returns the shape of the inference batches that take an example of this length."""

    def unit_index(self, length: int, sentences: Int[np.ndarray, " steps"]) -> tuple[slice, ...]:
        """Returns the index of an example's units in its padded row of a method's output."""
        return (slice(length),)

    @abstractmethod
    def display(self, example: Example, scores: PerUnit, gates: PerUnit) -> dict[str, Any]:
        """Returns the fields of an example's explanation, apart from its prediction."""


class Texts(InputKind):
    name, units, sequential = "texts", "words", True

    def examples(self, inputs: object, vocabulary: Vocabulary) -> list[Example]:
        return text_examples(inputs)

    def batch_shape(self, length: int, by_piece: bool) -> Shape:
        steps = _steps_for(length)
        if by_piece:  # A CPU is at full speed on few cells, and a last batch then wastes less.
            rows = max((512 if jax.default_backend() == "cpu" else 2048) // steps, 1)
        else:  # A scan over one row takes nearly as long as over four.
            rows = max(2048 // steps, min(2**17 // steps, 4))
        texts_per_row = 8 if steps == 64 else 4 if steps <= 1024 else 1
        return Shape(texts_per_row * rows, steps, rows)

    def display(self, example: Example, scores: PerUnit, gates: PerUnit) -> dict[str, Any]:
        words = {"text": example.text, "tokens": example.tokens, "offsets": list(example.offsets)}
        return words | {"scores": scores.tolist(), "mask": (gates > 0).tolist()}


class Pairs(InputKind):
    """The units are cells: row by row, a row for each token of the premise."""

    name, units, paired = "pairs", "links between them", True

    def examples(self, inputs: object, vocabulary: Vocabulary) -> list[Example]:
        return pair_examples(inputs)

    def batch_shape(self, length: int, by_piece: bool) -> Shape:
        steps = _steps_for(length)
        rows = max(2048 // steps, 1)
        return Shape(4 * rows, steps, rows)  # Few, as a pair's output grows with the steps squared.

    def unit_index(self, length: int, sentences: Int[np.ndarray, " steps"]) -> tuple[slice, ...]:
        boundary = length - sentences.sum()
        return slice(boundary), slice(boundary, length)

    def display(self, example: Example, scores: PerUnit, gates: PerUnit) -> dict[str, Any]:
        rows, tokens, offsets = example.boundary, example.tokens, list(example.offsets)
        assert rows is not None
        shift = offsets[rows][0]
        cells = {"scores": scores, "mask": gates > 0, "alignment": gates}
        return {
            "text": example.sides,
            "tokens": (tokens[:rows], tokens[rows:]),
            "offsets": (offsets[:rows], [(a - shift, b - shift) for a, b in offsets[rows:]]),
            **{name: values.reshape(rows, -1).tolist() for name, values in cells.items()},
        }


class Images(InputKind):
    name, units, fixed_size = "images", "pixels", True

    def examples(self, inputs: object, vocabulary: Vocabulary) -> list[Example]:
        assert vocabulary.image
        return image_examples(inputs, vocabulary.image)

    def batch_shape(self, length: int, by_piece: bool) -> Shape:
        return Shape(32, length, 32)

    def display(self, example: Example, scores: PerUnit, gates: PerUnit) -> dict[str, Any]:
        pixels = example.pixels
        assert pixels is not None
        image = (pixels[..., 0] if pixels.shape[-1] == 1 else pixels) / 255
        grids = {"scores": scores, "mask": gates > 0}
        rows = {name: values.reshape(pixels.shape[:2]).tolist() for name, values in grids.items()}
        return {"image": image.tolist(), **rows}


TEXTS, PAIRS, IMAGES = Texts(), Pairs(), Images()


def _steps_for(length: int) -> int:
    """Returns the length of a text's row: one of a few sizes, or at most a quarter too long.

    >>> [_steps_for(length) for length in (64, 65, 1024, 1025, 2049, 25_000)]
    [64, 256, 1024, 2048, 2560, 28672]
    """
    if length <= 2048:
        return next(steps for steps in (64, 256, 1024, 2048) if steps >= length)
    grain = 2 ** ((length - 1).bit_length() - 3)
    return -(-length // grain) * grain
