"""A run's report: one page, which needs no other file, with filters on a sample of dev."""

import itertools

from jaxrat.report import samples, typical
from jaxrat.report.evidence import has_evidence
from jaxrat.report.explanation import Case, Explanation, ImageExplanation, PairExplanation
from jaxrat.report.plots import training_curves
from jaxrat.report.summary import Summary
from jaxrat.report.templating import template
from jaxrat.report.text import inert

_OPEN_CLASSES = 5


def render_report(summary: Summary) -> str:
    profiles = _profiles(summary)
    if len(profiles) > _OPEN_CLASSES:
        profiles.sort(key=lambda profile: -profile.texts)
    return template("report.html").render(
        summary=summary,
        opening=samples.opening_cases(summary.cases),
        open_profiles=profiles[:_OPEN_CLASSES],
        folded_profiles=sorted(profiles[_OPEN_CLASSES:], key=lambda profile: profile.name),
        confusions=samples.confusions(summary.cases),
        largest_errors=samples.largest_errors(summary.cases),
        cases=samples.page_cases(summary.cases),
        facets=_facets,
        curves=training_curves(summary),
    )


def _profiles(summary: Summary) -> list[typical.Profile]:
    texts = [c.explanation for c in summary.cases if isinstance(c.explanation, Explanation)]
    if not texts or not summary.selects:
        return []
    return (typical.typical_phrases if has_evidence(texts[0]) else typical.most_selected)(texts)


def _facets(case: Case) -> dict[str, str | int | None]:
    """A case's attributes in the page. Words are in lower case, each between spaces."""
    explanation = case.explanation
    found: dict[str, str | int | None] = {"data-wrong": "" if case.wrong else None}
    if classes := list(explanation.probabilities):
        for name, label in (("label", case.label), ("predicted", explanation.label)):
            numbers = map(classes.index, samples.names_in(label))
            found[f"data-{name}"] = " ".join(map(str, numbers))
    if not isinstance(explanation, ImageExplanation):
        paired = isinstance(explanation, PairExplanation)
        tokens = itertools.chain(*explanation.tokens) if paired else explanation.tokens
        found["data-words"] = f" {inert(' '.join(map(str, tokens)).lower())} "
    if isinstance(explanation, Explanation):
        found["data-kept"] = f" {inert(' '.join(typical.kept_words(explanation)))} "
    return found
