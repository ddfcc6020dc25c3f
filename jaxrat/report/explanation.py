"""The explanation classes: what a model says about one text, pair or image."""

import copy
import dataclasses
import types
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxrat.core.targets import SeveralLabels
from jaxrat.core.targets.base import NamedLabel
from jaxrat.data.input_kinds import IMAGES, PAIRS, TEXTS, InputKind
from jaxrat.report.templating import template

RATING_TOLERANCE = 0.2  # This share of the ratings' range is one star in the beer reviews.


class _Drawable:
    # The input's other columns are not a dataclass field, since they are not the model's answer.
    row: Mapping[str, Any] = types.MappingProxyType({})

    def _repr_html_(self: Any) -> str:
        return template("fragment.html").render(case=Case(self))


class _Record(dict[str, Any]):
    """A dict whose keys are attributes too, so that it is plain JSON."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A {type(self).__name__} has no {name!r}.")
        return self[name]


class Span(_Record):
    """A highlighted phrase, or a run of highlighted words. It is a dict whose keys are attributes.

    Attributes:
        start: Where it begins in the explanation's text.
        end: Where it ends: `text[start:end]` is the span.
        text: Its words, as they were written.
        score: The sum over its words if the explanation has `evidence` or is from
            `jaxrat.explainer`. That is above 0 if the span speaks for the label. Otherwise it is
            the mean of its words' `scores`.
    """

    start: int
    end: int
    text: str
    score: float


class Citation(_Record):
    """A sentence of an answer, and its sources. It is a dict whose keys are attributes.

    Attributes:
        start: Where the sentence begins in the answer.
        end: Where it ends.
        text: The sentence.
        sources: The indices in `spans` of the units that it rests on, strongest first. There are
            none if the model would say the sentence without the context too.
        scores: Each source's score for this sentence, in nats.
        gain: What the whole context adds to the sentence's log-probability.
    """

    start: int
    end: int
    text: str
    sources: list[int]
    scores: list[float]
    gain: float


@dataclasses.dataclass(frozen=True)
class Explanation(_Drawable):
    """A prediction and the words that it was made from. It draws itself in a notebook.

    Attributes:
        text: The text, as it was given.
        label: The predicted class, or the predicted rating. Several ratings are a dict by name.
            It is the likeliest class, unless there are `thresholds`.
        probabilities: Each class's calibrated probability, by name, in the order of
            `Model.labels`. A model of ratings has none.
        tokens: The words.
        offsets: Each token's place: `text[start:end] == token`.
        scores: The selector's score for each token, from 0 to 1, or the attention on it.
        mask: Whether the predictor saw each token. An attention model sees them all, and its mask
            selects those that it attends to most. A black box also sees them all, and its mask
            selects the k words that explain its answer.
        spans: The highlights in order, as a `Span` for each kept phrase or run of kept words.
        evidence: Under the phrase recipe, each word's part of its span's score, and otherwise None.
        thresholds: Each class's threshold on its probability, if they were tuned on dev. The label
            is the class whose probability is the largest multiple of its threshold. With several
            labels per text, every label that passes its threshold is given.
        row: If the text is from a data frame, that row's other columns, by name.
    """

    text: str
    label: NamedLabel
    probabilities: dict[str, float]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    scores: list[float]
    mask: list[bool]
    _: dataclasses.KW_ONLY
    spans: list[Span] = dataclasses.field(default_factory=list)
    evidence: list[float] | None = None
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans", list(map(Span, self.spans)))


@dataclasses.dataclass(frozen=True)
class MultiLabelExplanation(Explanation):
    """An `Explanation` whose `label` is a list, of any length.

    A label is given if it passes a threshold that was set on dev, which need not be one half.

    Attributes:
        masks: For each of those labels, the kept words that speak most for it.
    """

    masks: dict[str, list[bool]]


@dataclasses.dataclass(frozen=True)
class SignedExplanation(Explanation):
    """An `Explanation` from `jaxrat.explainer`, whose words speak for or against a label.

    `label` and `probabilities` are the model's answer on the untouched text. A word's score is
    above 0 if it speaks for `target`, or raises the number that the model predicts. `mask` selects
    the words that score highest. Under another `unit`, the tokens are sentences or passages. A
    pair's `text` is its two sides, with a line break between.

    Attributes:
        target: The label that the scores are for.
        truncated: Whether the text was too long. If so, `tokens` lacks the end of it.
        boundary: In a pair, how many of the tokens are from the first side.
        masks: If the model gives any number of labels, a mask for each that it gives this text.
        flip: From `search`, a few words whose removal changes whether the model gives `target`.
            It is all false if the search found no such words.
        keep: From `search`, a few words from which the model gives the same answer on `target`.
        needed: The indices of any tokens whose scores speak against the model's answer, although
            cutting one of them changes that answer. They are not drawn.
        commit: The commit that was explained, if the model is from the Hugging Face Hub.
    """

    target: str
    truncated: bool
    boundary: int | None
    masks: dict[str, list[bool]]
    flip: list[bool] | None
    keep: list[bool] | None
    needed: list[int] = dataclasses.field(default_factory=list, kw_only=True)
    commit: str | None = dataclasses.field(default=None, kw_only=True)

    @property
    def _drawn(self) -> list[float]:
        """The scores that pages, tables and the terminal show."""
        needed = set(self.needed)
        return [0.0 if place in needed else score for place, score in enumerate(self.scores)]

    @property
    def _notes(self) -> dict[str, list[bool]]:
        """The masks of the words that are listed under a drawn text, by their captions."""
        needed = np.isin(range(len(self.tokens)), self.needed).tolist()
        return ({"also needs": needed} if self.needed else {}) | self._findings

    @property
    def _findings(self) -> dict[str, list[bool]]:
        """The masks that `search` found, by their captions."""
        found = {"flips without": self.flip, "holds with only": self.keep}
        return {name: mask for name, mask in found.items() if mask is not None}


@dataclasses.dataclass(frozen=True)
class PairExplanation(_Drawable):
    """A prediction and the links between two sentences' words. It draws itself in a notebook.

    `text`, `tokens` and `offsets` each hold the premise and then the hypothesis. Each side's first
    token is "", so that a word of the other side can align with nothing. A matrix has a row for
    each token of the premise, and a column for each token of the hypothesis.

    Attributes:
        text: The two sentences, as they were given.
        label: The predicted class.
        probabilities: Each class's probability, by name, in the order of `Model.labels`.
        tokens: Each side's words.
        offsets: Each token's start and end in its sentence.
        scores: The model's score for each link, from 0 to 1.
        mask: Whether each link has any weight.
        alignment: Each link's weight. Under softmax, a row sums to 1.
        thresholds: As in an `Explanation`.
    """

    text: tuple[str, str]
    label: NamedLabel
    probabilities: dict[str, float]
    tokens: tuple[list[str], list[str]]
    offsets: tuple[list[tuple[int, int]], list[tuple[int, int]]]
    scores: list[list[float]]
    mask: list[list[bool]]
    alignment: list[list[float]]
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ImageExplanation(_Drawable):
    """A prediction and the pixels that explain it. It draws itself in a notebook.

    Attributes:
        image: Rows of levels from 0 to 1. In colour, a pixel is a list of its channels.
        label: The predicted class.
        probabilities: Each class's probability, by name, in the order of `Model.labels`.
        scores: How much each pixel matters, from 0 to 1, in the same rows.
        mask: Whether each pixel is kept.
    """

    image: list[list[Any]]
    label: NamedLabel
    probabilities: dict[str, float]
    scores: list[list[float]]
    mask: list[list[bool]]


@dataclasses.dataclass(frozen=True)
class AnswerExplanation(_Drawable):
    """A language model's answer, and its sources in the context. It draws itself in a notebook.

    Attributes:
        context: The context. A list of passages is joined, with an empty line between them.
        question: The question.
        answer: The answer that was given or written, exactly as it follows the `prompt`.
        prompt: The exact text that the model read, after its chat template.
        log_probability: The sum over the answer's tokens.
        spans: Every unit of the context, in order. A `score` is in nats, and is above 0 if the unit
            makes the answer likelier. Each also has `passage`, the index of its passage.
        citations: A `Citation` for each sentence of the answer.
        truncated: Whether the model was stopped before it had finished its answer.
        commit: The commit that was explained, if the model is from the Hugging Face Hub.
    """

    context: str
    question: str
    answer: str
    prompt: str
    log_probability: float
    spans: list[Span]
    citations: list[Citation]
    truncated: bool
    commit: str | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans", list(map(Span, self.spans)))
        object.__setattr__(self, "citations", list(map(Citation, self.citations)))


AnyExplanation = Explanation | PairExplanation | ImageExplanation
EXPLANATIONS: dict[str, Any] = {
    TEXTS.name: Explanation,
    SeveralLabels.kind: MultiLabelExplanation,
    PAIRS.name: PairExplanation,
    IMAGES.name: ImageExplanation,
}


def make_explanation(kind: InputKind, fields: Mapping[str, Any]) -> AnyExplanation:
    """Returns an explanation of the class that suits the input, and any `masks` of its labels."""
    return EXPLANATIONS[SeveralLabels.kind if "masks" in fields else kind.name](**fields)


_E = TypeVar("_E", bound=_Drawable)


def attach_row(explanation: _E, row: Mapping[str, Any]) -> _E:
    """Returns the explanation with the other columns of its input attached."""
    if row or hasattr(row, "index"):
        object.__setattr__(explanation := copy.copy(explanation), "row", row)
    return explanation


def fields_of(explanation: _Drawable) -> dict[str, Any]:
    return {name: value for name, value in vars(explanation).items() if name != "row"}


class Case(NamedTuple):
    """An explanation, with the true label and the gold rationale if they are known."""

    explanation: Any
    label: NamedLabel | None = None
    rationale: tuple[bool, ...] | None = None
    tolerance: float = RATING_TOLERANCE

    @property
    def wrong(self) -> bool:
        if self.label is None or isinstance(self.label, str | list):
            return self.label not in (None, self.explanation.label)
        both = self.label, self.explanation.label
        gold, found = (list(x.values()) if isinstance(x, dict) else x for x in both)
        return bool(np.abs(np.subtract(gold, found)).max() > self.tolerance)
