"""Each example's part in a metric, so that the metric can be taken over a resample of examples.

A metric is the mean, over its groups, of summed numerators over summed denominators. A group whose
denominators sum to 0 does not count.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example, mask_of, spread_of
from jaxrat.data.batching import encode
from jaxrat.evaluation import faithfulness, posthoc, shortcuts, stability
from jaxrat.evaluation.inference import Prediction
from jaxrat.run.load import LoadedRun

Parts = Float[np.ndarray, "examples groups 2"]


def pooled(sums: Float[np.ndarray, "*draws groups 2"]) -> Float[np.ndarray, "*draws"]:
    """The metric, from its parts summed over examples.

    >>> float(pooled(np.array([[1, 2], [3, 4], [0, 0]])))
    0.625
    """
    counted = sums[..., 1] > 0
    ratios = sums[..., 0] / np.where(counted, sums[..., 1], 1)
    return ratios.sum(-1) / np.maximum(counted.sum(-1), 1)


def parts_of(
    run: LoadedRun, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> dict[str, Parts]:
    """By the metric's name."""
    labels = np.array([example.label for example in examples])
    if run.task.rated:
        errors = spread_of(run.manifest.scale) * (labels - [p.ratings for p in predictions])
        found = {"mse": _parts(np.mean(errors**2, -1))}
    else:
        found = class_parts(labels, np.array([prediction.label for prediction in predictions]))
        log_p = run.calibration.log_probabilities(np.array([p.logits for p in predictions]))
        found["log_loss"] = _parts(-log_p[np.arange(len(labels)), labels])
    if any(example.evidence is not None for example in examples):
        found |= _token_parts(examples, predictions)
    if run.config.posthoc:
        judged = posthoc.judged(run.black_box().on(examples), predictions)
        same = [a.label == b.label for a, b in zip(predictions, judged, strict=True)]
        found["posthoc_accuracy"] = _parts(same)
    if run.stability:
        noisy = run.stability.under_noise(encode(examples, run.vocabulary))
        p, q = map(faithfulness.probabilities_of, (predictions, noisy))
        pairs = zip(predictions, noisy, strict=True)
        found["attention_jsd"] = _parts([stability.jsd(a.scores, b.scores) for a, b in pairs])
        found["prediction_tvd"] = _parts(np.abs(p - q).sum(-1) / 2)
    if run.task.prepare:
        shares = shortcuts.default_token_shares([p.scores for p in predictions])
        members = labels[:, None] == np.unique(labels)
        found["default_token_attention"] = _parts(shares[:, None] * members, members)
    return found


def class_parts(labels: np.ndarray, predicted: np.ndarray) -> dict[str, Parts]:
    classes = np.union1d(labels, predicted)
    wanted, given = (1.0 * (each[:, None] == classes) for each in (labels, predicted))
    return {
        "accuracy": _parts(labels == predicted),
        "balanced_accuracy": _parts(wanted * given, wanted),
        "macro_f1": _parts(2 * wanted * given, wanted + given),
    }


def _token_parts(
    examples: Sequence[Example], predictions: Sequence[Prediction]
) -> dict[str, Parts]:
    counts = np.zeros((len(examples), 3))
    for row, example, prediction in zip(counts, examples, predictions, strict=True):
        if example.evidence is not None:
            gold, kept = mask_of(example.evidence, example.size), prediction.mask
            row[:] = (gold & kept).sum(), gold.sum(), kept.sum()
    hits, wanted, chosen = counts.T
    return {
        "token_precision_micro": _parts(hits, chosen),
        "token_recall_micro": _parts(hits, wanted),
        "token_f1_micro": _parts(2 * hits, wanted + chosen),
        "token_f1_macro": _parts(2 * hits / np.maximum(wanted + chosen, 1), wanted + chosen > 0),
    }


def _parts(numerators: Any, denominators: Any = 1) -> Parts:
    both = np.stack(np.broadcast_arrays(numerators, denominators), -1).astype(np.float32)
    return both.reshape(len(both), -1, 2)
