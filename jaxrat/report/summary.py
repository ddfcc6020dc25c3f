"""What the end of a run has to show, in the terminal and in the report alike."""

import random
from typing import Any, NamedTuple

from jaxrat.evaluation.metrics import FLOORS
from jaxrat.explanation import Explanation


class Case(NamedTuple):
    """An explanation beside the right answer."""

    explanation: Explanation
    label: str | None = None
    rationale: tuple[bool, ...] | None = None

    @property
    def wrong(self) -> bool:
        return self.label not in (None, self.explanation.label)


class Summary(NamedTuple):
    config: dict[str, Any]
    sizes: dict[str, int]
    notes: tuple[str, ...]
    metrics: dict[str, dict[str, float]]
    history: list[dict[str, Any]]
    best: dict[str, Any]
    complaints: list[str]
    cases: list[Case]

    @property
    def selects(self) -> bool:
        """A model that reads every word has nothing to highlight."""
        return any(scores["selected"] < 1 for scores in self.metrics.values())

    def table(self) -> list[list[str]]:
        """A header, then a row a metric: its value on each split, and its floors on test."""
        test = self.metrics["test"]
        floors = FLOORS if self.selects else ()
        rows = [["", *self.metrics, *floors]]
        for name in test:
            if name.rpartition("_")[2] not in FLOORS:
                values = [scores.get(name) for scores in self.metrics.values()]
                values += [test.get(f"{name}_{floor}") for floor in floors]
                rows.append([name, *("" if v is None else f"{v:z.3f}" for v in values)])
        return rows

    def sample(self, count: int, *, wrong: bool) -> list[Case]:
        """A fixed random choice, not the flattering ones."""
        cases = [case for case in self.cases if case.wrong == wrong]
        return random.Random(0).sample(cases, min(count, len(cases)))
