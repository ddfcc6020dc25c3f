"""Shows explanation methods side by side on one model and file: as JSON, a table and a page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.report.explanation import Case
from jaxrat.report.templating import template

RANDOM_BASELINE = "random"
_FEWEST_TEXTS = 10  # A bootstrap of fewer texts says nothing.
_DRIVERS_PER_LINE = 8


class Measure(NamedTuple):
    """A judged measure. `sign` is 1 if higher is better, and a lead under `least_lead` is a tie."""

    title: str
    sign: int = 1
    least_lead: float = 0.001


# The verdict uses all three measures, since a method can be built to win any one of them.
JUDGED = {
    "comprehensiveness_aopc": Measure("comprehensiveness"),
    "sufficiency_aopc": Measure("sufficiency", -1),
    "lds": Measure("LDS"),
}
_COLUMNS = {
    "comprehensiveness_aopc": "Comprehensiveness AOPC \u2191",
    "sufficiency_aopc": "Sufficiency AOPC \u2193",
    "drop_1": "Drop at 1 \u2191",
    "drop_3": "Drop at 3 \u2191",
    "lds": "LDS \u2191",
    "token_f1": "Token F1 \u2191",
    "gold_first": "Gold first \u2191",
    "auprc": "AUPRC \u2191",
}


class Subject(NamedTuple):
    """What the methods explain: the measures that judge them, the verdict's nouns, and the page."""

    judged: Mapping[str, Measure]
    item: str
    units: str
    page: str


ON_WORDS = Subject(JUDGED, "text", "words", "methods.html")
_DROPS = {f"drop_{count}": Measure(f"the drop at {count}") for count in (1, 3)}
ON_SOURCES = Subject(_DROPS | {"lds": JUDGED["lds"]}, "question", "sources", "sources.html")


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
    """Returns the value that ranks a word. A total would favour "the", and a mean a rare word."""
    return total / texts**0.5


class MethodComparison(NamedTuple):
    """The results of comparing explanation methods on a sample of a file's texts.

    For each two methods, `leads` has the `JUDGED` measures on which the first is clearly better.
    `drivers` holds each label's number of texts and its leading words, by the method `driven_by`.
    """

    model: str
    commit: str | None
    texts: int
    sampled: int
    truncated: int
    measures: dict[str, dict[str, Estimate]]
    seconds: dict[str, float]
    leads: dict[tuple[str, str], list[str]]
    cases: dict[str, list[Case]]
    driven_by: str = ""
    drivers: Mapping[str, tuple[int, list[Driver]]] = {}
    subject: Subject = ON_WORDS

    @property
    def verdict(self) -> str:
        items = f"{self.subject.item}s"
        if self.sampled < _FEWEST_TEXTS:
            return f"These are too few {items} to choose a method by. Give {_FEWEST_TEXTS} or more."
        credible = [name for name in self.seconds if self._beats(name, RANDOM_BASELINE)]
        if not credible:
            units = self.subject.units
            return f"No method clearly beats random {units} here, so believe none of them."
        best = [name for name in credible if not any(self._beats(o, name) for o in credible)]
        best = best or credible  # Methods can beat each other in a circle.
        leads = {name: self._leads_of(name, best) for name in best}
        if len(best) == 1:
            beaten = [name for name in self.measures if self._beats(best[0], name)]
            groups: dict[str, list[str]] = {}
            for name in beaten:
                groups.setdefault(self._leads_of(best[0], [name]), []).append(name)
            wins = "; ".join(
                f"{_join_with_and(names)} on {ahead}" for ahead, names in groups.items()
            )
            return f"Believe {best[0]}: it beats {wins}. It clearly trails on no measure."
        quickest = f"The quickest is {min(best, key=self.seconds.__getitem__)}."
        if not any(leads.values()):
            return (
                f"It is a tie: these {items} cannot tell {_join_with_and(best)} apart. {quickest}"
            )
        each = "; ".join(f"{name} leads on {ahead}" for name, ahead in leads.items() if ahead)
        return f"No method of {_join_with_and(best)} wins on every measure: {each}. {quickest}"

    def _beats(self, one: str, other: str) -> bool:
        """Whether `one` is clearly better on some measure, and clearly worse on none."""
        return one != other and bool(self.leads[one, other]) and not self.leads[other, one]

    def _leads_of(self, name: str, others: Sequence[str]) -> str:
        """Lists, in words, the measures on which the method leads any of the others."""
        found = {each for other in others if other != name for each in self.leads[name, other]}
        return _join_with_and(
            [measure.title for each, measure in self.subject.judged.items() if each in found]
        )

    def table(self) -> list[list[str]]:
        shown = [name for name in _COLUMNS if name in self.measures[RANDOM_BASELINE]]
        seconds = {name: f"{each:.3g}" for name, each in self.seconds.items()}
        rows = [
            [method, *(str(found[name]) for name in shown), seconds.get(method, "")]
            for method, found in self.measures.items()
        ]
        return [
            ["Method", *map(_COLUMNS.__getitem__, shown), f"Seconds per {self.subject.item}"],
            *rows,
        ]

    def driver_lines(self) -> list[str]:
        """Returns a line for each label with its leading words, for a terminal."""
        return [
            f"  {label}: {', '.join(each.word for each in words[:_DRIVERS_PER_LINE]) or '(none)'}"
            for label, (_, words) in self.drivers.items()
        ]

    def as_json(self) -> dict[str, Any]:
        methods: dict[str, dict[str, float]] = {name: {} for name in self.measures}
        for name, values in self.measures.items():
            for measure, (mean, low, high) in values.items():
                methods[name] |= {measure: mean, f"{measure}_low": low, f"{measure}_high": high}
            methods[name] |= {"seconds": self.seconds[name]} if name != RANDOM_BASELINE else {}
        drivers = {
            k: [each._asdict() for each in values] for k, (_, values) in self.drivers.items()
        }
        sizes = {name: getattr(self, name) for name in ("texts", "sampled", "truncated")}
        found: dict[str, Any] = {"methods": methods, "verdict": self.verdict}
        found |= {"drivers": drivers} if self.driven_by else {}
        return {"model": self.model, "commit": self.commit, **sizes, **found}

    def page(self) -> str:
        return template(self.subject.page).render(comparison=self)


def _join_with_and(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
