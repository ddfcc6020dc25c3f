"""Measures how much is highlighted and how well, beside trivial baselines that need no model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrat.core.examples import Example, spans_of
from jaxrat.core.parts import Measures, Parts, parts, scores_of
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.evaluation.agreement import Spans, score_agreement, span_agreement, token_agreement
from jaxrat.evaluation.inference import Masks, Prediction, Scores, top_words

# A baseline's score has the key METRIC_BASELINE. Only a black box's explanations get "list".
BASELINES = ("random", "first", "everything", "list")


class Highlights(NamedTuple):
    """A choice of words in each text. Without `spans`, the runs of the masks are the spans."""

    masks: Masks | None
    scores: Scores | None
    spans: Spans | None = None

    @staticmethod
    def of(predictions: Sequence[Prediction]) -> "Highlights":
        return Highlights([p.mask for p in predictions], [p.scores for p in predictions])

    def baselines(self) -> dict[str, "Highlights"]:
        """Returns the baselines by suffix. "random" and "first" keep as many words as `masks`."""
        lengths = [len(values) for values in self.masks or self.scores or ()]
        rng = np.random.RandomState(0)

        def ranked_by(scores: Scores) -> Highlights:
            pairs = zip(scores, self.masks or (), strict=False)
            masks = [top_words(values, mask.sum()) for values, mask in pairs]
            return Highlights(masks, self.scores and scores)

        ones = [np.ones(length) for length in lengths]
        found = (
            ranked_by([rng.rand(length) for length in lengths]),
            ranked_by([-np.arange(length, dtype=float) for length in lengths]),
            Highlights(self.masks and [row > 0 for row in ones], self.scores and ones),
        )
        return {f"_{name}": each for name, each in zip(BASELINES[:-1], found, strict=True)}


def selected(masks: Masks) -> Parts:
    """Returns the share of all units that the masks keep."""
    return parts([np.count_nonzero(mask) for mask in masks], list(map(len, masks)))


def highlight_measures(examples: Sequence[Example], highlights: Highlights) -> Measures:
    """Returns the rate and the agreement with any gold rationales, with the baselines' scores."""
    annotated = any(example.evidence is not None for example in examples)
    first = [np.equal(sentence_numbers(e.text, e.offsets), 0) for e in examples]

    def measures(masks: Masks | None, scores: Scores | None, spans: Spans | None) -> dict:
        measured: dict[str, Parts | float] = {}
        if masks:
            both = [(np.count_nonzero(f & m), m.sum()) for f, m in zip(first, masks, strict=True)]
            in_first, kept = np.transpose(both)
            measured["first_sentence_share"] = parts(in_first / kept.clip(1), kept > 0)
        if masks and annotated:
            measured |= token_agreement(examples, masks)
            measured |= span_agreement(examples, spans or list(map(spans_of, masks)))
        if scores and annotated:
            measured |= score_agreement(examples, scores)
        return measured

    found: dict = {"selected": selected(highlights.masks)} if highlights.masks else {}
    found |= measures(*highlights)
    for suffix, baseline in highlights.baselines().items():
        found |= scores_of(measures(*baseline), suffix)
    return found
