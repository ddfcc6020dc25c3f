"""A run's best checkpoint, ready to predict, be scored and be exported. `Model` wraps it."""

import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.blackbox import option
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.blackbox.probes import RunBox
from jaxrat.blackbox.sources import RunPredictor
from jaxrat.config.settings import Manifest
from jaxrat.core.examples import Corpus, Example, fixed_sample, spread_of
from jaxrat.core.method import BlackBox
from jaxrat.core.parts import Measures, scores_of
from jaxrat.core.precision import jit
from jaxrat.data.batching import encode
from jaxrat.data.new_inputs import cut_ignored, join_into_words
from jaxrat.data.tasks import load_corpus, shorten
from jaxrat.data.text.ignoring import cut_phrases, map_to_original
from jaxrat.data.text.ngram_table import shared_words
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation import posthoc, shortcuts
from jaxrat.evaluation.evaluators import evaluators_of, prediction_measures
from jaxrat.evaluation.faithfulness import faithfulness_scores
from jaxrat.evaluation.inference import Prediction, drops_any, make_parallel_infer
from jaxrat.evaluation.stability import Stability
from jaxrat.evaluation.trained import Trained
from jaxrat.export.function import explain_padded
from jaxrat.export.loaded import LoadedExport
from jaxrat.export.package import write_export
from jaxrat.export.spans import direction_of, highlight_fields
from jaxrat.methods.linear.phrases import passage_of
from jaxrat.methods.posthoc.shared import is_function, is_pretrained
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.pretrained.snapshots import model_name_in, one_commit_each
from jaxrat.report.explanation import RATING_TOLERANCE, AnyExplanation, Case, make_explanation
from jaxrat.run.folder import RunFolder, open_run, read_splits
from jaxrat.run.formats.migration import advise_training_again

GivenBox = WrappedModel | Callable[[Any], Any] | str | None


