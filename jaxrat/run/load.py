"""A run's best checkpoint, ready to predict and to be scored. `Model` is its public face."""

import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxrat import files
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.core.examples import Corpus, Example, fixed_sample, spread_of
from jaxrat.core.method import BlackBox
from jaxrat.core.parts import Measures, scores_of
from jaxrat.core.precision import jit
from jaxrat.core.targets import SeveralLabels
from jaxrat.data.batching import encode
from jaxrat.data.new_inputs import cut_ignored, join_into_words
from jaxrat.data.saved_splits import read_splits
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tasks import load_corpus, shorten
from jaxrat.data.text.ignoring import cut_phrases, digests_of, map_to_original, phrases_in
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import posthoc, shortcuts
from jaxrat.evaluation.evaluators import evaluators_of, prediction_measures
from jaxrat.evaluation.faithfulness import faithfulness_scores
from jaxrat.evaluation.inference import Prediction, drops_any, make_parallel_infer
from jaxrat.evaluation.stability import Stability
from jaxrat.export.function import explain_padded
from jaxrat.export.spans import direction_of, highlight_fields
from jaxrat.methods.linear.phrases import passage_of
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.pretrained.snapshots import one_commit_each
from jaxrat.report.explanation import EXPLANATIONS, RATING_TOLERANCE, AnyExplanation, Case
from jaxrat.run import black_box_sources
from jaxrat.run.checkpoint import Trained, open_run
from jaxrat.run.folder import RunFolder
from jaxrat.run.formats.retired import advise_training_again
from jaxrat.run.run_box import RunBox

Function = WrappedModel | Callable[[Any], Any] | str | None


