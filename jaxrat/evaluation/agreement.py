"""Agreement with gold rationales, averaged as ERASER does it (DeYoung et al., 2020).

A text with no gold rationale does not count in any of these metrics.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrat import metrics
from jaxrat.core.examples import Example, Span, mask_of
from jaxrat.core.parts import Measures, parts, score_of
from jaxrat.evaluation.inference import Masks, Scores, batched

Spans = Sequence[Sequence[Span]]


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
