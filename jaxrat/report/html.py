"""Pages that need no other file and no network."""

from collections.abc import Iterable, Iterator

from jaxrat.report import browsing
from jaxrat.report.explanation import AnyExplanation, Case
from jaxrat.report.plots import training_curves
from jaxrat.report.summary import Summary
from jaxrat.report.templating import template


def render_report(summary: Summary) -> str:
    return template("report.html").render(
        summary=summary,
        curves=training_curves(summary),
        cases=browsing.shown(summary.cases),
        facets=browsing.facets,
        favourites=browsing.most_selected(summary.cases) if summary.selects else {},
    )


def render_explanations(explanations: Iterable[AnyExplanation], marking: str) -> Iterator[str]:
    """A page of explanations, piece by piece."""
    return template("explanations.html").generate(cases=map(Case, explanations), marking=marking)
