"""Agreement with people's rationales, averaged as ERASER does it (DeYoung et al., 2020).

A text with no gold rationale has no part in any of these.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrat import metrics
from jaxrat.core.examples import Example, Span, mask_of
from jaxrat.core.parts import Measures, parts, score_of
from jaxrat.evaluation.ragged import Masks, Scores, by_length

Spans = Sequence[Sequence[Span]]


def token_agreement(examples: Sequence[Example], masks: Masks) -> Measures:
    """Micro pools all tokens. Macro averages the F1 of each text with a gold or a kept token."""
    rows = by_length(
        lambda *both: np.transpose(metrics.token_counts(*both)), _gold(examples), masks
    )
    hits, gold, kept = counts = _counts(examples, rows)
    return {
        "token_precision_micro": parts(hits, kept),
        "token_recall_micro": parts(hits, gold),
        "token_f1_micro": parts(2 * hits, gold + kept),
        "token_f1_macro": parts(counts.f1, gold + kept > 0),
    }


def span_agreement(examples: Sequence[Example], spans: Spans) -> Measures:
    """Macro is the F1 of the mean precision and the mean recall, not the mean F1."""
    rows = [
        metrics.span_counts(np.reshape(e.evidence or (), (-1, 2)), np.reshape(own, (-1, 2)))
        for e, own in zip(examples, spans, strict=True)
    ]
    hits, gold, kept = counts = _counts(examples, rows)
    precision = score_of(parts(counts.precision, kept > 0))
    recall = score_of(parts(counts.recall, gold > 0))
    return {
        "iou_f1_micro": parts(2 * hits, gold + kept),
        "iou_f1_macro": 2 * precision * recall / (precision + recall or 1),
    }


def score_agreement(examples: Sequence[Example], scores: Scores) -> Measures:
    areas, annotated = by_length(metrics.auprc, _gold(examples), scores), _annotated(examples)
    return {"auprc": parts(annotated * areas, annotated)}


def _gold(examples: Sequence[Example]) -> Masks:
    return [mask_of(example.evidence or (), example.size) for example in examples]


def _annotated(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.evidence is not None for example in examples])


def _counts(examples: Sequence[Example], rows: Sequence[Any]) -> metrics.Counts:
    return metrics.Counts(*(np.transpose(rows) * _annotated(examples)))
