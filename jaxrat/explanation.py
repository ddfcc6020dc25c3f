"""What a model says about one text."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxrat.data.examples import Example
from jaxrat.evaluation.inference import Prediction


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A prediction and the words that it was made from. It draws itself in a notebook.

    Attributes:
        text: The text, as it was given.
        label: The predicted class.
        probabilities: Each class's probability, by name, in the order of `Model.labels`.
        tokens: The words.
        offsets: Each token's place: `text[start:end] == token`.
        scores: How much the selector wants each token, from 0 to 1.
        mask: Whether the predictor saw each token.
    """

    text: str
    label: str
    probabilities: dict[str, float]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    scores: list[float]
    mask: list[bool]

    def _repr_html_(self) -> str:
        from jaxrat.report.html import render_explanation

        return render_explanation(self)


def explanation_of(example: Example, prediction: Prediction, labels: Sequence[str]) -> Explanation:
    return Explanation(
        text=example.text,
        label=labels[prediction.label],
        probabilities=dict(zip(labels, np.exp(prediction.log_probabilities).tolist(), strict=True)),
        tokens=example.tokens,
        offsets=list(example.offsets),
        scores=prediction.scores.tolist(),
        mask=prediction.mask.tolist(),
    )
