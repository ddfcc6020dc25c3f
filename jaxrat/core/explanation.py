"""What a model says about one text, pair or image."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, Label, Scale
from jaxrat.evaluation.calibration import Calibration
from jaxrat.evaluation.inference import Prediction

NamedLabel = str | float | dict[str, float]


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A prediction and the words that it was made from. It draws itself in a notebook.

    Attributes:
        text: The text, as it was given.
        label: The predicted class, or the predicted rating. Several ratings are a dict by name.
            Under `balance`, a rare class can be the label without being the likeliest.
        probabilities: Each class's calibrated probability, by name, in the order of
            `Model.labels`. A model of ratings has none.
        tokens: The words.
        offsets: Each token's place: `text[start:end] == token`.
        scores: How much the selector wants each token, from 0 to 1, or its attention.
        mask: Whether the predictor saw each token. An attention model sees them all, and its mask
            marks those that it attends to most. So does a black box, and its mask marks the k words
            that explain its answer.
    """

    text: str
    label: NamedLabel
    probabilities: dict[str, float]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    scores: list[float]
    mask: list[bool]

    def _repr_html_(self) -> str:
        return _html(self)


@dataclasses.dataclass(frozen=True)
class PairExplanation:
    """A prediction and the links between two sentences' words. It draws itself in a notebook.

    `text`, `tokens` and `offsets` hold the premise's, then the hypothesis's. Each side's first
    token is "", for the other's words to align with nothing. A matrix has a row for each token of
    the premise, and a column for each of the hypothesis.

    Attributes:
        text: The two sentences, as they were given.
        label: The predicted class.
        probabilities: Each class's probability, by name, in the order of `Model.labels`.
        tokens: Each side's words.
        offsets: Each token's place in its own sentence.
        scores: How much the model wants each link, from 0 to 1.
        mask: Whether each link has any weight.
        alignment: Each link's weight. Under softmax, a row sums to 1.
    """

    text: tuple[str, str]
    label: NamedLabel
    probabilities: dict[str, float]
    tokens: tuple[list[str], list[str]]
    offsets: tuple[list[tuple[int, int]], list[tuple[int, int]]]
    scores: list[list[float]]
    mask: list[list[bool]]
    alignment: list[list[float]]

    def _repr_html_(self) -> str:
        return _html(self)


@dataclasses.dataclass(frozen=True)
class ImageExplanation:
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

    def _repr_html_(self) -> str:
        return _html(self)


AnyExplanation = Explanation | PairExplanation | ImageExplanation


def explanation_of(
    example: Example,
    prediction: Prediction,
    labels: Sequence[str],
    rated: bool,
    scale: Scale | None,
    calibration: Calibration,
) -> AnyExplanation:
    label = named(tuple(prediction.ratings.tolist()) if rated else prediction.label, labels, scale)
    shares = np.exp(calibration.log_probabilities(prediction.logits))
    probabilities = {} if rated else _by_name(shares.tolist(), labels)
    if (pixels := example.pixels) is not None:
        image = (pixels[..., 0] if pixels.shape[-1] == 1 else pixels) / 255
        grids = (x.reshape(pixels.shape[:2]).tolist() for x in (prediction.scores, prediction.mask))
        return ImageExplanation(image.tolist(), label, probabilities, *grids)
    text, tokens, offsets = example.text, example.tokens, list(example.offsets)
    if (rows := example.boundary) is None:
        scores, mask = prediction.scores.tolist(), prediction.mask.tolist()
        return Explanation(text, label, probabilities, tokens, offsets, scores, mask)

    def matrix(cells: np.ndarray) -> Any:
        return cells.reshape(rows, -1).tolist()

    shift = offsets[rows][0]
    return PairExplanation(
        text=(example.sides[0], example.sides[1]),
        label=label,
        probabilities=probabilities,
        tokens=(tokens[:rows], tokens[rows:]),
        offsets=(offsets[:rows], [(start - shift, end - shift) for start, end in offsets[rows:]]),
        scores=matrix(prediction.scores),
        mask=matrix(prediction.mask),
        alignment=matrix(prediction.gates),
    )


def named(label: Label, labels: Sequence[str], scale: Scale | None = None) -> NamedLabel:
    if not isinstance(label, tuple):
        return labels[label]
    if scale:
        return scale.low + scale.spread * label[0]
    return label[0] if len(label) == 1 else _by_name(label, labels)


def _by_name(values: Iterable[float], labels: Sequence[str]) -> dict[str, float]:
    return dict(zip(labels, values, strict=True))


def _html(explanation: AnyExplanation) -> str:
    from jaxrat.report.html import render_explanation

    return render_explanation(explanation)
