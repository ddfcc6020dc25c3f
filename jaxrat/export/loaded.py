"""An export, opened by jaxrat's code. The Python in its folder is never run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat import compilations
from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox
from jaxrat.core.targets import Classes, Ratings, SeveralLabels
from jaxrat.core.targets.calibration import Calibration
from jaxrat.data.input_kinds import PAIRS, TEXTS
from jaxrat.data.tables.columns import Columns
from jaxrat.data.text.vocabulary import NgramVocabulary
from jaxrat.errors import JaxratError, warn
from jaxrat.export import runner
from jaxrat.report.explanation import AnyExplanation, make_explanation


class LoadedExport:
    """An export, with the members of a `LoadedRun` that explaining needs.

    The export of a post-hoc explainer `needs_box`, and its opener must then set `box`.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._package = runner.read_package(path)
            self.facts = facts = self._package.facts
            self.labels, self.input_kind = (
                tuple(facts["labels"]),
                PAIRS if facts["paired"] else TEXTS,
            )
            target = SeveralLabels if facts.get("kind") == SeveralLabels.kind else Classes
            calibration = Calibration(**facts.get("calibration", {}))
            self.target = (Ratings if facts["rated"] else target)(
                self.labels, calibration=calibration
            )
        except runner.ExportError as error:
            raise JaxratError(str(error)) from error
        except Exception as error:  # Whatever goes wrong in making sense of its files.
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise JaxratError(f"The export in {path} is damaged ({why}). Copy it again.") from error
        self.path, self.vocabulary = path, self._package.vocabulary
        self.parts = [path / name for name in runner.DATA_FILES]
        self.columns = Columns(*facts.get("text_columns", ()))
        self.ignored = facts.get("ignored", {})
        self.marking = facts.get("marking", "unrecorded")
        self.retired = isinstance(self.vocabulary, NgramVocabulary) and not self.vocabulary.passage
        self.needs_box = "columns" in facts
        self.box: BlackBox | None = None
        if "calibration" in facts:  # Earlier releases saved no thresholds.
            facts.setdefault("thresholds", self.target.thresholds())

    def explain(self, inputs: Iterable[Any]) -> list[AnyExplanation]:
        examples = self.input_kind.examples(inputs, self.vocabulary)
        answers = self.box.on(examples)() if self.box and examples else None
        if answers is not None:  # The export takes them in the order of its first black box.
            answers = answers[:, np.argsort(self.facts["columns"])]
        try:
            with compilations.suspend_cache():
                results = runner.explain_with(self._package, map(_words, examples), warn, answers)
        except runner.ExportError as error:
            raise JaxratError(str(error)) from error
        return [make_explanation(self.input_kind, result) for result in results]

    def check_black_box(self) -> None:
        """Refuses an explainer's export that has not been given its black box."""
        if self.needs_box and self.box is None:
            raise JaxratError(
                f"{self.path} is an explainer, which needs its black box's answers. Give "
                "it as `workdir`, with a `black_box`: hf:MODEL, a run folder or MODULE:FUNCTION."
            )

    def __getstate__(self) -> dict[str, Any]:
        function: Any = self._package.function.serialize()
        return vars(self) | {"_package": self._package._replace(function=function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        function = jax.export.deserialize(state["_package"].function)
        vars(self).update(state, _package=state["_package"]._replace(function=function))


def _words(example: Example) -> runner.Words:
    """Returns the example's sides and token offsets, which may have come from the user."""
    if (rows := example.boundary) is None:
        return (example.text,), [list(example.offsets)]
    shift = example.offsets[rows][0]
    second = [(start - shift, end - shift) for start, end in example.offsets[rows + 1 :]]
    return tuple(example.sides), [list(example.offsets[1:rows]), second]
