"""A trained model, opened from its run folder."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrat import files
from jaxrat.core.examples import Example
from jaxrat.core.targets import SeveralLabels
from jaxrat.core.types import Params
from jaxrat.data.batching import encode
from jaxrat.data.tables.streams import inputs_in_frame
from jaxrat.data.tasks import split_of
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import eraser
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.stability import compare_models
from jaxrat.export.function import Padded
from jaxrat.export.loaded import LoadedExport
from jaxrat.report.explanation import Explanation, ImageExplanation, PairExplanation, attach_row
from jaxrat.run.folder import RunFolder, export_error
from jaxrat.run.inputs import refuse_overwriting
from jaxrat.run.load import LoadedRun


class Applied(NamedTuple):
    """What `Model.apply` returns. A model has `probabilities` or `ratings`; the other is None.

    Under the phrase recipe, and with several labels per text, `votes` are what each kept word adds
    to each logit.
    """

    logits: Float[Array, "*texts classes"]
    gates: Float[Array, "*texts words"]
    scores: Float[Array, "*texts words"]
    probabilities: Float[Array, "*texts classes"] | None = None
    ratings: Float[Array, "*texts ratings"] | None = None
    votes: Float[Array, "*texts words labels"] | None = None


class Model:
    """The best checkpoint of a run. Only `jaxrat.train` and `jaxrat.load` make one.

    Attributes:
        workdir: The run folder.
        labels: The names of the classes, or of the ratings.
        config: The settings in effect, as keywords of `jaxrat.train`.
        metrics: What `metrics.json` holds, or None if the run has not finished.
        audit: The verdict on the highlights, as `audit.json` holds it, or None if there was none.
    """

    def __init__(self, run: LoadedRun | LoadedExport) -> None:
        self._run, self.workdir, self.labels = run, run.path, run.labels
        self.config: dict[str, Any] = {}
        self.metrics, self.audit = None, None
        if isinstance(run, LoadedRun):  # An export has no settings, metrics or audit.
            self.config = run.config.in_effect()
            self.metrics, self.audit = run.folder.read_metrics(), run.folder.read_audit()

    @overload
    def explain(self, texts: Iterable[str]) -> list[Explanation]: ...

    @overload
    def explain(self, texts: Iterable[tuple[str, str]]) -> list[PairExplanation]: ...

    @overload
    def explain(self, texts: Iterable[np.ndarray]) -> list[ImageExplanation]: ...

    def explain(self, texts: Iterable[Any]) -> list[Any]:
        """Returns an explanation for each text, in order.

        A model of pairs takes (premise, hypothesis). A model of images takes arrays, of whole
        numbers up to 255 or of fractions up to 1. A data frame is explained row by row, and its
        texts are taken from the column that training read.
        A text is cut after 65,536 words, and a pair's side after 500, with a warning.
        """
        inputs, rows = self._in_frame(texts)
        return list(map(attach_row, self._run.explain(inputs), rows))

    @property
    def params(self) -> Params:
        """The weights that `apply` takes, by player, with the word vectors under "embeddings"."""
        return jax.tree.map(jnp.asarray, self._pure_run().trained.params)

    def encode(self, texts: Iterable[Any], width: int | None = None) -> Padded:
        """Turns the inputs of `explain` into a batch for `apply`, with one row for each text.

        Rows are padded to the longest text, or to `width`, so that batches can share one compiled
        program. `batch.valid` is false on padding. Under a pretrained encoder, a row needs room
        for the text's word pieces and two more.
        """
        run = self._pure_run()
        if not (examples := run.examples(self._in_frame(texts)[0])):
            raise JaxratError("encode needs at least one text.")
        data = encode(examples, run.vocabulary)
        needed, fixed = max(int(data.room().max()), 2), run.input_kind.fixed_size
        if width is not None and (width < needed or (fixed and width > needed)):
            raise JaxratError(
                f"`width` is {width}, but these {run.task.kind} need a width of {needed}. Give "
                "that width, or leave `width` out."
            )
        valid = np.arange(width or needed) < data.lengths[:, None]
        ids = np.zeros((*valid.shape, data.pieces(np.s_[:0]).shape[1]), np.int32)
        sentences = np.zeros(valid.shape, np.int32)
        ids[valid], sentences[valid] = data.pieces(), data.sentences
        return Padded(*map(jnp.asarray, (ids, sentences, data.lengths.astype(np.int32))))

    def apply(self, params: Params, batch: Padded) -> Applied:
        """Runs the model as a pure function, for `jax.jit`, `jax.grad` and `jax.vmap`.

            out = jax.jit(model.apply)(model.params, model.encode(texts))

        `out.gates` and `out.scores` are `[texts, words]`, and a word is highlighted if its gate is
        above 0. A pair's are `[texts, words, words]`, over the premise's tokens and then the
        hypothesis's. `out.logits` are not calibrated. As in `explain`, `out.probabilities` are
        calibrated, and a model of numbers has `out.ratings` in the user's units.
        A hard selection passes no gradient, so reach a selector's weights through `out.scores`.
        A linear predictor's `params` hold a table of integers, so give `jax.grad` `allow_int=True`.
        """
        run = self._pure_run()
        if not isinstance(batch, Padded):
            raise JaxratError(f"apply takes what `encode` returns, not a {type(batch).__name__}.")
        axes = jnp.ndim(batch.lengths)
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[axes:]), batch)
        output = run.explain_padded(params, run.trained.extra, rows)
        output = jax.tree.map(lambda x: x.reshape(batch.lengths.shape + x.shape[1:]), output)
        return Applied(**output._asdict(), **run.target.outputs(output.logits))

    def evaluate(
        self,
        split: str = "test",
        data_dir: str | os.PathLike | None = None,
        *,
        output: str | os.PathLike | None = None,
        against: str | os.PathLike | None = None,
    ) -> dict[str, float]:
        """Computes the metrics afresh on a split of the run's task.

        `output` is a .jsonl file, which gets the predictions in ERASER's format. `against` is
        the run folder of another attention model, such as another seed's, to compare this one with.
        """
        run = self._whole_run()
        other = None if against is None else _open_comparable(against, run)
        path = None if output is None else _predictions_path(output, data_dir, run, other)
        corpus = run.corpus(data_dir)
        whole = split_of(corpus, split)
        examples = run.scored_sample(whole)
        predictions = run.predict(examples)
        if path:
            if (capped := run.config.run.max_examples) or len(examples) < len(whole):
                warn(
                    f"This run has {'`max_examples`' if capped else '`sample`'}, so {path} may "
                    f"cover only a sample of {split}. `predictions` takes whole splits."
                )
            records = _eraser_records(run, examples, predictions)
            with files.writing(path) as stream:
                stream.writelines(json.dumps(record) + "\n" for record in records)
        scores = run.score(corpus, examples, predictions)
        return scores | compare_models(predictions, other.predict(examples)) if other else scores

    def _whole_run(self) -> LoadedRun:
        """Returns the run, and refuses an export."""
        if isinstance(self._run, LoadedExport):
            raise export_error(self.workdir)
        return self._run

    def _pure_run(self) -> LoadedRun:
        """Returns the run, and refuses one whose prediction is not a pure function for JAX."""
        if (run := self._whole_run()).config.posthoc:
            raise JaxratError(
                f"{run.config.title} needs its black box, which is not a JAX function, so it "
                "has no params, encode or apply. Use explain."
            )
        return run

    def _in_frame(self, frame: Any) -> tuple[Iterable[Any], Iterable[Mapping[str, Any]]]:
        return inputs_in_frame(frame, self._run.input_kind.paired, self._run.columns)

    def __repr__(self) -> str:
        title = self._run.config.title if isinstance(self._run, LoadedRun) else "an export"
        return f"<jaxrat.Model: {title}, in {self.workdir}>"


def _eraser_records(
    run: LoadedRun, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> Iterable[dict[str, Any]]:
    records = eraser.rationale_records(examples, predictions)
    if run.target.has_classes and not run.config.posthoc:
        data = encode(examples, run.vocabulary)
        classes = eraser.class_records(predictions, run.labels, data, run.infer, run.calibration)
        return map(operator.or_, records, classes)
    if isinstance(run.target, SeveralLabels):
        explained: Any = map(run.explanation, examples, predictions)
        return map(operator.or_, records, (eraser.label_record(e.masks) for e in explained))
    return records


def _open_comparable(workdir: str | os.PathLike, run: LoadedRun) -> LoadedRun:
    other = LoadedRun(RunFolder(files.user_path(workdir)))
    for each in (run, other):
        if not each.stability:
            raise JaxratError(
                f"`against` compares two models that attend over a text's words, but {each.path} "
                f"is {each.config.title}. Give two runs of attention methods."
            )
    if other.labels != run.labels:
        raise JaxratError(
            f"`against` is {other.path}, which has other classes. Give a run with the same classes."
        )
    return other


def _predictions_path(
    output: str | os.PathLike,
    data_dir: str | os.PathLike | None,
    run: LoadedRun,
    other: LoadedRun | None,
) -> Path:
    if (path := files.user_path(output)).suffix.lower() != ".jsonl":
        raise JaxratError(f"`output` is {path}, but must end in .jsonl.")
    for each in filter(None, (run, other)):
        refuse_overwriting(path, each.folder, files.find_data_dir(data_dir))
    if not run.input_kind.sequential:
        raise JaxratError(
            f"ERASER's format has no place for {run.task.kind}. Leave out `output`, and "
            "write them with jaxrat explain."
        )
    if run.config.run.bias is not None:
        raise JaxratError(
            "`bias` adds a token to each text, so this run's predictions would not fit the "
            "task's documents. Leave out `output`."
        )
    return path
