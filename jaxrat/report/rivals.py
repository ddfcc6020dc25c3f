"""Methods side by side on one model and one file: as JSON, as a table, and as a page."""

from typing import Any, NamedTuple

from jaxrat.report.explanation import Case
from jaxrat.report.templating import template

FLOOR = "random"
_TITLES = {
    "comprehensiveness": "Comprehensiveness \u2191",
    "sufficiency": "Sufficiency \u2193",
    "token_f1": "Token F1 \u2191",
    "auprc": "AUPRC \u2191",
}
_FEWEST_TEXTS = 10  # A bootstrap of fewer says nothing.


class Estimate(NamedTuple):
    """A mean over texts, with its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:z.3f} ({self.low:z.2f} to {self.high:z.2f})"


class Driver(NamedTuple):
    """A word, how many of a label's texts have it, and its mean score in those."""

    word: str
    texts: int
    score: float

    @property
    def strength(self) -> float:
        return strength(self.texts * self.score, self.texts)


def strength(total: float, texts: int) -> float:
    """What ranks a word. Its total would favour "the", and its mean a word of a single text."""
    return total / texts**0.5


class Rivals(NamedTuple):
    """`leads` are the `best` method's over each other one, in comprehensiveness, text by text.

    `drivers` holds each label's number of texts and its words, by the method `driven_by`.
    """

    model: str
    texts: int
    sampled: int
    truncated: int
    measures: dict[str, dict[str, Estimate]]
    seconds: dict[str, float]
    best: str
    leads: dict[str, Estimate]
    driven_by: str
    drivers: dict[str, tuple[int, list[Driver]]]
    cases: dict[str, list[Case]]

    @property
    def verdict(self) -> str:
        if self.sampled < _FEWEST_TEXTS:
            return f"These are too few texts to choose a method by. Give {_FEWEST_TEXTS} or more."
        if self.best == FLOOR or self.leads[FLOOR].low <= 0:
            return "No method clearly beats random words here, so believe none of them."
        close = [name for name, lead in self.leads.items() if lead.low <= 0]
        verdict = f"Believe {self.best}: the model loses the most without its words."
        if close:
            quickest = min([self.best, *close], key=self.seconds.__getitem__)
            verdict += f" These texts cannot tell it from {' or '.join(close)}."
            verdict += f" Of those, {quickest} is the quickest." * (quickest != self.best)
        return verdict

    def table(self) -> list[list[str]]:
        titles = [_TITLES[name] for name in self.measures[FLOOR]]
        rows = [
            [name, *map(str, own.values()), f"{self.seconds[name]:.3g}" if name != FLOOR else ""]
            for name, own in self.measures.items()
        ]
        return [["Method", *titles, "Seconds a text"], *rows]

    def as_json(self) -> dict[str, Any]:
        methods: dict[str, dict[str, float]] = {name: {} for name in self.measures}
        for name, own in self.measures.items():
            for measure, (mean, low, high) in own.items():
                methods[name] |= {measure: mean, f"{measure}_low": low, f"{measure}_high": high}
            methods[name] |= {"seconds": self.seconds[name]} if name != FLOOR else {}
        drivers = {k: [each._asdict() for each in own] for k, (_, own) in self.drivers.items()}
        sizes = {name: getattr(self, name) for name in ("texts", "sampled", "truncated")}
        found = {"methods": methods, "verdict": self.verdict, "drivers": drivers}
        return {"model": self.model, **sizes, **found}

    def page(self) -> str:
        return template("rivals.html").render(rivals=self)
