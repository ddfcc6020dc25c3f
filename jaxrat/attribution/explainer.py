"""`jaxrat.explainer`: signed highlights for a classifier that exists already."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.attribution import gradients, perturbations
from jaxrat.attribution.predictors import Answers, Predictor, Pretrained, predictor_of
from jaxrat.attribution.search import Found, search
from jaxrat.attribution.words import Question, Words, words_of
from jaxrat.core import compilations
from jaxrat.core.targets.base import NamedLabel
from jaxrat.errors import JaxratError, warn
from jaxrat.export.spans import kept_runs, scored_spans
from jaxrat.metrics import top_share
from jaxrat.report.explanation import SignedExplanation, Span

METHODS: dict[str, Callable[[Any, Sequence[Question]], list[Any]]] = {
    "gate_path": gradients.gate_path,
    "search": search,
    "leave_one_out": perturbations.leave_one_out,
    "lime": perturbations.lime,
    "shapley": perturbations.shapley,
    "integrated_gradients": gradients.integrated_gradients,
}
_OF_TRANSFORMERS = ("gate_path", "integrated_gradients")
SELECTION = 0.2
_TEXTS_AT_ONCE = 32


class Answered(NamedTuple):
    """A text as the model reads it, its answer on the untouched text, and the label to explain."""

    words: Words
    outputs: Float[np.ndarray, " labels"]
    given: Bool[np.ndarray, " labels"]
    target: int


class Explainer:
    """Explains one model by one method. Only `jaxrat.explainer` makes one.

    Attributes:
        method: The method's name.
        selection: The share of a text's words that `mask` marks.
    """

    def __init__(self, model: Predictor, method: str | None, selection: float) -> None:
        self._model, self.selection, self._warned = model, selection, False
        self.method = method or ("gate_path" if isinstance(model, Pretrained) else "shapley")
        if self.method not in (fitting := methods_for(model)):
            reason = "a model with classes" if self.method == "search" else "hf:MODEL"
            raise JaxratError(
                f"`method={self.method!r}` needs {reason}. For this one, choose from: "
                f"{', '.join(fitting)}."
            )

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the model's outputs. A function that has none gets "0", "1" and so on."""
        return self._model.labels

    def explain(
        self, texts: Iterable[str | tuple[str, str]], target_label: str | int | None = None
    ) -> list[SignedExplanation]:
        """One explanation for each text or pair, in order.

        The scores are for `target_label`, or else for the model's own answer. If a text is too
        long, its explanation is `truncated`, and the first such text gives a warning.
        """
        return list(self._explained(texts, target_label))

    def _explained(self, texts: Any, target_label: object) -> Iterator[SignedExplanation]:
        for answered in self._answered(texts, target_label):
            yield from self._explanations(answered, every_label=target_label is None)

    def _answered(self, texts: Any, target_label: object) -> Iterator[list[Answered]]:
        """A few texts at a time, so that memory does not grow with their number."""
        model, readings = self._model, map(self._model.reading, words_of(texts))
        while chunk := list(itertools.islice(readings, _TEXTS_AT_ONCE)):
            words, untouched = zip(*chunk, strict=True)
            answers = model.ask(untouched)
            self._warn_of(words)
            yield list(map(Answered, words, *answers, self._targets(answers, target_label)))

    def _targets(self, answers: Answers, label: object) -> list[int]:
        if label is not None:
            return [self._model.place_of(label)] * len(answers.outputs)
        if self._model.label_type == "number":
            return [0] * len(answers.outputs)
        return (answers.given + answers.outputs / 2).argmax(-1).tolist()

    def _explanations(
        self, texts: Sequence[Answered], every_label: bool = False
    ) -> list[SignedExplanation]:
        several = self._model.label_type == "multi"
        labels = [
            sorted({text.target, *np.flatnonzero(text.given & (several and every_label)).tolist()})
            for text in texts
        ]
        asked = [(i, label) for i, own in enumerate(labels) for label in own if texts[i].words.size]
        questions = [Question(texts[i].words, label) for i, label in asked]
        results = METHODS[self.method](self._model, questions)
        found = dict(zip(asked, results, strict=True))
        nothing = np.zeros(0)
        empty = Found(nothing, nothing, nothing) if self.method == "search" else nothing
        return [
            self._explanation(text, {label: found.get((i, label), empty) for label in labels[i]})
            for i, text in enumerate(texts)
        ]

    def _explanation(self, answered: Answered, results: dict[int, Any]) -> SignedExplanation:
        found = {k: each if isinstance(each, Found) else Found(each) for k, each in results.items()}
        (words, outputs, given, target), model = answered, self._model
        text, (scores, flip, keep) = words.text, found[target]
        offsets = [(start, end) for start, end in words.offsets.tolist()]
        by_name = dict(zip(model.labels, outputs.tolist(), strict=True))
        label: NamedLabel = list(itertools.compress(model.labels, given))
        if model.label_type == "number":
            label, by_name = by_name if len(by_name) > 1 else float(outputs[0]), {}
        elif model.label_type == "class":
            label = model.labels[given.argmax()]
        masks = {k: top_share(each.scores, self.selection).tolist() for k, each in found.items()}
        several = model.label_type == "multi"
        sides = [place >= len(words.spans[0]) for place in range(len(offsets))]
        spans = scored_spans(text, offsets, kept_runs(masks[target], sides), scores, np.sum)
        return SignedExplanation(
            text=text,
            label=label,
            probabilities=by_name,
            tokens=[text[start:end] for start, end in offsets],
            offsets=offsets,
            scores=scores.tolist(),
            mask=masks[target],
            spans=list(map(Span, spans)),
            target=model.labels[target],
            truncated=words.truncated,
            boundary=len(words.spans[0]) if words.sides[1:] else None,
            masks={model.labels[k]: mask for k, mask in masks.items() if several and given[k]},
            flip=None if flip is None else flip.tolist(),
            keep=None if keep is None else keep.tolist(),
        )

    def _warn_of(self, texts: Sequence[Words]) -> None:
        if not self._warned and (long := next((each for each in texts if each.truncated), None)):
            self._warned, unread = True, "\n".join(long.read) != long.text
            limit = f"{self._model.name} reads" if unread else "jaxrat scores"
            warn(
                f"The text that begins {long.text[:30]!r} is too long: {limit} only "
                f"{long.size:,} of its words. Its explanation is marked "
                "as truncated, and so is any other like it."
            )

    def __repr__(self) -> str:
        return f"<jaxrat.Explainer: {self.method} on {self._model.name}>"


