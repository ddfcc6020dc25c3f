"""An export, opened by jaxrat's own code. The Python in its folder is never run."""

import os
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from jaxrat import compilations, files
from jaxrat.blackbox import probes
from jaxrat.blackbox.probes import PredictorBox
from jaxrat.blackbox.sources import RunPredictor
from jaxrat.core.examples import Example
from jaxrat.core.targets import Classes, SeveralLabels
from jaxrat.core.targets.calibration import Calibration
from jaxrat.data.new_inputs import pair_examples, text_examples
from jaxrat.data.tables.columns import Columns
from jaxrat.data.text.vocabulary import NgramVocabulary
from jaxrat.errors import JaxratError, warn
from jaxrat.export import runner
from jaxrat.methods.posthoc.shared import is_function, is_pretrained
from jaxrat.report.explanation import EXPLANATIONS, AnyExplanation
from jaxrat.run.black_box_sources import function_of
from jaxrat.run.folder import RunFolder
from jaxrat.run.formats.retired import advise_training_again
from jaxrat.run.load import Function, LoadedRun, load_run
from jaxrat.run.model import Model


class LoadedExport:
    """An export, with the members of a `LoadedRun` that explaining needs."""

    def __init__(self, path: Path, black_box: Any = None) -> None:
        try:
            self._package = runner.read_package(path)
            facts = self._package.facts
            self.labels = tuple(facts["labels"])
            self.task = types.SimpleNamespace(kind="pairs" if facts["paired"] else "texts")
        except runner.ExportError as error:
            raise JaxratError(str(error)) from error
        except Exception as error:  # Whatever goes wrong in making sense of its files.
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise JaxratError(f"The export in {path} is damaged ({why}). Copy it again.") from error
        self.folder, self.vocabulary = RunFolder(path), self._package.vocabulary
        self.parts = [path / name for name in runner.DATA_FILES]
        self.columns = Columns(*facts.get("text_columns", ()))
        self.ignored = facts.get("ignored", {})
        self.marking = facts.get("marking", "unrecorded")
        if isinstance(self.vocabulary, NgramVocabulary) and not self.vocabulary.passage:
            advise_training_again(path)
        if "thresholds" not in facts and "calibration" in facts:  # Earlier releases had none here.
            target = SeveralLabels if facts.get("kind") == SeveralLabels.kind else Classes
            calibration = Calibration(**facts["calibration"])
            facts["thresholds"] = target(self.labels, calibration=calibration).thresholds()
        if black_box is not None and "columns" not in facts:
            raise JaxratError(f"{path} is an export, which has no black box. Leave that out.")
        named = facts.get("black_box") if is_pretrained(facts.get("black_box")) else None
        source = named if black_box is None else black_box
        self._ask = self._asking(source) if "columns" in facts else None

    def explain(self, inputs: Iterable[Any]) -> list[AnyExplanation]:
        paired = self.task.kind == "pairs"
        examples = pair_examples(inputs) if paired else text_examples(inputs)
        answers = self._ask.on(examples)() if self._ask and examples else None
        if answers is not None:  # In the black box's own order, as the export takes them.
            answers = answers[:, np.argsort(self._package.facts["columns"])]
        try:
            with compilations.suspend_cache():
                results = runner.explain_with(self._package, map(_words, examples), warn, answers)
        except runner.ExportError as error:
            raise JaxratError(str(error)) from error
        kind = self._package.facts.get("kind")
        drawn = EXPLANATIONS[kind if kind == SeveralLabels.kind else self.task.kind]
        return [drawn(**result) for result in results]

    def _asking(self, source: Any) -> PredictorBox:
        """An explainer's export lacks its black box, so it comes from the user or from the hub."""
        if source is None:
            raise JaxratError(
                f"{self.folder.path} is an explainer, which needs its black box's answers. Give "
                "it as `workdir`, with a `black_box`: hf:MODEL, a run folder or MODULE:FUNCTION."
            )
        if isinstance(source, str | os.PathLike) and not is_function(os.fspath(source)):
            source = RunPredictor(load_run_or_export(source, None))
        function = function_of(source)
        if self._package.facts["named"]:
            probes.refuse_other_names(function.classes, self.labels)
        own = probes.declared_order(function.classes, self.labels)
        columns = probes.columns_of(own, self.labels) if own else self._package.facts["columns"]
        return PredictorBox(function, self.labels, columns, np.zeros((0, 0)))

    def __getstate__(self) -> dict[str, Any]:
        function: Any = self._package.function.serialize()
        return vars(self) | {"_package": self._package._replace(function=function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        function = jax.export.deserialize(state["_package"].function)
        vars(self).update(state, _package=state["_package"]._replace(function=function))


class ExportedModel(Model):
    """A `Model` that only explains. The settings, metrics and audit stay with its run."""

    def __init__(self, export: LoadedExport) -> None:
        self._run = export  # type: ignore[assignment]
        self.workdir, self.labels = export.folder.path, export.labels
        self.config, self.metrics, self.audit = {}, None, None

    def evaluate(self, *_: Any, **__: Any) -> NoReturn:
        raise self._run.folder.only_an_export()

    def _trained(self) -> NoReturn:
        raise self._run.folder.only_an_export()

    def __repr__(self) -> str:
        return f"<jaxrat.Model: an export, in {self.workdir}>"


def load_run_or_export(workdir: str | os.PathLike, black_box: Function) -> LoadedRun | LoadedExport:
    folder = RunFolder(files.user_path(workdir))
    return (
        LoadedExport(folder.path, black_box) if folder.is_export() else load_run(workdir, black_box)
    )


def _words(example: Example) -> runner.Words:
    """The example's sides and its own token offsets, which may have come from the user."""
    if (rows := example.boundary) is None:
        return (example.text,), [list(example.offsets)]
    shift = example.offsets[rows][0]
    second = [(start - shift, end - shift) for start, end in example.offsets[rows + 1 :]]
    return tuple(example.sides), [list(example.offsets[1:rows]), second]
