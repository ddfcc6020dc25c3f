"""What the end of a run has to show, in the terminal and in the report alike."""

import random
from typing import Any, NamedTuple

from jaxrat.core.targets.base import ENDS
from jaxrat.core.targets.classes import BY_CLASS
from jaxrat.evaluation.highlights import BASELINES
from jaxrat.report.explanation import Case
from jaxrat.report.text import inert

# A key that ends in one of these is a baseline's score, or an end of an interval.
ENDINGS = ("constant", *BASELINES, *ENDS)
_HEADLINES = {"mse": "MSE", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}


def has_row(metric: str) -> bool:
    """Whether the table has a row for it. Baselines, intervals and classes show elsewhere."""
    if metric.startswith("default_token_attention"):  # It ends in a class's name.
        return True
    return not metric.endswith("]") and metric.rpartition("_")[2] not in ENDINGS


def shown(metric: str, value: float) -> str:
    if metric == "count":
        return f"{value:,.0f}"
    return format(value, ".1e" if "jsd" in metric else "z.4f" if metric == "mse" else "z.3f")


class Summary(NamedTuple):
    config: dict[str, Any]
    sizes: dict[str, int]
    notes: tuple[str, ...]
    metrics: dict[str, dict[str, float]]
    history: list[dict[str, Any]]
    best: dict[str, Any] | None  # None if the method learns nothing.
    complaints: list[str]
    cases: list[Case]
    marking: str  # A key of `text.MARKINGS`.
    audit: dict[str, Any] | None = None
    device: str = ""  # On which it was scored.

    @property
    def selects(self) -> bool:
        """Whether any word is left out, so that there is something to highlight."""
        return any(scores["selected"] < 1 for scores in self.metrics.values())

    @property
    def baselines(self) -> tuple[str, ...]:
        endings = {name.rpartition("_")[2] for name in self.metrics["test"]}
        return tuple(name for name in BASELINES if self.selects and name in endings)

    def table(self, corner: str = "") -> list[list[str]]:
        """A header, then a row a metric: its value on each split, and its baselines on test."""
        test, baselines = self.metrics["test"], self.baselines
        rows = [[corner, *self.metrics, *baselines]]
        for name in filter(has_row, test):
            values = [scores.get(name) for scores in self.metrics.values()]
            values += [test.get(f"{name}_{baseline}") for baseline in baselines]
            rows.append([name, *("" if v is None else shown(name, v) for v in values)])
        return rows

    @property
    def headline(self) -> str:
        """The test score that counts, with its interval."""
        test, best = self.metrics["test"], self.best["dev"] if self.best else {}
        metric = next((name for name in _HEADLINES if name in best), "accuracy")
        score, low, high = (shown(metric, test[metric + end]) for end in ("", "_low", "_high"))
        name = _HEADLINES.get(metric, metric)
        line = f"Test {name} is {score}, with a 95% interval from {low} to {high}."
        if "log_loss" in test:
            line += (
                f" Log loss is {test['log_loss']:.3f}, and that of the best constant guess "
                f"{test['log_loss_constant']:.3f}."
            )
        if "cost" in best:
            change = "costs" if best["cost"] >= 0 else "gains"
            line += (
                f" The run chose to keep {best['selected']:.0%} of the words, which {change} "
                f"{100 * abs(best['cost']):.1f} points on dev beside the whole text. `selection` "
                "sets the share."
            )
        return line

    def class_table(self, most: int | None = None) -> list[list[str]]:
        """A header, then test's figures for each class, or for the `most` with the lowest F1."""
        test = self.metrics["test"]
        names = [key[len("f1[") : -1] for key in test if key.startswith("f1[")]
        header = f"test's {most} worst classes" if most and len(names) > most else "test, by class"
        worst = set(sorted(names, key=lambda name: test[f"f1[{name}]"])[:most])
        rows = [
            [inert(name), *(shown(metric, test[f"{metric}[{name}]"]) for metric in BY_CLASS)]
            for name in names
            if name in worst
        ]
        return [[header, *BY_CLASS], *rows] if rows else []

    def sample(self, count: int, *, wrong: bool) -> list[Case]:
        """A fixed random choice of the wrong cases, or of the right ones."""
        cases = [case for case in self.cases if case.wrong == wrong]
        return random.Random(0).sample(cases, min(count, len(cases)))
