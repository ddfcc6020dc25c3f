"""A trained model, opened from its run folder."""

import functools
import json
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import jax

from jaxrat import files
from jaxrat.data.batching import Encoded, encode, inference_batches
from jaxrat.data.examples import Example
from jaxrat.data.new_texts import pair_examples, text_examples
from jaxrat.data.tasks import TASKS, load_corpus, split_of
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import eraser, metrics
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.evaluation.stability import Stability, compared
from jaxrat.explanation import AnyExplanation, Explanation, PairExplanation, explanation_of
from jaxrat.run_folder import RunFolder
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants


class Model:
    """The best checkpoint of a run. `jaxrat.train` and `jaxrat.load` return one.

    Attributes:
        workdir: The run folder.
        labels: The names of the classes, or of the ratings.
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
        self._task = TASKS[self._run.task]

        checkpoints = Checkpoints(folder.checkpoints) if folder.is_set_up() else None
        if checkpoints is None or checkpoints.best is None:
            raise JaxratError(
                f"The run in {self.workdir} has not finished an epoch. "
                "Run its training command again to go on with it."
            )
        self._embeddings = folder.read_embeddings()
        self._vocabulary, table = self._embeddings
        problem = manifest.problem(self._embeddings, steps_per_epoch=1)
        method = self._run.recipe.build(manifest.config.method, problem)
        _, batch = next(inference_batches(encode([Example("", ())], self._vocabulary)))
        params, extra = restore_best(method, table, batch, checkpoints)
        params = constants(method, table) | params
        self._explain_batch = functools.partial(jax.jit(method.explain), params, extra)
        self._params, self._reads_all = params, method.attend is not None
        self._stability = None
        if method.attend and self._task.classifies_texts:
            self._stability = Stability(method, params, extra, problem, self._embeddings)

    @overload
    def explain(self, texts: Iterable[str]) -> list[Explanation]: ...

    @overload
    def explain(self, texts: Iterable[tuple[str, str]]) -> list[PairExplanation]: ...

    def explain(self, texts: Iterable[Any]) -> list[Any]:
        """One explanation a text, in order. A model of pairs takes (premise, hypothesis).

        A text is cut after 65,536 words, and a pair's side after 500, with a warning.
        """
        examples = pair_examples(texts) if self._task.paired else text_examples(texts)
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
        corpus = load_corpus(self._run, folder)
        examples = split_of(corpus, split)
        if corpus.fingerprint() != self._corpus:
            warn(f"The {self._run.task} in {folder} is not the data that this run was trained on.")
        predictions = self._predict(examples)
        if path:
            if self._run.max_examples:
                warn(
                    f"This run has --max_examples, so {path} may cover only a sample of {split}. "
                    "--predictions takes whole splits."
                )
            records = eraser.rationale_records(examples, predictions)
            if not self._task.rated:
                data = encode(examples, self._vocabulary)
                verdicts = eraser.class_records(predictions, self.labels, data, self._infer)
                records = map(operator.or_, records, verdicts)
            with files.writing(path) as stream:
                stream.writelines(json.dumps(record) + "\n" for record in records)
        scores = self._score(examples, predictions)
        return scores | compared(predictions, other._predict(examples)) if other else scores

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
        if path.resolve() == RunFolder(self.workdir).history.resolve():
            raise JaxratError(f"--output would overwrite {path}, which is part of the run.")
        if self._task.paired:
            raise JaxratError(
                "ERASER's format has no place for the links of a pair. Leave out --output, and "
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
        scores = metrics.score(examples, predictions)
        if not self._task.classifies_texts:  # Faithfulness follows a class as words are deleted.
            return scores
        limit = self._run.faithfulness_examples
        if self._stability:
            scores |= self._stability.scores(
                examples, predictions, self._infer, self.config["swaps"], limit
            )
        return scores | metrics.faithfulness_scores(
            examples, predictions, self._infer, self._vocabulary, limit
        )

    def _explanation(self, example: Example, prediction: Prediction) -> AnyExplanation:
        return explanation_of(example, prediction, self.labels, self._task.rated)

    def _predict(self, examples: Sequence[Example]) -> list[Prediction]:
        return self._infer(encode(examples, self._vocabulary))

    def _infer(self, data: Encoded) -> list[Prediction]:
        return infer(self._explain_batch, data)

    def __repr__(self) -> str:
        return f"<jaxrat.Model: {self._run.method} on {self._run.task}, in {self.workdir}>"
