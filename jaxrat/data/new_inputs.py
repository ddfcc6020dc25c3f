"""Turns the texts, pairs or images that a user asks to have explained into examples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxrat.core.examples import Example, from_pair, from_pixels, from_tokens, mask_of, spans_of
from jaxrat.data.text.ignoring import cut_phrases
from jaxrat.data.text.token_pattern import join_letters
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.errors import JaxratError, warn

MAX_WORDS = 65_536
MAX_WORDS_A_SIDE = 500  # A pair's alignment grows with the square of its length.
_CHARACTERS_AT_ONCE = 1_000_000

T = TypeVar("T")


class Tokenized(str):
    """A text that was given as tokens. `given` keeps them all, and the text omits blank ones."""

    given: Sequence[str]

    def __new__(cls, tokens: Sequence[str]) -> "Tokenized":
        text = super().__new__(cls, " ".join(filter(str.strip, tokens)))
        text.given = tokens
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenized, (self.given,)


def example_of(text: str, limit: int) -> Example:
    """Tokenizes the text, up to `limit` tokens. A `Tokenized` text keeps its given tokens."""
    if not isinstance(text, Tokenized):
        return Example(text, tokenize(text, limit))
    whole = from_tokens(filter(str.strip, text.given), 0)
    return whole._replace(offsets=whole.offsets[:limit])


def join_into_words(example: Example) -> Example:
    """Joins the letters of Chinese, Japanese or Thai into words. A pair is left unchanged."""
    if example.boundary is not None or example.text.isascii():
        return example
    offsets, evidence = tuple(join_letters(example.text, example.offsets)), example.evidence
    if evidence:
        starts = np.reshape(example.offsets, (-1, 2))[:, 0]
        firsts = starts.searchsorted([start for start, _ in offsets])
        evidence = spans_of(np.logical_or.reduceat(mask_of(evidence, example.size), firsts))
    return example._replace(offsets=offsets, evidence=evidence)


def cut_ignored(digests: Mapping[str, int], example: Example) -> Example:
    """Returns a single text's example without the phrases that have these digests."""
    text, offsets, kept = cut_phrases(digests, example.text, example.offsets)
    evidence = example.evidence and spans_of(mask_of(example.evidence, example.size)[kept])
    return example._replace(text=text, offsets=offsets, evidence=evidence)


def size_of(item: Any) -> int:
    """Returns the number of characters in a text or a pair, or of rows in an image."""
    return sum(map(size_of, filter(None, item))) if isinstance(item, tuple) else len(item)


def chunks(
    inputs: Iterable[T], most: int = 1024, size: Callable[[T], int] = size_of
) -> Iterator[list[T]]:
    """Groups inputs into lists of up to `most` items, or of about a million characters."""
    chunk, total = list[T](), 0
    for item in inputs:
        chunk.append(item)
        total += size(item)
        if len(chunk) == most or total > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def text_examples(texts: object) -> list[Example]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise JaxratError("A model takes a list of texts. For one text, pass [text].")
    return [_check_text(text, f"Text {number}", MAX_WORDS) for number, text in enumerate(texts, 1)]


def pair_examples(pairs: object) -> list[Example]:
    hint = "For one pair, pass [(premise, hypothesis)]."
    if isinstance(pairs, str | bytes) or not isinstance(pairs, Iterable):
        raise JaxratError(f"This model explains a list of pairs. {hint}")
    examples = []
    for number, pair in enumerate(pairs, 1):
        listed = isinstance(pair, tuple | list | np.ndarray)
        if not listed or np.array(pair, object).shape != (2,):
            raise JaxratError(f"This model explains pairs, but item {number} is not one. {hint}")
        sides = []
        for side, text in zip(("premise", "hypothesis"), pair, strict=True):
            name = f"The {side} of pair {number}"
            sides.append(_check_text(text, name, MAX_WORDS_A_SIDE))
            if not sides[-1].offsets:
                raise JaxratError(f"{name} is empty, but a pair needs both its sides.")
        examples.append(from_pair(sides[0], sides[1]))
    return examples


def image_examples(images: object, shape: tuple[int, int, int]) -> list[Example]:
    """Checks a user's images, whose levels are integers from 0 to 255 or fractions from 0 to 1."""
    shapes = (shape[:2], shape) if shape[2] == 1 else (shape,)
    hint = f"This model explains a list of arrays of the shape {shapes[0]}."
    single = isinstance(images, np.ndarray) and images.shape in shapes
    if single or isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise JaxratError(f"{hint} For one image, pass [image].")
    examples = []
    for number, image in enumerate(images, 1):
        try:
            levels = np.asarray(image)
        except ValueError as error:
            raise JaxratError(f"Image {number} has rows of different lengths. {hint}") from error
        if levels.dtype.kind not in "buif":
            raise JaxratError(f"Image {number} is a {type(image).__name__}, not numbers. {hint}")
        if levels.shape not in shapes:
            raise JaxratError(f"Image {number} has the shape {levels.shape}. {hint}")
        scaled = levels * 255.0 if levels.dtype.kind in "bf" else levels
        if not ((scaled >= 0) & (scaled <= 255)).all():
            raise JaxratError(
                f"Image {number} has levels from {levels.min():g} to {levels.max():g}. "
                "Give whole numbers from 0 to 255, or fractions from 0 to 1."
            )
        examples.append(from_pixels(np.rint(scaled).astype(np.uint8).reshape(shape)))
    return examples


def read_images(path: Path, shape: tuple[int, int, int]) -> Iterable[Any]:
    """Reads one image or a stack of them from a .npy file, or one picture in a common format."""
    from PIL import Image

    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r", allow_pickle=False)
            return [array] if array.shape in (shape, shape[:2]) or array.ndim < 3 else array
        with Image.open(path) as picture:
            pixels = _to_pixels(picture, channels=shape[2])
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise JaxratError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise JaxratError(
            f"{path} is damaged, or is not an image. Give a picture, or a .npy file of numbers."
        ) from error
    if pixels.shape[:2] != shape[:2]:
        raise JaxratError(
            f"{path} is {pixels.shape[1]} by {pixels.shape[0]} pixels. "
            f"Resize it to {shape[1]} by {shape[0]}, as the model's images are."
        )
    return [pixels]


def _check_text(text: object, name: str, limit: int) -> Example:
    if isinstance(text, list) and all(isinstance(t, str) and " " not in t for t in text):
        text = Tokenized(text)
    if not isinstance(text, str):
        raise JaxratError(
            f"{name} is a {type(text).__name__}, not a string. For a missing one, pass ''."
        )
    example = example_of(text, limit + 1)
    if example.size > limit:
        warn(f"The text that begins {text[:30]!r} is too long. It was cut after {limit:,} words.")
    return example._replace(offsets=example.offsets[:limit])


def _to_pixels(picture: Any, channels: int) -> np.ndarray:
    """Returns the picture upright, in 8 bits, and on a contrasting ground if alpha is dropped."""
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Pillow would clip these levels, not scale them.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    mode, picture = ("L", "LA", "RGB", "RGBA")[channels - 1], picture.convert("RGBA")
    if not mode.endswith("A"):
        grey, alpha = np.asarray(picture.convert("LA"), float).transpose(2, 0, 1)
        ground = "black" if np.sum(alpha * (grey - 128)) > 0 else "white"
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture)
    return np.asarray(picture.convert(mode))
