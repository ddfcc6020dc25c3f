"""Scores from any model's answers on copies of a text, each without some of its units."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxrat.blackbox.predictor import Predictor
from jaxrat.blackbox.questions import (
    Found,
    Masks,
    Question,
    cut_one_by_one,
    log_odds_on,
    with_needed,
)
from jaxrat.blackbox.units import Scores
from jaxrat.objectives.lime import coefficients, neighbourhood

_COPIES, _COPIES_A_UNIT = 500, 4

Ranks = Int[np.ndarray, "orders units"]


def leave_one_out(model: Predictor, questions: Sequence[Question]) -> list[Found]:
    """How far the log-odds fall without each unit (Li et al., 2016)."""
    every = [np.ones(question.units.size, bool) for question in questions]
    cuts = zip(questions, cut_one_by_one(model, questions, every), strict=True)
    return [Found(falls, flips & (question.sign * falls < 0)) for question, (falls, flips) in cuts]


def lime(model: Predictor, questions: Sequence[Question]) -> list[Found]:
    """Ribeiro et al. (2016). We fit the log-odds, where they fit the probability."""

    def masks(question: Question) -> Masks:
        return neighbourhood(question.units.size, _copies(question), seed=0)

    values = log_odds_on(model, questions, map(masks, questions))
    scores = map(coefficients, map(masks, questions), values)
    return with_needed(model, questions, list(map(Found, scores)))


def shapley(model: Predictor, questions: Sequence[Question]) -> list[Found]:
    """What a unit adds to the log-odds, on average over the orders in which units could arrive.

    A short text's values are exact. A longer one's are from random orders, each of them also
    reversed (Mitchell et al., 2022). They add up to the log-odds less those of an empty text.
    """
    orders = list(map(_orders, questions))
    masks = (
        _subsets(question.units.size) if ranks is None else _arrivals(ranks)
        for question, ranks in zip(questions, orders, strict=True)
    )
    found = [
        Found(_exact(values) if ranks is None else _mean_gains(values, ranks))
        for values, ranks in zip(log_odds_on(model, questions, masks), orders, strict=True)
    ]
    return with_needed(model, questions, found)


def _copies(question: Question) -> int:
    """How many copies to sample. Of the user's `queries`, one a unit is left for `with_needed`."""
    size = question.units.size
    return question.queries - size if question.queries else max(_COPIES, _COPIES_A_UNIT * size)


def _orders(question: Question) -> Ranks | None:
    """When each unit arrives in each order, or None if every subset can be asked about."""
    size, copies = question.units.size, _copies(question)
    if 2**size <= (copies if question.queries else 2 * _COPIES):
        return None
    ranks = np.random.RandomState(0).rand(copies // size // 2, size).argsort(-1)
    return np.vstack([ranks, size - 1 - ranks])


def _arrivals(ranks: Ranks) -> Masks:
    """For each order, the text before any unit has arrived, and after each."""
    size = ranks.shape[1]
    return (ranks[:, None] < np.arange(size + 1)[None, :, None]).reshape(-1, size)


def _mean_gains(values: Float[np.ndarray, " copies"], ranks: Ranks) -> Scores:
    gains = np.diff(values.reshape(len(ranks), -1))
    return np.take_along_axis(gains, ranks, -1).mean(0)


def _subsets(size: int) -> Masks:
    return np.arange(2**size)[:, None] >> np.arange(size) & 1 == 1


def _exact(values: Float[np.ndarray, " subsets"]) -> Scores:
    size = len(values).bit_length() - 1
    weights = np.array([1 / (size * math.comb(size - 1, count)) for count in range(size)] + [0])
    gains = values[np.arange(len(values))[:, None] | 1 << np.arange(size)] - values[:, None]
    return weights[_subsets(size).sum(-1)] @ gains
