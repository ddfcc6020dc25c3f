"""Agreement with people's rationales, as ERASER defines it (DeYoung et al., 2020)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.core.examples import Span

Masks = Sequence[Bool[np.ndarray, " units"]]
Scores = Sequence[Float[np.ndarray, " units"]]
Spans = Sequence[Sequence[Span]]


def token_agreement(gold: Masks, masks: Masks) -> dict[str, float]:
    """Micro pools all tokens. Macro averages the F1 of each text with a gold or a kept token."""
    counts = [((g & m).sum(), g.sum(), m.sum()) for g, m in zip(gold, masks, strict=True)]
    hits, wanted, chosen = np.sum(counts, axis=0)
    each_f1 = [2 * hit / (want + chose) for hit, want, chose in counts if want + chose]
    return {
        "token_precision_micro": ratio(hits, chosen),
        "token_recall_micro": ratio(hits, wanted),
        "token_f1_micro": ratio(2 * hits, wanted + chosen),
        "token_f1_macro": ratio(sum(each_f1), len(each_f1)),
    }


def span_agreement(gold: Spans, predicted: Spans) -> dict[str, float]:
    """A predicted span is a hit if its intersection with a gold one is half their union or more.

    Macro is the F1 of the mean precision and the mean recall, not the mean F1.
    """
    counts = [(_hits(g, p), len(g), len(p)) for g, p in zip(gold, predicted, strict=True)]
    hits, wanted, chosen = np.sum(counts, axis=0)
    precisions = [hit / chose for hit, _, chose in counts if chose]
    recalls = [hit / want for hit, want, _ in counts if want]
    precision, recall = (ratio(sum(each), len(each)) for each in (precisions, recalls))
    return {
        "iou_f1_micro": ratio(2 * hits, wanted + chosen),
        "iou_f1_macro": ratio(2 * precision * recall, precision + recall),
    }


def auprc(gold: Masks, scores: Scores) -> float:
    """The mean trapezoid area under each text's precision-recall curve.

    The curve is scikit-learn's, whose checks would take longer than the model does.
    """
    areas = []
    for wanted, values in zip(gold, scores, strict=True):
        order = np.argsort(-values, kind="stable")
        taken = np.flatnonzero(np.diff(values[order], append=-np.inf)) + 1
        hits = np.cumsum(wanted[order])[taken - 1]
        recall = hits / wanted.sum() if wanted.any() else np.ones(len(hits))
        areas.append(np.trapezoid(np.append(1, hits / taken), np.append(0, recall)))
    return float(np.mean(areas))


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _hits(gold: Sequence[Span], predicted: Sequence[Span]) -> int:
    (g_start, g_end), (p_start, p_end) = (np.reshape(s, (-1, 2)).T for s in (gold, predicted))
    shared = np.minimum.outer(p_end, g_end) - np.maximum.outer(p_start, g_start)
    union = np.maximum.outer(p_end, g_end) - np.minimum.outer(p_start, g_start)
    return int((2 * shared >= union).any(axis=1).sum())
