"""Measures the highlights' size and agreement with gold rationales, beside trivial baselines.

Agreement is averaged as in ERASER (DeYoung et al., 2020), over the texts that have gold rationales.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrat import metrics
from jaxrat.core.examples import Example, Span, mask_of, spans_of
from jaxrat.core.parts import Measures, Parts, parts, score_of, scores_of
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.evaluation.inference import Masks, Prediction, Scores, batched, top_words

Spans = Sequence[Sequence[Span]]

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


def selected_share(masks: Masks) -> Parts:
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

    found: dict = {"selected": selected_share(highlights.masks)} if highlights.masks else {}
    found |= measures(*highlights)
    for suffix, baseline in highlights.baselines().items():
        found |= scores_of(measures(*baseline), suffix)
    return found


def token_agreement(examples: Sequence[Example], masks: Masks) -> Measures:
    """Returns token precision, recall and F1 against the gold rationales.

    The micro scores pool all tokens. The macro F1 is the mean over the texts that have a gold or a
    kept token. The mean F1 is the metric of Yu et al. (2021), in which a text with neither scores
    0.
    """
    hits, gold, kept = counts = _counts(
        metrics.token_counts, examples, _gold_masks(examples), masks
    )
    return {
        "token_precision_micro": parts(hits, kept),
        "token_recall_micro": parts(hits, gold),
        "token_f1_micro": parts(2 * hits, gold + kept),
        "token_f1_macro": parts(counts.f1, gold + kept > 0),
        "token_f1_mean": parts(counts.f1, _has_gold(examples)),
    }


def span_agreement(examples: Sequence[Example], spans: Spans) -> Measures:
    """Returns the IOU F1 of spans. The macro score is the F1 of mean precision and mean recall."""
    evidence = [example.evidence or () for example in examples]
    arrays = ([np.array(row, int).reshape(-1, 2) for row in each] for each in (evidence, spans))
    counts = _counts(lambda a, b, _: metrics.span_counts(a, b), examples, *arrays)
    hits, gold, kept = counts
    precision = score_of(parts(counts.precision, kept > 0))
    recall = score_of(parts(counts.recall, gold > 0))
    return {
        "iou_f1_micro": parts(2 * hits, gold + kept),
        "iou_f1_macro": 2 * precision * recall / (precision + recall or 1),
    }


def score_agreement(examples: Sequence[Example], scores: Scores) -> Measures:
    """Returns the area under each text's precision-recall curve."""
    areas, annotated = batched(metrics.auprc, _gold_masks(examples), scores), _has_gold(examples)
    return {"auprc": parts(annotated * areas, annotated)}


def _gold_masks(examples: Sequence[Example]) -> Masks:
    return [mask_of(example.evidence or (), example.size) for example in examples]


def _has_gold(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.evidence is not None for example in examples])


def _counts(count: Callable[..., Any], examples: Sequence[Example], *both: Any) -> metrics.Counts:
    # Spans are padded with -1. A mask's padding is not `valid`, so its value does not matter.
    rows = batched(lambda a, b, valid: np.transpose(count(a, b, valid)), *both, fill=-1)
    return metrics.Counts(*(np.transpose(rows) * _has_gold(examples)))
