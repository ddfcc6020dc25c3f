"""Pages that need no other file and no network. Jinja escapes all that users wrote."""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from jaxrat.config.flags import as_flags
from jaxrat.core.explanation import AnyExplanation
from jaxrat.report import browsing
from jaxrat.report.pictures import pictures
from jaxrat.report.plots import training_curves
from jaxrat.report.summary import Case, Summary
from jaxrat.report.text import MARKINGS, inert, label_text, spans, word_text

if TYPE_CHECKING:
    import jinja2


def render_report(summary: Summary) -> str:
    return template("report.html").render(
        summary=summary,
        curves=training_curves(summary),
        cases=browsing.shown(summary.cases),
        favourites=browsing.most_selected(summary.cases) if summary.selects else {},
    )


def render_explanations(explanations: Iterable[AnyExplanation], marking: str) -> Iterator[str]:
    """A page of explanations, piece by piece."""
    return template("explanations.html").generate(cases=map(Case, explanations), marking=marking)


def render_explanation(explanation: AnyExplanation) -> str:
    """A fragment for a notebook cell."""
    return template("fragment.html").render(case=Case(explanation))


@functools.cache
def template(name: str) -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxrat.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"spans": spans, "pictures": pictures, "markings": MARKINGS}
    environment.filters |= {
        "inert": inert,
        "flags": as_flags,
        "label": label_text,
        "word": word_text,
    }
    environment.filters |= {"facets": browsing.facets}
    return environment.get_template(name)
