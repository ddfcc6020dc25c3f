"""The HTML templates. Jinja escapes all that users wrote."""

import functools
from typing import Any

from jaxrat.config.flags import as_flags
from jaxrat.report import captions, evidence
from jaxrat.report.pictures import pictures
from jaxrat.report.text import (
    MARKINGS,
    cell_text,
    inert,
    kept_text,
    label_text,
    shades,
    stretches,
    word_text,
)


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
    environment.globals |= {"stretches": stretches, "pictures": pictures, "markings": MARKINGS}
    environment.globals |= {"shades": shades, "kept_text": kept_text}
    environment.globals |= {"captions": captions, "evidence": evidence}
    environment.filters.update(inert=inert, flags=as_flags, label=label_text, word=word_text)
    environment.filters["cell"] = cell_text
    return environment.get_template(name)
