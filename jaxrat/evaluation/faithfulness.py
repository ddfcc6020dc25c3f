"""Measures what a prediction loses when words are deleted, as ERASER does (DeYoung et al., 2020).

The whole model, selector included, reads each shortened text afresh.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrat import metrics
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.highlights import Highlights
from jaxrat.evaluation.inference import Masks, Prediction, Scores, batched, logits_of

MASK_METRICS: tuple[str, ...] = metrics.Faithfulness._fields
AOPC_METRICS = tuple(f"{name}_aopc" for name in MASK_METRICS)

Predict = Callable[[Encoded], list[Prediction]]
Probabilities = Float[np.ndarray, "texts classes"]


class Erased(NamedTuple):
    """Class probabilities under each choice of words: without those words, and from them alone."""

    without: Float[np.ndarray, "choices texts classes"]
    alone: Float[np.ndarray, "choices texts classes"]


def erase(predict: Predict, data: Encoded, *choices: Masks) -> Erased:
    """Predicts without each choice of words and from it alone, with all copies sharing batches."""
    kept = [words for masks in map(np.concatenate, choices) for words in (~masks, masks)]
    found = probabilities_of(predict(data.repeat(len(kept)).keep_words(np.concatenate(kept))))
    return Erased(*found.reshape(len(choices), 2, len(data.lengths), -1).swapaxes(0, 1))


def erase_by_rank(predict: Predict, data: Encoded, scores: Scores) -> Erased:
    """Erases each text's best-scored words, at each of the `AOPC_SHARES`."""
    return erase(predict, data, *(top_shares(scores, share) for share in metrics.AOPC_SHARES))


def top_shares(scores: Scores, share: float) -> Masks:
    masks = batched(functools.partial(metrics.top_share, share=share), scores)
    return [mask[: len(values)] for mask, values in zip(masks, scores, strict=True)]


def mean_falls(
    names: Sequence[str], whole: Probabilities, erased: Erased, label: Int[np.ndarray, " texts"]
) -> dict[str, float]:
    """Returns the mean comprehensiveness and sufficiency, under the two `names`."""
    without = metrics.comprehensiveness(whole, erased.without, label)
    alone = metrics.sufficiency(whole, erased.alone, label)
    return {name: float(each.mean()) for name, each in zip(names, (without, alone), strict=True)}


def faithfulness_scores(
    data: Encoded,
    predictions: Sequence[Prediction],
    predict: Predict,
    calibration: Calibration = UNCALIBRATED,
) -> dict[str, float]:
    """Returns the faithfulness of the highlights and the baselines, in 19 passes over each text."""
    predictions, predict = subtract_thresholds(predictions, predict, calibration)
    highlights, whole = Highlights.of(predictions), probabilities_of(predictions)
    found: dict[str, float] = {}
    for suffix, (masks, scores, _) in ({"": highlights} | highlights.baselines()).items():
        assert masks and scores
        erased = {MASK_METRICS: erase(predict, data, masks)}
        if suffix != "_everything":  # This baseline's scores are all equal, so it has no ranking.
            erased[AOPC_METRICS] = erase_by_rank(predict, data, scores)
        for names, each in erased.items():
            found |= mean_falls([name + suffix for name in names], whole, each, whole.argmax(-1))
    return found


def subtract_thresholds(
    predictions: Sequence[Prediction], predict: Predict, calibration: Calibration
) -> tuple[list[Prediction], Predict]:
    """Subtracts the thresholds from the logits, so that the largest logit gives the label."""

    def subtract(found: Sequence[Prediction]) -> list[Prediction]:
        return [p._replace(logits=p.logits - np.asarray(calibration.thresholds)) for p in found]

    return subtract(predictions), lambda data: subtract(predict(data))


def probabilities_of(predictions: Sequence[Prediction]) -> Probabilities:
    """Returns the softmax of the logits, without calibration."""
    return np.exp(UNCALIBRATED.log_probabilities(logits_of(predictions)))