class LoadedRun:
    def __init__(self, folder: RunFolder, function: Function = None) -> None:
        trained = open_run(folder)
        with one_commit_each(trained.manifest.commits):
            box = black_box_sources.reopened(folder, trained.manifest, trained.embeddings, function)
        self.__setstate__((folder, trained, box))

    def __getstate__(self) -> tuple[RunFolder, Trained, BlackBox | None]:
        return RunFolder(self.folder.path.absolute()), self.trained, self._box

    def __setstate__(self, state: tuple[RunFolder, Trained, BlackBox | None]) -> None:
        self.folder, trained, self._box = state
        self.trained, self.manifest = trained, trained.manifest
        self.config, self.labels = self.manifest.config, self.manifest.labels
        self.task, self.vocabulary = self.config.run.source, trained.embeddings.vocabulary
        self.calibration = (self._box if isinstance(self._box, RunBox) else trained).calibration
        self.target, self.stability = self.manifest.target(self.calibration), None
        self.ignored = digests_of(phrases_in(self.config.run.ignore))
        self._thresholds = self.target.thresholds()
        self._surrogates: tuple[Any, Any] = None, None  # With the split that they learnt from.
        method, weights = trained.method, (trained.params, trained.extra)
        if method.attend and self.task.classifies_texts:
            problem = trained.problem._replace(target=self.target)
            self.stability = Stability(method, *weights, problem, trained.embeddings)
        self.infer = make_parallel_infer(method, *weights)
        self.explain_padded = jit(functools.partial(explain_padded, method))

    @property
    def marking(self) -> str:
        """What a highlight means: a key of `report.text.MARKINGS`."""
        if self.config.posthoc:
            return "posthoc"
        if self.config.gives_evidence:
            return "evidence"
        return "attended" if self.trained.attends else "seen"

    @property
    def columns(self) -> Columns:
        run = self.config.run
        return Columns(run.text_column, run.pair_column, run.label_column)

    def corpus(self, data_dir: str | os.PathLike | None) -> Corpus:
        """The task's corpus, with a warning if it is not the one that was trained on."""
        run, folder = self.config.run, files.find_data_dir(data_dir)
        if run.is_user_data:
            corpus = read_splits(self.folder.splits, self.manifest.labels, self.manifest.corpus)
            corpus = corpus._replace(scale=self.manifest.scale)
        else:
            corpus = load_corpus(run, folder)
        if corpus.fingerprint() != self.manifest.corpus:
            warn(f"The {run.task} in {folder} is not the data that this run was trained on.")
        elif self._box and is_function(self.config.method.black_box):
            black_box_sources.refuse_other_function(self._box, corpus, self.folder)
        return corpus

    def affordable(self, examples: Sequence[Example]) -> list[Example]:
        """The examples to score: all, or a sample if the method is slow."""
        limit = None if self.config.learns else self.config.flat().get("sample")
        return fixed_sample(examples, limit)

    def examples(self, inputs: Iterable[Any]) -> list[Example]:
        """A user's texts, pairs or images, checked and as the model reads them."""
        return list(map(self._as_read, self.task.input_kind.examples(inputs, self.vocabulary)))

    def explain(self, inputs: Iterable[Any]) -> list[AnyExplanation]:
        given = self.task.input_kind.examples(inputs, self.vocabulary)
        examples = list(map(self._as_read, given))
        found = map(self.explanation, examples, self.predict(examples))
        return list(map(self._in_original, found, given) if self.ignored else found)

    def _as_read(self, example: Example) -> Example:
        example = cut_ignored(self.ignored, example) if self.ignored else example
        if self.config.run.is_user_data and self.config.run.segment_words:
            example = join_into_words(example)
        return self.task.prepare(example) if self.task.prepare else example

    def _in_original(self, found: Any, given: Example) -> Any:
        shortened = cut_phrases(self.ignored, given.text, given.offsets)
        moved = map_to_original(vars(found), shortened, given.text, given.offsets)
        return dataclasses.replace(found, **moved)

    def explanation(self, example: Example, prediction: Prediction) -> AnyExplanation:
        target, kind = self.target, self.task.input_kind
        predicted = target.predicted(prediction.logits)
        fields = kind.display(example, prediction.scores, prediction.gates)
        if kind.sequential:
            fields |= self._highlights(example, prediction, predicted)
        if not kind.fixed_size:
            fields["thresholds"] = dict(self._thresholds)
        return EXPLANATIONS[target.kind if "masks" in fields else kind.name](
            label=target.named(predicted),
            probabilities=target.probabilities(prediction.logits),
            **fields,
        )

    def _highlights(self, example: Example, prediction: Prediction, predicted: Any) -> dict:
        target, calibration, labels, by_phrase = self.target, self.calibration, None, {}
        if isinstance(target, SeveralLabels):
            labels = {target.names[c]: c for c in np.flatnonzero(predicted).tolist()}
        if self.config.gives_evidence:
            direction = direction_of(target.kind, calibration.scaled(prediction.logits), predicted)
            phrases = phrase_numbers(example.text, example.offsets, passage_of(self.config.method))
            by_phrase = {"phrases": phrases, "direction": calibration.scale * direction}
        shown = example.text, example.offsets, prediction.mask.tolist(), prediction.scores
        return highlight_fields(*shown, prediction.votes, labels, **by_phrase)

    def case(self, example: Example, prediction: Prediction) -> Case:
        label, spread = self.target.named(example.label), spread_of(self.manifest.scale)
        explanation = self.explanation(example, prediction)
        return Case(explanation, label, example.rationale, RATING_TOLERANCE * spread)

    def predict(self, examples: Sequence[Example]) -> list[Prediction]:
        if not examples:
            return []
        data = encode(examples, self.vocabulary)
        if self.config.posthoc:
            method, seed = self.trained.method, self.config.run.seed
            attribute = None if method.stages else method.attribute
            data = posthoc.add_answers(data, examples, self.black_box(), attribute, seed)
        return self.infer(data)

    def score(
        self, corpus: Corpus, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        limit = self.config.run.faithfulness_examples
        return scores_of(self.measure(corpus, examples, predictions, limit))

    def measure(
        self,
        corpus: Corpus,
        examples: Sequence[Example],
        predictions: Sequence[Prediction],
        limit: int,
    ) -> Measures:
        """Every metric that applies. Faithfulness and attacks are slow, and get `limit` texts."""
        kind, evaluators = self.task.input_kind, evaluators_of(self.config, self.target.names)
        found = dict(prediction_measures(examples, predictions, self.target, kind))
        if "probe" in evaluators and drops_any(predictions):
            labels: Any = [x.label for x in (predictions if self.config.posthoc else examples)]
            told = self.trained.masks_or_attention(predictions)
            found |= shortcuts.mask_label_scores(told, labels, kind.fixed_size)
            if "default_tokens" in evaluators:
                found |= shortcuts.default_token_measures(told, labels, self.target.names)
        if "posthoc" in evaluators:
            box, train = self.black_box(), corpus.splits["train"]
            if self._surrogates[0] is not train:
                self._surrogates = train, posthoc.surrogates_of(box, train, self.config.method.k)
            found |= posthoc.posthoc_measures(box, self._surrogates[1], examples, predictions)
        if sampled := limit and "faithfulness" in evaluators:
            shortened = [shorten(each, self.config.run.training_words) for each in examples]
            if any(map(operator.is_not, shortened, examples)):
                examples, predictions = shortened, self.predict(shortened)
        if "stability" in evaluators and self.stability:
            swaps = self.config.method.swaps
            found |= self.stability.measures(examples, predictions, self.infer, swaps)
        if sampled:
            data = encode(fixed_sample(examples, limit), self.vocabulary)
            predictions = fixed_sample(predictions, limit)
            if "attacks" in evaluators and self.stability:
                found |= self.stability.attack_scores(data, predictions)
            if drops_any(predictions):
                found |= faithfulness_scores(data, predictions, self.infer, self.calibration)
        return found

    def black_box(self) -> BlackBox:
        if self._box is None:
            raise JaxratError(
                f"The run in {self.folder.path} explains a function, which a folder cannot hold. "
                "Give it again, as `black_box='MODULE:FUNCTION'` or "
                "jaxrat.load(workdir, black_box=f)."
            )
        return self._box


def load_run(workdir: str | os.PathLike, function: Function = None) -> LoadedRun:
    """The run that a user named, with a warning if it has not finished."""
    run = LoadedRun(RunFolder(files.user_path(workdir)), function)
    if run.config.retired:
        advise_training_again(run.folder.path)
    elif run.folder.read_metrics() is None:
        warn(f"The run in {run.folder.path} has not finished. This is its best checkpoint so far.")
    return run
