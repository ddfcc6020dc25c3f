"""Draws an image and its kept pixels, as data URLs."""

import base64
import io

import numpy as np
from numpy.typing import ArrayLike

_HIGHLIGHT = np.array([255, 196, 0])


def pictures(pixels: ArrayLike, mask: ArrayLike) -> dict[str, str]:
    """By their descriptions: the image, the kept pixels marked on it, and those pixels alone."""
    levels = 255 * np.atleast_3d(pixels)
    image = levels[..., :3] if levels.shape[-1] >= 3 else levels[..., :1].repeat(3, -1)
    kept = np.array(mask)[..., None]
    return {
        "The image": _data_url(image),
        "The kept pixels, marked": _data_url(np.where(kept, _HIGHLIGHT, 0.6 * image)),
        "The kept pixels alone": _data_url(np.where(kept, image, 128)),
    }


def _data_url(levels: np.ndarray) -> str:
    from PIL import Image

    Image.fromarray(np.rint(levels).astype(np.uint8)).save(file := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
