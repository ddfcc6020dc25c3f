"""A trained model, opened from its run folder."""

import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrat import files
from jaxrat.data.batching import Encoded, encode, inference_batches
from jaxrat.data.examples import Example
from jaxrat.data.tasks import load_corpus, split_of
from jaxrat.data.tokenizer import tokenize
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import eraser, metrics
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.explanation import Explanation, explanation_of
from jaxrat.methods import METHODS
from jaxrat.methods.base import Problem
from jaxrat.run_folder import RunFolder
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants

MAX_WORDS = 65_536


class Model:
    """The best checkpoint of a run. `jaxrat.train` and `jaxrat.load` return one.

    Attributes:
        workdir: The run folder.
        labels: The names of the classes.
        config: The settings in effect, as keywords of `jaxrat.train`.
        metrics: What `metrics.json` holds, or None if the run has not finished.
    """

    def __init__(self, workdir: str | os.PathLike) -> None:
        self.workdir = files.user_path(workdir)
        folder = RunFolder(self.workdir)
        manifest = folder.read_manifest()
        self.labels = manifest.labels
        self.config: dict[str, Any] = manifest.config.in_effect()
        self.metrics = folder.read_metrics()
        self._run, self._corpus = manifest.config.run, manifest.corpus

        checkpoints = Checkpoints(folder.checkpoints) if folder.is_set_up() else None
        if checkpoints is None or checkpoints.best is None:
            raise JaxratError(
                f"The run in {self.workdir} has not finished an epoch. "
                "Run its training command again to go on with it."
            )
        self._vocabulary, table = folder.read_embeddings()
        problem = Problem(len(self.labels), table.shape[1], steps_per_epoch=1)
        method = METHODS[self._run.method].build(manifest.config.method, problem)
        _, batch = next(inference_batches(encode([Example("", ())], self._vocabulary)))
        params, extra = restore_best(method, table, batch, checkpoints)
        params |= constants(method, table)
        self._explain_batch = functools.partial(jax.jit(method.explain), params, extra)

    def explain(self, texts: Iterable[str]) -> list[Explanation]:
        """One explanation a text, in order. Past 65,536 words, a text is cut, with a warning."""
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise JaxratError("explain takes a list of texts. For one text, pass [text].")
        examples = [_example_of(text, number) for number, text in enumerate(texts, 1)]
        pairs = zip(examples, self._predict(examples), strict=True)
        return [explanation_of(example, prediction, self.labels) for example, prediction in pairs]

    def evaluate(
        self,
        split: str = "test",
        data_dir: str | os.PathLike | None = None,
        *,
        output: str | os.PathLike | None = None,
    ) -> dict[str, float]:
        """The metrics on a split of the run's task, computed afresh.

        `output` is a .jsonl file, which gets the predictions in ERASER's format.
        """
        path = None if output is None else self._predictions_path(output)
        folder = files.find_data_dir(data_dir)
        corpus = load_corpus(self._run, folder)
        examples = split_of(corpus, split)
        if corpus.fingerprint() != self._corpus:
            warn(f"The {self._run.task} in {folder} is not the data that this run was trained on.")
        if path:
            if self._run.max_examples:
                warn(
                    f"This run has --max_examples, so {path} may cover only a sample of {split}. "
                    "--predictions takes whole splits."
                )
            data = encode(examples, self._vocabulary)
            with files.writing(path) as stream:
                for record in eraser.to_records(examples, self.labels, data, self._infer):
                    stream.write(json.dumps(record) + "\n")
        return self._score(examples, self._predict(examples))

    def _predictions_path(self, output: str | os.PathLike) -> Path:
        path = files.user_path(output)
        if path.suffix.lower() != ".jsonl":
            raise JaxratError(f"--output is {path}, but must end in .jsonl.")
        if path.resolve() == RunFolder(self.workdir).history.resolve():
            raise JaxratError(f"--output would overwrite {path}, which is part of the run.")
        if self._run.bias is not None:
            raise JaxratError(
                "--bias adds a token to each text, so this run's predictions would not fit the "
                "task's documents. Leave out --output."
            )
        return path

    def _score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        return metrics.score(examples, predictions) | metrics.faithfulness_scores(
            examples, predictions, self._infer, self._vocabulary, self._run.faithfulness_examples
        )

    def _predict(self, examples: Sequence[Example]) -> list[Prediction]:
        return self._infer(encode(examples, self._vocabulary))

    def _infer(self, data: Encoded) -> list[Prediction]:
        return infer(self._explain_batch, data)

    def __repr__(self) -> str:
        return f"<jaxrat.Model: {self._run.method} on {self._run.task}, in {self.workdir}>"


def _example_of(text: object, number: int) -> Example:
    if not isinstance(text, str):
        raise JaxratError(f"Text {number} is a {type(text).__name__}, not a string.")
    offsets = tokenize(text)
    if len(offsets) > MAX_WORDS:
        warn(
            f"The text that begins {text[:30]!r} has {len(offsets):,} words. "
            f"It was cut after {MAX_WORDS:,}."
        )
    return Example(text, offsets[:MAX_WORDS])
