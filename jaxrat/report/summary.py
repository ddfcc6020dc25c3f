"""What the end of a run has to show, in the terminal and in the report alike."""

import random
from typing import Any, NamedTuple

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
    metrics: dict[str, dict[str, float]]
    history: list[dict[str, Any]]
    best: dict[str, Any]
    complaints: list[str]
    cases: list[Case]

    @property
    def selects(self) -> bool:
        """A model that reads every word has nothing to highlight."""
        return any(scores["selected"] < 1 for scores in self.metrics.values())

    def sample(self, count: int, *, wrong: bool) -> list[Case]:
        """A fixed random choice, not the flattering ones."""
        cases = [case for case in self.cases if case.wrong == wrong]
        return random.Random(0).sample(cases, min(count, len(cases)))
