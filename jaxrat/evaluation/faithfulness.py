"""What a prediction loses when words are deleted, as ERASER defines it (DeYoung et al., 2020).

The whole model, selector included, reads each shortened text afresh.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.data.batching import Encoded
from jaxrat.evaluation.agreement import Masks, Scores
from jaxrat.evaluation.inference import Prediction

AOPC_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)

Predict = Callable[[Encoded], list[Prediction]]
Probabilities = Float[np.ndarray, "texts classes"]


class Erased(NamedTuple):
    """The class probabilities without some words, and from those words alone."""

    without: Probabilities
    alone: Probabilities


def erase(predict: Predict, data: Encoded, masks: Masks) -> Erased:
    return _erase_each(predict, data, [masks])[0]


def _erase_each(predict: Predict, data: Encoded, choices: Sequence[Masks]) -> list[Erased]:
    """In one pass, so that long and short remains share their batches."""
    kept = np.concatenate(
        [words for masks in map(np.concatenate, choices) for words in (~masks, masks)]
    )
    found = probabilities_of(predict(data.repeated(2 * len(choices)).keeping(kept)))
    return [Erased(*both) for both in found.reshape(len(choices), 2, len(data.lengths), -1)]


def erase_by_rank(predict: Predict, data: Encoded, scores: Scores) -> list[Erased]:
    """For each of `AOPC_SHARES`, erases that share of each text's best words."""
    return _erase_each(predict, data, [top_shares(scores, share) for share in AOPC_SHARES])


def top_shares(scores: Scores, share: float) -> Masks:
    """That share of each text's best words, rounded up."""
    # Rounded first, or a tenth of 30 words would be 4.
    return [top_words(values, math.ceil(round(share * len(values), 6))) for values in scores]


def losses(
    probabilities: Probabilities, predicted: Int[np.ndarray, " texts"], erased: Sequence[Erased]
) -> tuple[float, float]:
    """Comprehensiveness and sufficiency: the mean falls in the predicted class's probability."""
    falls = (probabilities - np.array(erased))[..., np.arange(len(predicted)), predicted]
    comprehensiveness, sufficiency = falls.mean(axis=(0, 2)).tolist()
    return comprehensiveness, sufficiency


def faithfulness(
    probabilities: Probabilities,
    predicted: Int[np.ndarray, " texts"],
    erased: Erased | None,
    by_rank: Sequence[Erased] | None,
) -> dict[str, float]:
    scores: dict[str, float] = {}
    for suffix, cases in {"": erased and [erased], "_aopc": by_rank}.items():
        if cases:
            names = f"comprehensiveness{suffix}", f"sufficiency{suffix}"
            scores |= dict(zip(names, losses(probabilities, predicted, cases), strict=True))
    return scores


def probabilities_of(predictions: Sequence[Prediction]) -> Probabilities:
    return np.exp([prediction.log_probabilities for prediction in predictions])


def top_words(scores: Float[np.ndarray, " units"], count: int) -> Bool[np.ndarray, " units"]:
    """A tie goes to the earlier word."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[:count]] = True
    return mask
