"""The metrics of `metrics.json`. A name always means one definition; rates are fractions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxrat.data.examples import Example
from jaxrat.evaluation.inference import Prediction

Masks = Sequence[Bool[np.ndarray, " units"]]


def score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
    from sklearn.metrics import f1_score

    labels = [example.label for example in examples]
    predicted = [prediction.label for prediction in predictions]
    metrics = {
        "accuracy": accuracy(labels, predictions),
        "macro_f1": float(f1_score(labels, predicted, average="macro", zero_division=0)),
        "selected": selected(predictions),
    }
    annotated = [i for i, example in enumerate(examples) if example.rationale is not None]
    if annotated:
        gold = [np.array(examples[i].rationale, bool) for i in annotated]
        metrics |= token_agreement(gold, [predictions[i].mask for i in annotated])
    return metrics


def accuracy(labels: Sequence[int], predictions: Sequence[Prediction]) -> float:
    return float(np.mean([p.label == y for y, p in zip(labels, predictions, strict=True)]))


def log_loss(labels: Sequence[int], predictions: Sequence[Prediction]) -> float:
    pairs = zip(labels, predictions, strict=True)
    return float(-np.mean([p.log_probabilities[y] for y, p in pairs]))


def selected(predictions: Sequence[Prediction]) -> float:
    """The share of all units that the masks keep."""
    kept = np.concatenate([prediction.mask for prediction in predictions])
    return _ratio(kept.sum(), kept.size)


def token_agreement(gold: Masks, masks: Masks) -> dict[str, float]:
    """ERASER's token scores (DeYoung et al., 2020).

    Micro pools all tokens. Macro averages the F1 of each text that has gold or selected tokens.
    """
    counts = [((g & m).sum(), g.sum(), m.sum()) for g, m in zip(gold, masks, strict=True)]
    hits, wanted, chosen = np.sum(counts, axis=0)
    each_f1 = [2 * hit / (want + chose) for hit, want, chose in counts if want + chose]
    return {
        "token_precision_micro": _ratio(hits, chosen),
        "token_recall_micro": _ratio(hits, wanted),
        "token_f1_micro": _ratio(2 * hits, wanted + chosen),
        "token_f1_macro": _ratio(sum(each_f1), len(each_f1)),
    }


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
