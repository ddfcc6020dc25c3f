"""The `Explainer`, which gives signed highlights for a model that exists already."""

import bisect
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrat.blackbox import gradients, perturbations, search
from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.predictor import Answers, Found, Outputs, Question, WrappedModel
from jaxrat.blackbox.units import UNITS, SplitText, words_of
from jaxrat.core.targets.base import NamedLabel
from jaxrat.data.tables.streams import inputs_in_frame
from jaxrat.errors import JaxratError, warn
from jaxrat.export.spans import kept_runs, scored_spans
from jaxrat.metrics import top_share
from jaxrat.pretrained.decoders.classifiers import DecoderClassifier
from jaxrat.report.explanation import SignedExplanation, Span, attach_row

_TEXTS_AT_ONCE = 32


class ScoringMethod(NamedTuple):
    """A way to score units. It `suits` some models, and `needs` describes those in words.

    `queries(units, labels)` bounds its queries for a text with that many units and explained
    labels. A query is one copy of the text that the model reads, with or without a gradient.
    """

    score: Callable[[Any, Any], Any]
    queries: Callable[[int, int], int]
    suits: Callable[[WrappedModel], bool] = lambda model: True
    needs: str = ""


def _has_gradients(model: WrappedModel) -> bool:
    return isinstance(model, Pretrained)


def _has_classes(model: WrappedModel) -> bool:
    return model.label_type != "number"


def _search_queries(units: int, labels: int) -> int:
    return _gate_path_queries(units, labels) + labels * search.most_queries(units)


def _gate_path_queries(units: int, labels: int) -> int:
    return (gradients.POINTS + 3) * labels + units


_GRADIENTS = _has_gradients, "the gradients of a Hugging Face model that jaxrat reads"

METHODS = {
    "gate_path": ScoringMethod(gradients.gate_path, _gate_path_queries, *_GRADIENTS),
    "search": ScoringMethod(search.search, _search_queries, _has_classes, "a model with classes"),
    "leave_one_out": ScoringMethod(perturbations.leave_one_out, lambda units, _: units),
    "lime": ScoringMethod(perturbations.lime, lambda units, _: 3 * units + 2),
    "shapley": ScoringMethod(perturbations.shapley, lambda units, _: 3 * units + 2),
    "integrated_gradients": ScoringMethod(
        gradients.integrated_gradients,
        lambda units, labels: gradients.STEPS * labels + units,
        lambda model: (
            isinstance(model, Pretrained) and not isinstance(model.network, DecoderClassifier)
        ),
        "the gradients of a Hugging Face encoder that jaxrat reads",
    ),
}


def methods_for(model: WrappedModel) -> list[str]:
    return [name for name, method in METHODS.items() if method.suits(model)]


def default_method(model: WrappedModel) -> str:
    return "gate_path" if _has_gradients(model) else "shapley"


class Settings(NamedTuple):
    """The options of `jaxrat.explainer` that say how to explain a model."""

    method: str | None
    selection: float
    unit: str
    max_queries: int | None

    def check(self) -> None:
        """Refuses wrong values, before a model is downloaded."""
        method, selection, unit, most = self
        if method is not None and method not in METHODS:
            raise JaxratError(f"`method` is {method!r}, but must be one of: {', '.join(METHODS)}.")
        if not (isinstance(selection, numbers.Real) and 0 < selection <= 1):
            raise JaxratError(f"`selection` is {selection!r}, but must be above 0 and at most 1.")
        if unit not in UNITS:
            raise JaxratError(f"`unit` is {unit!r}, but must be one of: {', '.join(UNITS)}.")
        if most is not None and not (isinstance(most, numbers.Integral) and most > 0):
            raise JaxratError(f"`max_queries` is {most!r}, but must be a whole number above 0.")


