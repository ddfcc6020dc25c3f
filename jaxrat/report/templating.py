"""Loads the HTML templates, with the helpers that they call. Jinja escapes all users' text."""

import base64
import functools
import io
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxrat.config.settings import as_flags
from jaxrat.report import captions, sources, text

_HIGHLIGHT = np.array([255, 196, 0])


@functools.cache
def template(name: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxrat.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(captions=captions, sources=sources, text=text, pictures=pictures)
    environment.filters.update(flags=as_flags, inert=text.inert, label=text.label_text)
    environment.filters.update(word=text.word_text, cell=text.cell_text)
    return environment.get_template(name)


def pictures(pixels: ArrayLike, mask: ArrayLike) -> dict[str, str]:
    """Draws the image, its kept pixels on it, and those pixels alone, as data URLs by caption."""
    levels = 255 * np.atleast_3d(pixels)
    image = levels[..., :3] if levels.shape[-1] >= 3 else levels[..., :1].repeat(3, -1)
    kept = np.array(mask)[..., None]
    return {
        "The image": _data_url(image),
        "The kept pixels, highlighted": _data_url(np.where(kept, _HIGHLIGHT, 0.6 * image)),
        "The kept pixels alone": _data_url(np.where(kept, image, 128)),
    }


def _data_url(levels: np.ndarray) -> str:
    from PIL import Image

    Image.fromarray(np.rint(levels).astype(np.uint8)).save(file := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
