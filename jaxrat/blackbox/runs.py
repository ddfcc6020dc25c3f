"""Wraps a jaxrat run or export as a `Predictor`, which keeps its calibration and thresholds."""

from typing import Any

import numpy as np

from jaxrat.blackbox.predictor import Answers, Outputs, Predictor
from jaxrat.blackbox.units import Sides, Units
from jaxrat.data.text.ignoring import without
from jaxrat.errors import JaxratError


class RunPredictor(Predictor):
    """The model of a `LoadedRun` or a `LoadedExport`."""

    def __init__(self, run: Any) -> None:
        self.name, self._run, self.columns = str(run.folder.path), run, run.columns
        self.labels = self.classes = tuple(run.labels)
        if run.task.kind == "images":
            raise JaxratError(f"{self.name} classifies images, and an explainer scores words.")
        self.paired = run.task.kind == "pairs"
        [first] = run.explain([("a", "a") if self.paired else "a"])
        named_type = "multi" if isinstance(first.label, list) else "class"
        self.label_type = named_type if first.probabilities else "number"

    def reading(self, words: Units) -> tuple[Units, Sides]:
        """Leaves out ignored phrases. Cutting one word from such a phrase would expose the rest."""
        if not self._run.ignored:
            return words, words.sides
        kept = without(self._run.ignored, words.sides[0], words.spans[0]).kept
        return words._replace(spans=([words.spans[0][place] for place in kept],)), words.sides

    def _outputs(self, batch: list[Sides]) -> Outputs:
        return self._answers(batch).outputs

    def _answers(self, batch: list[Sides]) -> Answers:
        # A model of pairs refuses an empty side.
        inputs = [
            tuple(side if side.strip() else "." for side in sides) if len(sides) > 1 else sides[0]
            for sides in batch
        ]
        found = self._run.explain(inputs)
        if self.label_type == "number":
            several = len(self.labels) > 1
            numbers = np.array([list(e.label.values()) if several else [e.label] for e in found])
            return Answers(numbers, np.ones(numbers.shape, bool))
        outputs = np.array([list(e.probabilities.values()) for e in found])
        return Answers(outputs, np.array([np.isin(self.labels, e.label) for e in found]))