class LoadedRun:
    def __init__(self, folder: RunFolder, function: GivenBox = None) -> None:
        trained = open_run(folder)
        with one_commit_each(trained.manifest.commits):
            box = open_black_box(folder, trained.manifest, trained.embeddings, function)
        self.__setstate__((folder, trained, box))

    def __getstate__(self) -> tuple[RunFolder, Trained, BlackBox | None]:
        return RunFolder(self.path.absolute()), self.trained, self._box

    def __setstate__(self, state: tuple[RunFolder, Trained, BlackBox | None]) -> None:
        self.folder, trained, self._box = state
        self.path, self.trained, self.manifest = self.folder.path, trained, trained.manifest
        self.config, self.labels = trained.config, trained.manifest.labels
        self.task, self.vocabulary = self.config.run.dataset, trained.vocabulary
        self.input_kind, self.columns = self.task.input_kind, trained.columns
        self.ignored, self.marking = trained.ignored, trained.marking
        self.calibration = (self._box if isinstance(self._box, RunBox) else trained).calibration
        self.target, self.stability = self.manifest.target(self.calibration), None
        self._thresholds = self.target.thresholds()
        self._surrogates: tuple[Any, Any] = None, None  # The first is the split they learnt from.
        method, weights = trained.method, (trained.params, trained.extra)
        if method.attend and self.task.classifies_texts:
            problem = trained.problem._replace(target=self.target)
            self.stability = Stability(method, *weights, problem, trained.embeddings)
        self.infer = make_parallel_infer(method, *weights)
        self.explain_padded = jit(functools.partial(explain_padded, method))

    def corpus(self, data_dir: str | os.PathLike | None) -> Corpus:
        """Returns the task's corpus, with a warning if it is not the one that was trained on."""
        run, folder = self.config.run, files.find_data_dir(data_dir)
        if run.is_user_data:
            corpus = read_splits(self.folder.splits, self.manifest.labels, self.manifest.corpus)
            corpus = corpus._replace(scale=self.manifest.scale)
        else:
            corpus = load_corpus(run, folder)
        if corpus.fingerprint() != self.manifest.corpus:
            warn(f"The {run.task} in {folder} is not the data that this run was trained on.")
        elif self._box and is_function(self.config.method.black_box):
            option.refuse_other_function(self._box, corpus, self.manifest, self.path)
        return corpus

    def scored_sample(self, examples: Sequence[Example]) -> list[Example]:
        """Returns the examples to score: all of them, or a sample if the method is slow."""
        limit = None if self.config.learns else self.config.flat().get("sample")
        return fixed_sample(examples, limit)

    def examples(self, inputs: Iterable[Any]) -> list[Example]:
        """Checks a user's texts, pairs or images, and returns them as the model reads them."""
        return list(map(self._prepare, self.input_kind.examples(inputs, self.vocabulary)))

    def explain(self, inputs: Iterable[Any]) -> list[AnyExplanation]:
        given = self.input_kind.examples(inputs, self.vocabulary)
        examples = list(map(self._prepare, given))
        found = map(self.explanation, examples, self.predict(examples))
        return list(map(self._restore_ignored, found, given) if self.ignored else found)

    def _prepare(self, example: Example) -> Example:
        example = cut_ignored(self.ignored, example) if self.ignored else example
        if self.config.run.is_user_data and self.config.run.segment_words:
            example = join_into_words(example)
        return self.task.prepare(example) if self.task.prepare else example

    def _restore_ignored(self, found: Any, given: Example) -> Any:
        shortened = cut_phrases(self.ignored, given.text, given.offsets)
        moved = map_to_original(vars(found), shortened, given.text, given.offsets)
        return dataclasses.replace(found, **moved)

    def explanation(self, example: Example, prediction: Prediction) -> AnyExplanation:
        fields = self.input_kind.display(example, prediction.scores, prediction.gates)
        if self.input_kind.sequential:
            fields |= self._highlights(example, prediction)
        if not self.input_kind.fixed_size:
            fields["thresholds"] = dict(self._thresholds)
        return make_explanation(self.input_kind, fields | self.target.answer(prediction.logits))

    def _highlights(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        target, calibration, by_phrase = self.target, self.calibration, {}
        predicted = target.predicted(prediction.logits)
        if self.config.gives_evidence:
            direction = direction_of(target.kind, calibration.scaled(prediction.logits), predicted)
            phrases = phrase_numbers(example.text, example.offsets, passage_of(self.config.method))
            by_phrase = {"phrases": phrases, "direction": calibration.scale * direction}
        shown = example.text, example.offsets, prediction.mask.tolist(), prediction.scores
        labels = target.highlighted_labels(predicted)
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
        """Returns every metric that applies. Faithfulness and attacks get only `limit` texts."""
        kind, evaluators = self.input_kind, evaluators_of(self.config, self.target.names)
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

    def export(self, path: Path, all_words: bool = False) -> str | None:
        """Writes the run's export. Returns a note if it leaves out words that may be private."""
        config, run = self.config, self.config.run
        if not config.learns or self.vocabulary.image or self.task.prepare:
            why = "does not read plain texts" if config.learns else "learns nothing"
            raise JaxratError(f"{config.title} {why}, so it cannot be exported.")
        if path.is_file() or any(path.glob("*")):
            raise JaxratError(f"{path} is in the way. Remove it, or choose another `output`.")
        private = run.is_user_data and not all_words
        if private and config.retired:
            raise JaxratError(
                f"The n-grams of {self.path} can give away names and numbers from its rows. "
                "Train it again in a new `workdir`, or give `all_words` if none is private."
            )
        private = private and model_name_in(run.embeddings) is None
        # The vocabularies of formats 1 and 2 have rare words too.
        shared = self._shared_words() if private and self.manifest.format_version < 3 else None
        box = option.export_facts(self.manifest) if config.posthoc else {}
        return write_export(path, self.trained, self.target, box, shared, all_words=not private)

    def _shared_words(self) -> Collection[str]:
        if not self.folder.splits.exists():
            raise JaxratError(
                f"Without {self.folder.splits}, private words cannot be told from others. Put it "
                "back, or give `all_words`."
            )
        return shared_words(example.tokens for example in self.corpus(None).splits["train"])

    def check_black_box(self) -> None:
        """Refuses a run that explains a function, if it has not been given that function."""
        if self.config.posthoc and self._box is None:
            raise JaxratError(
                f"The run in {self.path} explains a function, which a folder cannot hold. "
                "Give it again, as `black_box='MODULE:FUNCTION'` or "
                "jaxrat.load(workdir, black_box=f)."
            )

    def black_box(self) -> BlackBox:
        self.check_black_box()
        assert self._box
        return self._box


def load_run(workdir: str | os.PathLike, function: GivenBox = None) -> LoadedRun:
    """Opens the run that a user named, with a warning if it has not finished."""
    run = LoadedRun(RunFolder(files.user_path(workdir)), function)
    if run.config.retired:
        advise_training_again(run.path)
    elif run.folder.read_metrics() is None:
        warn(f"The run in {run.path} has not finished. This is its best checkpoint so far.")
    return run


def open_black_box(
    folder: RunFolder, manifest: Manifest, embeddings: Embeddings, given: GivenBox
) -> BlackBox | None:
    """Returns a run's black box, or None if it has none or needs a function that is not given."""
    config = manifest.config
    if config.posthoc and is_function(config.method.black_box):
        return option.reopen_box(folder.path, manifest, embeddings, given)
    if given is not None:
        raise JaxratError(f"The run in {folder.path} explains no function. Leave out `black_box`.")
    return RunBox(open_run(folder.black_box)) if config.posthoc else None


def load_run_or_export(
    workdir: str | os.PathLike, black_box: GivenBox = None
) -> LoadedRun | LoadedExport:
    """Opens a run or an export. An exported explainer's black box is given, or is on the hub."""
    if not RunFolder(path := files.user_path(workdir)).is_export():
        return load_run(workdir, black_box)
    export = LoadedExport(path)
    if export.retired:
        advise_training_again(path)
    if black_box is not None and not export.needs_box:
        raise JaxratError(f"{path} is an export, which has no black box. Leave out `black_box`.")
    if black_box is None and is_pretrained(name := export.facts.get("black_box")):
        black_box = name
    if isinstance(black_box, str | os.PathLike) and not is_function(os.fspath(black_box)):
        black_box = RunPredictor(load_run_or_export(black_box))
    if black_box is not None and export.needs_box:
        export.box = option.export_box(export, black_box)
    export.check_black_box()
    return export
