"""Turns the images that a user asks to have explained into examples."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, from_pixels
from jaxrat.errors import JaxratError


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
