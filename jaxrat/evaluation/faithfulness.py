"""What a prediction loses when words are deleted, as ERASER defines it (DeYoung et al., 2020).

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
from jaxrat.evaluation.inference import Prediction, logits_of
from jaxrat.evaluation.ragged import Masks, Scores, batched

OF_MASKS: tuple[str, ...] = metrics.Faithfulness._fields
OF_SCORES = tuple(f"{name}_aopc" for name in OF_MASKS)

Predict = Callable[[Encoded], list[Prediction]]
Probabilities = Float[np.ndarray, "texts classes"]


class Erased(NamedTuple):
    """The class probabilities without each of some choices of words, and from those alone."""

    without: Float[np.ndarray, "choices texts classes"]
    alone: Float[np.ndarray, "choices texts classes"]


def erase(predict: Predict, data: Encoded, *choices: Masks) -> Erased:
    """In one pass, so that long and short remains share their batches."""
    kept = [words for masks in map(np.concatenate, choices) for words in (~masks, masks)]
    found = probabilities_of(predict(data.repeated(len(kept)).keeping(np.concatenate(kept))))
    return Erased(*found.reshape(len(choices), 2, len(data.lengths), -1).swapaxes(0, 1))


def erase_by_rank(predict: Predict, data: Encoded, scores: Scores) -> Erased:
    """For each of `AOPC_SHARES`, erases that share of each text's best words."""
    return erase(predict, data, *(top_shares(scores, share) for share in metrics.AOPC_SHARES))


def top_shares(scores: Scores, share: float) -> Masks:
    masks = batched(functools.partial(metrics.top_share, share=share), scores)
    return [mask[: len(values)] for mask, values in zip(masks, scores, strict=True)]


def mean_falls(
    names: Sequence[str], whole: Probabilities, erased: Erased, label: Int[np.ndarray, " texts"]
) -> dict[str, float]:
    """The mean comprehensiveness and sufficiency, under those two names."""
    without = metrics.comprehensiveness(whole, erased.without, label)
    alone = metrics.sufficiency(whole, erased.alone, label)
    return {name: float(each.mean()) for name, each in zip(names, (without, alone), strict=True)}


def faithfulness_scores(
    data: Encoded,
    predictions: Sequence[Prediction],
    predict: Predict,
    calibration: Calibration = UNCALIBRATED,
) -> dict[str, float]:
    """With the baselines', which makes 19 more passes over each text."""
    predictions, predict = past_thresholds(predictions, predict, calibration)
    highlights, whole = Highlights.of(predictions), probabilities_of(predictions)
    found: dict[str, float] = {}
    for suffix, (masks, scores, _) in ({"": highlights} | highlights.baselines()).items():
        assert masks and scores
        erased = {OF_MASKS: erase(predict, data, masks)}
        if suffix != "_everything":  # Equal scores rank nothing.
            erased[OF_SCORES] = erase_by_rank(predict, data, scores)
        for names, each in erased.items():
            found |= mean_falls([name + suffix for name in names], whole, each, whole.argmax(-1))
    return found


def past_thresholds(
    predictions: Sequence[Prediction], predict: Predict, calibration: Calibration
) -> tuple[list[Prediction], Predict]:
    """Both with the thresholds taken from their logits, so that the largest is the user's label."""

    def lowered(found: Sequence[Prediction]) -> list[Prediction]:
        return [p._replace(logits=p.logits - np.asarray(calibration.thresholds)) for p in found]

    return lowered(predictions), lambda data: lowered(predict(data))


def probabilities_of(predictions: Sequence[Prediction]) -> Probabilities:
    """The network's own softmax."""
    return np.exp(UNCALIBRATED.log_probabilities(logits_of(predictions)))
