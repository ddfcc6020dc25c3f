"""Agreement with people's rationales, averaged as ERASER does it (DeYoung et al., 2020).

A text with no gold rationale has no part in any of these.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrat import metrics
from jaxrat.core.examples import Example, Span, mask_of
from jaxrat.core.parts import Measures, parts, score_of
from jaxrat.evaluation.ragged import Masks, Scores, batched

Spans = Sequence[Sequence[Span]]


def token_agreement(examples: Sequence[Example], masks: Masks) -> Measures:
    """Micro pools all tokens. Macro averages the F1 of each text with a gold or a kept token.

    The mean is the measure of Yu et al. (2021), in which a text with neither scores 0.
    """
    hits, gold, kept = counts = _counts(metrics.token_counts, examples, _gold(examples), masks)
    return {
        "token_precision_micro": parts(hits, kept),
        "token_recall_micro": parts(hits, gold),
        "token_f1_micro": parts(2 * hits, gold + kept),
        "token_f1_macro": parts(counts.f1, gold + kept > 0),
        "token_f1_mean": parts(counts.f1, _annotated(examples)),
    }


def span_agreement(examples: Sequence[Example], spans: Spans) -> Measures:
    """Macro is the F1 of the mean precision and the mean recall, not the mean F1."""
    evidence = [example.evidence or () for example in examples]
    both = ([np.array(own, int).reshape(-1, 2) for own in each] for each in (evidence, spans))
    hits, gold, kept = counts = _counts(lambda a, b, _: metrics.span_counts(a, b), examples, *both)
    precision = score_of(parts(counts.precision, kept > 0))
    recall = score_of(parts(counts.recall, gold > 0))
    return {
        "iou_f1_micro": parts(2 * hits, gold + kept),
        "iou_f1_macro": 2 * precision * recall / (precision + recall or 1),
    }


def score_agreement(examples: Sequence[Example], scores: Scores) -> Measures:
    areas, annotated = batched(metrics.auprc, _gold(examples), scores), _annotated(examples)
    return {"auprc": parts(annotated * areas, annotated)}


def _gold(examples: Sequence[Example]) -> Masks:
    return [mask_of(example.evidence or (), example.size) for example in examples]


def _annotated(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.evidence is not None for example in examples])


def _counts(count: Callable[..., Any], examples: Sequence[Example], *both: Any) -> metrics.Counts:
    # A span of -1 is padding. A mask's is not valid, whatever it holds.
    rows = batched(lambda a, b, valid: np.transpose(count(a, b, valid)), *both, fill=-1)
    return metrics.Counts(*(np.transpose(rows) * _annotated(examples)))
