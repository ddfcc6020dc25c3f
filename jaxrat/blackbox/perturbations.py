"""Scores units by any model's answers on copies of a text that lack some of the units."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxrat.blackbox.predictor import (
    Found,
    Masks,
    Question,
    WrappedModel,
    cut_one_by_one,
    find_needed_units,
    log_odds_on,
)
from jaxrat.blackbox.units import Scores
from jaxrat.objectives.lime import coefficients, neighbourhood

_COPIES, _COPIES_PER_UNIT = 500, 4

Ranks = Int[np.ndarray, "orders units"]


def leave_one_out(model: WrappedModel, questions: Sequence[Question]) -> list[Found]:
    """Scores each unit by how far the log-odds fall without it (Li et al., 2016)."""
    every = [np.ones(question.units.size, bool) for question in questions]
    cuts = zip(questions, cut_one_by_one(model, questions, every), strict=True)
    return [Found(falls, flips & (question.sign * falls < 0)) for question, (falls, flips) in cuts]


def lime(model: WrappedModel, questions: Sequence[Question]) -> list[Found]:
    """LIME (Ribeiro et al., 2016), fitted to the log-odds where the paper fits the probability."""

    def masks(question: Question) -> Masks:
        return neighbourhood(question.units.size, _count_copies(question), seed=0)

    values = log_odds_on(model, questions, map(masks, questions))
    scores = map(coefficients, map(masks, questions), values)
    return find_needed_units(model, questions, list(map(Found, scores)))


def shapley(model: WrappedModel, questions: Sequence[Question]) -> list[Found]:
    """Estimates each unit's Shapley value: its mean gain in log-odds over permutations.

    A short text's values are exact. A longer text's values are estimated from random orders, each
    of them also reversed (Mitchell et al., 2022). The values add up to the text's log-odds less
    those of an empty text.
    """
    orders = list(map(_orders, questions))
    masks = (
        _subsets(question.units.size) if ranks is None else _arrivals(ranks)
        for question, ranks in zip(questions, orders, strict=True)
    )
    found = [
        Found(_exact_shapley(values) if ranks is None else _mean_gains(values, ranks))
        for values, ranks in zip(log_odds_on(model, questions, masks), orders, strict=True)
    ]
    return find_needed_units(model, questions, found)


def _count_copies(question: Question) -> int:
    """Returns how many masked copies to sample, saving a query per unit for `find_needed_units`."""
    size = question.units.size
    return question.queries - size if question.queries else max(_COPIES, _COPIES_PER_UNIT * size)


def _orders(question: Question) -> Ranks | None:
    """Samples permutations of the units, as ranks. Returns None if all subsets fit the budget."""
    size, copies = question.units.size, _count_copies(question)
    if 2**size <= (copies if question.queries else 2 * _COPIES):
        return None
    ranks = np.random.RandomState(0).rand(copies // size // 2, size).argsort(-1)
    return np.vstack([ranks, size - 1 - ranks])


def _arrivals(ranks: Ranks) -> Masks:
    """Returns the masks of each permutation's prefixes, from no unit to all units."""
    size = ranks.shape[1]
    return (ranks[:, None] < np.arange(size + 1)[None, :, None]).reshape(-1, size)


def _mean_gains(values: Float[np.ndarray, " copies"], ranks: Ranks) -> Scores:
    gains = np.diff(values.reshape(len(ranks), -1))
    return np.take_along_axis(gains, ranks, -1).mean(0)


def _subsets(size: int) -> Masks:
    """Returns every subset's mask. The bits of a row's number are its units."""
    return ((np.arange(2**size)[:, None] >> np.arange(size)) & 1) == 1


def _exact_shapley(values: Float[np.ndarray, " subsets"]) -> Scores:
    size = len(values).bit_length() - 1
    weights = np.array([1 / (size * math.comb(size - 1, count)) for count in range(size)] + [0])
    with_unit = np.arange(len(values))[:, None] | (1 << np.arange(size))
    gains = values[with_unit] - values[:, None]
    return weights[_subsets(size).sum(-1)] @ gains
