"""Measures how faithful a method's scores are, from the model's answers on copies of each text."""

import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxrat import metrics
from jaxrat.blackbox.predictor import Predictor
from jaxrat.blackbox.questions import Masks, Question, log_odds_on, outputs_on
from jaxrat.blackbox.units import Scores, Units

_SUBSETS = 16

Measures = dict[str, Float[np.ndarray, " texts"]]


class Judge:
    """Measures any method's scores for these texts, always on the same random subsets of units."""

    def __init__(self, model: Predictor, questions: Sequence[Question], selection: float) -> None:
        self._model, self._questions, self._selection = model, questions, selection
        self._subsets = [_random_subsets(question.units) for question in questions]
        self._odds = list(log_odds_on(model, questions, self._subsets))

    def __call__(self, scores: Sequence[Scores]) -> Measures:
        """Returns each text's comprehensiveness, sufficiency and linear datamodeling score."""
        shares = (self._selection, *metrics.AOPC_SHARES)
        tops = (np.stack([metrics.top_share(each, share) for share in shares]) for each in scores)
        outputs = outputs_on(self._model, self._questions, (np.vstack([~top, top]) for top in tops))
        pairs = zip(self._questions, outputs, strict=True)
        falls = np.array([(q.outputs - copies)[:, q.target].reshape(2, -1) for q, copies in pairs])
        names = metrics.Faithfulness._fields
        found = {name: falls[:, side, 0] for side, name in enumerate(names)}
        found |= {f"{name}_aopc": falls[:, side, 1:].mean(-1) for side, name in enumerate(names)}
        return found | {"lds": np.array(list(map(_lds, scores, self._subsets, self._odds)))}


def text_generator(units: Units, purpose: int) -> np.random.RandomState:
    """Returns a random generator that is seeded by the text, so batching changes nothing."""
    return np.random.RandomState([zlib.crc32(units.text.encode(errors="replace")), purpose])


def _random_subsets(units: Units) -> Masks:
    return text_generator(units, 0).rand(_SUBSETS, units.size) < 0.5


def _lds(scores: Scores, subsets: Masks, log_odds: Float[np.ndarray, " copies"]) -> float:
    """Returns the linear datamodeling score (Park et al., 2023), or 0 if either side is constant.

    It is the rank correlation between the subsets' summed scores and their real log-odds.
    """
    from scipy.stats import spearmanr

    # Rounding makes ties of sums that differ only by the error of floating point.
    predicted, real = (each.round(9) for each in (subsets @ scores, log_odds))
    return float(spearmanr(predicted, real)[0]) if np.ptp(predicted) and np.ptp(real) else 0.0
