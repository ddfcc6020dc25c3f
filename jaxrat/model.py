"""A trained model, opened from its run folder."""

import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from jaxrat import black_box_sources, files
from jaxrat.data.batching import Encoded, encode
from jaxrat.data.examples import Example, fixed_sample
from jaxrat.data.new_images import image_examples
from jaxrat.data.new_texts import pair_examples, text_examples
from jaxrat.data.saved_splits import read_splits
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.sources import open_source
from jaxrat.data.tables.streams import inputs_in
from jaxrat.data.tasks import load_corpus, split_of
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import eraser, metrics, posthoc, shortcuts
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.evaluation.stability import Stability, compared
from jaxrat.explanation import (
    AnyExplanation,
    Explanation,
    ImageExplanation,
    PairExplanation,
    explanation_of,
)
from jaxrat.methods.base import BlackBox
from jaxrat.run_folder import RunFolder
from jaxrat.trained import open_run


class Model:
    """The best checkpoint of a run. `jaxrat.train` and `jaxrat.load` return one.

    Attributes:
        workdir: The run folder.
        labels: The names of the classes, or of the ratings.
        config: The settings in effect, as keywords of `jaxrat.train`.
        metrics: What `metrics.json` holds, or None if the run has not finished.
        audit: The verdict on the highlights, as `audit.json` holds it, or None if there was none.
    """

    def __init__(
        self, workdir: str | os.PathLike, black_box: Callable[[Any], Any] | str | None = None
    ) -> None:
        self.workdir = files.user_path(workdir)
        folder = RunFolder(self.workdir)
        self._trained = open_run(folder)
        manifest, embeddings, problem, method, params, extra = self._trained
        self.labels = manifest.labels
        self.config: dict[str, Any] = manifest.config.in_effect()
        self.metrics, self.audit = folder.read_metrics(), folder.read_audit()
        self._scale = manifest.scale
        self._settings, self._corpus = manifest.config, manifest.corpus
        self._run, self._vocabulary = manifest.config.run, embeddings.vocabulary
        self._task, self._params = self._run.source, params
        self._explain_batch = functools.partial(jax.jit(method.explain), params, extra)
        self._stability = None
        if method.attend and self._task.classifies_texts:
            self._stability = Stability(method, params, extra, problem, embeddings)

        self._box = black_box_sources.reopened(folder, manifest, embeddings, black_box)
        self._survey = None if method.stages else method.survey
        attends = method.attend or self._task.prepare
        self._marking = "posthoc" if self._settings.posthoc else "attended" if attends else "seen"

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
        if hasattr(texts, "columns"):
            texts = self._in_frame(texts)
        if self._vocabulary.image:
            examples = image_examples(texts, self._vocabulary.image)
        else:
            examples = pair_examples(texts) if self._task.paired else text_examples(texts)
        if self._task.prepare:
            examples = list(map(self._task.prepare, examples))
        return list(map(self._explanation, examples, self._predict(examples)))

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
        other = None if against is None else self._comparable(against)
        path = None if output is None else self._predictions_path(output)
        folder = files.find_data_dir(data_dir)
        if self._run.own:
            corpus = read_splits(RunFolder(self.workdir).splits, self.labels, self._corpus)
        else:
            corpus = load_corpus(self._run, folder)
        examples = self._affordable(split_of(corpus, split))
        if corpus.fingerprint() != self._corpus:
            warn(f"The {self._run.task} in {folder} is not the data that this run was trained on.")
        elif self._box and black_box_sources.is_function(self.config["black_box"]):
            black_box_sources.refuse_other_function(self._box, corpus, RunFolder(self.workdir))
        predictions = self._predict(examples)
        if path:
            if self._run.max_examples or len(examples) < len(corpus.splits[split]):
                cap = "--max_examples" if self._run.max_examples else "--sample"
                warn(
                    f"This run has {cap}, so {path} may cover only a sample of {split}. "
                    "--predictions takes whole splits."
                )
            records = eraser.rationale_records(examples, predictions)
            if not (self._task.rated or self._settings.posthoc):
                data = encode(examples, self._vocabulary)
                verdicts = eraser.class_records(predictions, self.labels, data, self._infer)
                records = map(operator.or_, records, verdicts)
            with files.writing(path) as stream:
                stream.writelines(json.dumps(record) + "\n" for record in records)
        scores = self._score(examples, predictions)
        return scores | compared(predictions, other._predict(examples)) if other else scores

    @property
    def _columns(self) -> Columns:
        return Columns(self._run.text_column, self._run.pair_column, self._run.label_column)

    def _in_frame(self, frame: Any) -> Iterable[Any]:
        reading = self._columns.reading(lambda _: None, None, None)
        table = open_source(frame, "The data frame", reading)
        return inputs_in(table, self._task.paired, Columns(), self._columns, reading.note)

    def _comparable(self, workdir: str | os.PathLike) -> "Model":
        other = Model(workdir)
        for model in (self, other):
            if not model._stability:
                raise JaxratError(
                    f"--against compares attention over a text's words, and the classes that it "
                    f"gives. {model.workdir} is {model._run.method} on {model._run.task}."
                )
        if other.labels != self.labels:
            raise JaxratError(f"--against is {other.workdir}, which has other classes.")
        return other

    def _predictions_path(self, output: str | os.PathLike) -> Path:
        path = files.user_path(output)
        if path.suffix.lower() != ".jsonl":
            raise JaxratError(f"--output is {path}, but must end in .jsonl.")
        if RunFolder(self.workdir).holds(path):
            raise JaxratError(f"--output would overwrite {path}, which is part of the run.")
        if self._task.paired or self._task.pictured:
            raise JaxratError(
                f"ERASER's format has no place for {self._task.kind}. Leave out --output, and "
                "write them with launch.explain."
            )
        if self._run.bias is not None:
            raise JaxratError(
                "--bias adds a token to each text, so this run's predictions would not fit the "
                "task's documents. Leave out --output."
            )
        return path

    def _score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        scores = metrics.score(examples, predictions, self._scale.spread if self._scale else 1.0)
        scores |= self._shortcuts(examples, predictions)
        if self._settings.posthoc:
            return scores | posthoc.posthoc_scores(self._black_box(), examples, predictions)
        if "faithfulness_examples" not in self.config:
            return scores
        limit = self._run.faithfulness_examples
        if self._stability:
            scores |= self._stability.scores(
                examples, predictions, self._infer, self.config["swaps"], limit
            )
        return scores | metrics.faithfulness_scores(
            examples, predictions, self._infer, self._vocabulary, limit
        )

    def _shortcuts(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        if self._task.rated or self._task.paired or all(p.mask.all() for p in predictions):
            return {}
        labels: Any = [x.label for x in (predictions if self._settings.posthoc else examples)]
        masks = [p.scores if self._marking == "attended" else 1.0 * p.mask for p in predictions]
        scores = shortcuts.mask_label_scores(masks, labels, self._task.pictured)
        if self._task.prepare:
            scores |= shortcuts.default_token_scores(masks, labels, self.labels)
        return scores

    def _affordable(self, examples: Sequence[Example]) -> list[Example]:
        limit = self._settings.method.limit(training=False) if self._settings.posthoc else None
        return fixed_sample(examples, limit)

    def _black_box(self) -> BlackBox:
        if self._box is None:
            raise JaxratError(
                f"The run in {self.workdir} explains a function, which a folder cannot hold. Give "
                "it again, as --black_box=MODULE:FUNCTION or jaxrat.load(workdir, black_box=f)."
            )
        return self._box

    def _explanation(self, example: Example, prediction: Prediction) -> AnyExplanation:
        return explanation_of(example, prediction, self.labels, self._task.rated, self._scale)

    def _predict(self, examples: Sequence[Example]) -> list[Prediction]:
        if not examples:
            return []
        data = encode(examples, self._vocabulary)
        if self._settings.posthoc:
            data = posthoc.briefed(data, examples, self._black_box(), self._survey, self._run.seed)
        return self._infer(data)

    def _infer(self, data: Encoded) -> list[Prediction]:
        return infer(self._explain_batch, data)

    def __repr__(self) -> str:
        return f"<jaxrat.Model: {self._run.method} on {self._run.task}, in {self.workdir}>"