def methods_for(model: Predictor) -> list[str]:
    unfit = [] if isinstance(model, Pretrained) else [*_OF_TRANSFORMERS]
    unfit += ["search"] * (model.label_type == "number")
    return [name for name in METHODS if name not in unfit]


def check_options(method: str | None, selection: float) -> None:
    """Before a model is downloaded."""
    if method is not None and method not in METHODS:
        raise JaxratError(f"`method` is {method!r}, but must be one of: {', '.join(METHODS)}.")
    if not (isinstance(selection, int | float | np.number) and 0 < selection <= 1):
        raise JaxratError(f"`selection` is {selection!r}, but must be above 0 and at most 1.")


def explainer(
    model: Any,
    method: str | None = None,
    *,
    selection: float = SELECTION,
    labels: Iterable[str] | None = None,
    label_type: str | None = None,
) -> Explainer:
    """An explainer of a classifier that you have. It needs no training and no labels.

    Args:
        model: "hf:MODEL" for a sequence classifier on the Hugging Face Hub or in a folder. Or a run
            folder, an export, a `Model`, a scikit-learn pipeline, or a function from a list of
            texts to their probabilities.
        method: gate_path, search, leave_one_out, lime, shapley or integrated_gradients. By
            default, gate_path for a Hugging Face model, and shapley for any other.
        selection: The share of a text's words that `mask` marks.
        labels: A name for each of the model's outputs, in place of its own.
        label_type: "class" if the outputs are probabilities that sum to 1, "multi" if each is a
            label's own, or "number". By default, what the model says, or else "class".

    Raises:
        JaxratError: The model cannot be read, or the method does not suit it.
    """
    check_options(method, selection)
    compilations.keep()
    return Explainer(predictor_of(model, labels, label_type), method, selection)