class Explainer:
    """Explains one model by one method. Only `jaxrat.explainer` makes one.

    Attributes:
        method: The method's name.
        selection: The share of a text's units that `mask` selects.
        unit: What gets a score: a word, a sentence or a passage.
        max_queries: The most copies of a text that the model is asked about, or None.
    """

    _METHODS = METHODS

    def __init__(self, model: WrappedModel, settings: Settings) -> None:
        self._model, self._warned = model, set[str]()
        method, self.selection, self.unit, self.max_queries = settings
        self.method = method or default_method(model)
        if not METHODS[self.method].suits(model):
            raise JaxratError(
                f"`method={self.method!r}` needs {METHODS[self.method].needs}. For this one, "
                f"choose from: {', '.join(methods_for(model))}."
            )
        self._most_units(1, 1, 1)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the model's outputs. A function that has none gets "0", "1" and so on."""
        return self._model.labels

    def explain(self, texts: Iterable[Any], target_label: str | int | None = None) -> list[Any]:
        """Returns an explanation for each text, pair or row of a data frame, in order.

        The scores are for `target_label`, or else for the model's answer. If a text is too long,
        its explanation is `truncated`, and the first such text gives a warning.

        A classifier gives each text a `SignedExplanation`. A language model takes dicts with a
        "context", a "question" and perhaps an "answer", and gives each an `AnswerExplanation`.
        """
        inputs, rows = inputs_in_frame(texts, self._model.paired, self._model.columns)
        return list(map(attach_row, self._explain_stream(inputs, target_label), rows))

    def _outputs(self, texts: Any) -> Outputs:
        return self._model.outputs(self._model.reading(words)[1] for words in words_of(texts))

    def _with_method(self, method: str) -> "Explainer":
        return Explainer(self._model, Settings(method, self.selection, self.unit, self.max_queries))

    def _explain_stream(self, texts: Any, target_label: object) -> Iterator[SignedExplanation]:
        for questions in self._questions(texts, target_label):
            yield from self._explanations(questions, every_label=target_label is None)

    def _questions(self, texts: Any, target_label: object) -> Iterator[list[Question]]:
        """Yields the texts with the model's answers, a few at a time to bound the memory."""
        model, readings = self._model, map(self._model.reading, words_of(texts))
        while chunk := list(itertools.islice(readings, _TEXTS_AT_ONCE)):
            words, untouched = zip(*chunk, strict=True)
            units, answers = (
                [each.group_words(self.unit) for each in words],
                model.answers(untouched),
            )
            if long := next((each for each in units if each.truncated), None):
                self._warn_of_length(long)
            yield list(map(Question, units, *answers, self._targets(answers, target_label)))

    def _targets(self, answers: Answers, label: object) -> list[int]:
        if label is not None:
            return [self._model.label_index(label)] * len(answers.outputs)
        if self._model.label_type == "number":
            return [0] * len(answers.outputs)
        return (answers.given + answers.outputs / 2).argmax(-1).tolist()

    def _explanations(
        self, questions: Sequence[Question], every_label: bool = False
    ) -> list[SignedExplanation]:
        """Explains the texts. With `every_label`, each of a text's labels gets its scores."""
        several = every_label and self._model.label_type == "multi"
        labels = [
            sorted({q.target, *np.flatnonzero(q.given & several).tolist()}) for q in questions
        ]
        texts = list(map(self._fit_to_queries, questions, map(len, labels)))
        asked = [(i, k) for i, text in enumerate(texts) if text.units.size for k in labels[i]]
        results = METHODS[self.method].score(
            self._model, [texts[i]._replace(target=label) for i, label in asked]
        )
        found, nothing = dict(zip(asked, results, strict=True)), np.zeros(0, bool)
        empty = Found(*[nothing] * (4 if self.method == "search" else 1))
        return [
            self._explanation(text, {label: found.get((i, label), empty) for label in labels[i]})
            for i, text in enumerate(texts)
        ]

    def _fit_to_queries(self, question: Question, labels: int = 1) -> Question:
        """Joins neighbouring units if `max_queries` cannot pay for each of them."""
        if self.max_queries is None:
            return question
        units = question.units
        most = self._most_units(len(units.sides), max(units.size, len(units.sides)), labels)
        if most < units.size:
            self._warn_once(
                "joined",
                f"`max_queries={self.max_queries}` is too few for the {units.size:,} {self.unit}s "
                f"of the text that begins {units.text[:30]!r}. So neighbours are joined into "
                f"{most:,} longer tokens, as in any other such text.",
            )
            units = units.join_units(most)
        return question._replace(units=units, queries=self.max_queries - 1)

    def _most_units(self, fewest: int, size: int, labels: int) -> int:
        """Returns how many of `size` units fit in `max_queries`. The whole text takes one query."""

        def cost(units: int) -> int:
            return 1 + self._METHODS[self.method].queries(units, labels)

        if self.max_queries is None:
            return size
        if cost(fewest) > self.max_queries:
            raise JaxratError(
                f"`max_queries` is {self.max_queries}, but {self.method} needs {cost(fewest)} "
                "queries for this text. Raise `max_queries`, or choose another `method`."
            )
        return bisect.bisect(range(1, size + 1), self.max_queries, key=cost)

    def _explanation(self, question: Question, found: Mapping[int, Found]) -> SignedExplanation:
        (units, outputs, given, target, _), model = question, self._model
        text, (scores, needed, flip, keep) = units.text, found[target]
        offsets = [(start, end) for start, end in units.offsets.tolist()]
        by_name = dict(zip(model.labels, outputs.tolist(), strict=True))
        label: NamedLabel = list(itertools.compress(model.labels, given))
        if model.label_type == "number":
            label, by_name = by_name if len(by_name) > 1 else float(outputs[0]), {}
        elif model.label_type == "class":
            label = model.labels[given.argmax()]
        masks = {k: top_share(each.scores, self.selection).tolist() for k, each in found.items()}
        several = model.label_type == "multi"
        # Selected words join into one span on each side, and any larger unit is a span by itself.
        sides = [place >= len(units.spans[0]) for place in range(units.size)]
        runs = kept_runs(masks[target], sides if self.unit == "word" else range(units.size))
        return SignedExplanation(
            text=text,
            label=label,
            probabilities=by_name,
            tokens=[text[start:end] for start, end in offsets],
            offsets=offsets,
            scores=(scores + 0.0).tolist(),
            mask=masks[target],
            spans=list(map(Span, scored_spans(text, offsets, runs, scores, np.sum))),
            target=model.labels[target],
            truncated=units.truncated,
            boundary=len(units.spans[0]) if units.sides[1:] else None,
            masks={model.labels[k]: mask for k, mask in masks.items() if several and given[k]},
            flip=None if flip is None else flip.tolist(),
            keep=None if keep is None else keep.tolist(),
            needed=[] if needed is None else np.flatnonzero(needed).tolist(),
            commit=model.commit,
        )

    def _warn_of_length(self, long: SplitText) -> None:
        unread = "\n".join(long.read) != long.text
        limit = f"{self._model.name} reads" if unread else "jaxrat scores"
        self._warn_once(
            "long",
            f"The text that begins {long.text[:30]!r} is too long: {limit} only {long.size:,} of "
            f"its {self.unit}s. Its explanation is `truncated`, as is any other like it.",
        )

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warn(message)

    def __repr__(self) -> str:
        return f"<jaxrat.Explainer: {self.method} on {self._model.name}>"
