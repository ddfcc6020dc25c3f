"""An export, opened by jaxrat's own code. The Python in its folder is never run."""

import os
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import jax

from jaxrat.core import files
from jaxrat.core.examples import Example
from jaxrat.core.targets import SeveralLabels
from jaxrat.data.new_texts import pair_examples, text_examples
from jaxrat.data.tables.columns import Columns
from jaxrat.errors import JaxratError, warn
from jaxrat.export import runner
from jaxrat.report.explanation import EXPLANATIONS, AnyExplanation
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import Function, LoadedRun, load_run
from jaxrat.run.model import Model


class LoadedExport:
    """An export, with the members of a `LoadedRun` that explaining needs."""

    columns = Columns()  # Their names stay with the run.

    def __init__(self, path: Path) -> None:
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
        self.marking = facts.get("marking", "unrecorded")

    def explain(self, inputs: Iterable[Any]) -> list[AnyExplanation]:
        paired = self.task.kind == "pairs"
        examples = pair_examples(inputs) if paired else text_examples(inputs)
        try:
            results = runner.explain_with(self._package, map(_words, examples), warn)
        except runner.ExportError as error:
            raise JaxratError(str(error)) from error
        kind = self._package.facts.get("kind")
        drawn = EXPLANATIONS[kind if kind == SeveralLabels.kind else self.task.kind]
        return [drawn(**result) for result in results]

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
    if not folder.is_export():
        return load_run(workdir, black_box)
    if black_box is not None:
        raise JaxratError(f"{folder.path} is an export, which has no black box. Leave that out.")
    return LoadedExport(folder.path)


def _words(example: Example) -> runner.Words:
    """The example's sides and its own token offsets, which may have come from the user."""
    if (rows := example.boundary) is None:
        return (example.text,), [list(example.offsets)]
    shift = example.offsets[rows][0]
    second = [(start - shift, end - shift) for start, end in example.offsets[rows + 1 :]]
    return tuple(example.sides), [list(example.offsets[1:rows]), second]
