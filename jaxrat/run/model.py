"""A trained model, opened from its run folder."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from jaxrat.core import files
from jaxrat.core.examples import Example
from jaxrat.core.explanation import (
    Explanation,
    ImageExplanation,
    PairExplanation,
)
from jaxrat.data.batching import encode
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.sources import open_source
from jaxrat.data.tables.streams import inputs_in
from jaxrat.data.tasks import split_of
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import eraser
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.stability import compared
from jaxrat.run.folder import RunFolder
from jaxrat.run.inputs import refuse_overwriting
from jaxrat.run.load import LoadedRun


class Model:
    """The best checkpoint of a run. Only `jaxrat.train` and `jaxrat.load` make one.

    Attributes:
        workdir: The run folder.
        labels: The names of the classes, or of the ratings.
        config: The settings in effect, as keywords of `jaxrat.train`.
        metrics: What `metrics.json` holds, or None if the run has not finished.
        audit: The verdict on the highlights, as `audit.json` holds it, or None if there was none.
    """

    def __init__(self, run: LoadedRun) -> None:
        self._run = run
        self.workdir, self.labels = run.folder.path, run.manifest.labels
        self.config: dict[str, Any] = run.config.in_effect()
        self.metrics, self.audit = run.folder.read_metrics(), run.folder.read_audit()

    @overload
    def explain(self, texts: Iterable[str]) -> list[Explanation]: ...

    @overload
    def explain(self, texts: Iterable[tuple[str, str]]) -> list[PairExplanation]: ...

    @overload
    def explain(self, texts: Iterable[np.ndarray]) -> list[ImageExplanation]: ...

    def explain(self, texts: Iterable[Any]) -> list[Any]:
        """One explanation a text, in order. A model of pairs takes (premise, hypothesis).

        A model of images takes arrays, of whole numbers up to 255 or of fractions up to 1.
        A data frame is explained row by row, in the column of training.
        A text is cut after 65,536 words, and a pair's side after 500, with a warning.
        """
        return self._run.explain(self._in_frame(texts))

    def evaluate(
        self,
        split: str = "test",
        data_dir: str | os.PathLike | None = None,
        *,
        output: str | os.PathLike | None = None,
        against: str | os.PathLike | None = None,
    ) -> dict[str, float]:
        """The metrics on a split of the run's task, computed afresh.

        `output` is a .jsonl file, which gets the predictions in ERASER's format. `against` is
        the run folder of another attention model, such as another seed's, to compare this one with.
        """
        run = self._run
        other = None if against is None else self._comparable(against)
        path = None if output is None else self._predictions_path(output, data_dir, other)
        whole = split_of(run.corpus(data_dir), split)
        examples = run.affordable(whole)
        predictions = run.predict(examples)
        if path:
            if (capped := run.config.run.max_examples) or len(examples) < len(whole):
                warn(
                    f"This run has {'`max_examples`' if capped else '`sample`'}, so {path} may "
                    f"cover only a sample of {split}. `predictions` takes whole splits."
                )
            self._write(path, examples, predictions)
        scores = run.score(examples, predictions)
        return scores | compared(predictions, other.predict(examples)) if other else scores

    def _in_frame(self, frame: Any) -> Iterable[Any]:
        """The texts of a frame, a dict of columns or a list of dicts. Anything else is itself."""
        records = isinstance(frame, list) and frame and all(isinstance(r, Mapping) for r in frame)
        named = hasattr(frame, "columns") or hasattr(frame, "column_names")
        if not (records or named or isinstance(frame, Mapping)):
            return frame
        columns = self._run.columns
        reading = columns.reading(lambda _: None, None, None)
        table = open_source(frame, "The data", reading)
        return inputs_in(table, self._run.task.kind == "pairs", Columns(), columns, reading.note)

    def _comparable(self, workdir: str | os.PathLike) -> LoadedRun:
        other = LoadedRun(RunFolder(files.user_path(workdir)))
        for run in (self._run, other):
            if not run.stability:
                raise JaxratError(
                    f"`against` compares attention over a text's words, and the classes that it "
                    f"gives. {run.folder.path} is {run.config.title}."
                )
        if other.manifest.labels != self.labels:
            raise JaxratError(f"`against` is {other.folder.path}, which has other classes.")
        return other

    def _predictions_path(
        self, output: str | os.PathLike, data_dir: str | os.PathLike | None, other: LoadedRun | None
    ) -> Path:
        path, task = files.user_path(output), self._run.task
        if path.suffix.lower() != ".jsonl":
            raise JaxratError(f"`output` is {path}, but must end in .jsonl.")
        for run in filter(None, (self._run, other)):
            refuse_overwriting(path, run.folder, files.find_data_dir(data_dir))
        if task.kind in ("pairs", "images"):
            raise JaxratError(
                f"ERASER's format has no place for {task.kind}. Leave out `output`, and "
                "write them with launch.explain."
            )
        if self._run.config.run.bias is not None:
            raise JaxratError(
                "`bias` adds a token to each text, so this run's predictions would not fit the "
                "task's documents. Leave out `output`."
            )
        return path

    def _write(
        self, path: Path, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> None:
        run, records = self._run, eraser.rationale_records(examples, predictions)
        if not (run.task.kind == "ratings" or run.config.posthoc):
            data = encode(examples, run.vocabulary)
            verdicts = eraser.class_records(predictions, self.labels, data, run.infer)
            records = map(operator.or_, records, verdicts)
        with files.writing(path) as stream:
            stream.writelines(json.dumps(record) + "\n" for record in records)

    def __repr__(self) -> str:
        return f"<jaxrat.Model: {self._run.config.title}, in {self.workdir}>"
