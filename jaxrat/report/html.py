"""Pages that need no other file and no network. Jinja escapes all that users wrote."""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from jaxrat.explanation import Explanation
from jaxrat.report.plots import training_curves
from jaxrat.report.summary import Case, Summary
from jaxrat.report.text import inert, spans

if TYPE_CHECKING:
    import jinja2


def render_report(summary: Summary) -> str:
    return _template("report.html").render(
        summary=summary,
        curves=training_curves(summary),
        right=summary.sample(20, wrong=False),
        wrong=summary.sample(20, wrong=True),
        mistakes=sum(case.wrong for case in summary.cases),
    )


def render_explanations(explanations: Iterable[Explanation]) -> Iterator[str]:
    """A page of explanations, piece by piece."""
    return _template("explanations.html").generate(cases=map(Case, explanations))


def render_explanation(explanation: Explanation) -> str:
    """A fragment for a notebook cell."""
    return _template("fragment.html").render(case=Case(explanation))


@functools.cache
def _template(name: str) -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxrat.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["spans"] = spans
    environment.filters["inert"] = inert
    return environment.get_template(name)
