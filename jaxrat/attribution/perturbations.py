"""Scores from any model's answers on copies of a text, each without some of its words."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.attribution.predictors import Answers, Predictor
from jaxrat.attribution.words import Question, Scores
from jaxrat.components.lime import neighbourhood, slopes

Masks = Bool[np.ndarray, "copies words"]

_COPIES, _COPIES_A_WORD = 500, 4


def leave_one_out(model: Predictor, questions: Sequence[Question]) -> list[Scores]:
    """How far the log-odds fall without each word (Li et al., 2016)."""
    masks = [~np.eye(q.words.size + 1, q.words.size, -1, bool) for q in questions]
    return [values[0] - values[1:] for values in _log_odds(model, questions, masks)]


def lime(model: Predictor, questions: Sequence[Question]) -> list[Scores]:
    """Ribeiro et al. (2016). We fit the log-odds, where they fit the probability."""
    masks = [neighbourhood(q.words.size, _copies(q.words.size), seed=0) for q in questions]
    return list(map(slopes, masks, _log_odds(model, questions, masks)))


def shapley(model: Predictor, questions: Sequence[Question]) -> list[Scores]:
    """What a word adds to the log-odds, on average over the orders in which words could arrive.

    A short text's values are exact. A longer one's are from random orders, each of them also
    reversed (Mitchell et al., 2022). They add up to the log-odds less those of an empty text.
    """
    sizes = [question.words.size for question in questions]
    ranks = [None if 2**size <= 2 * _COPIES else _ranks(size) for size in sizes]
    masks = [
        _subsets(size) if own is None else _arrivals(own)
        for size, own in zip(sizes, ranks, strict=True)
    ]
    return [
        _exact(values) if own is None else _mean_gains(values, own)
        for values, own in zip(_log_odds(model, questions, masks), ranks, strict=True)
    ]


def _copies(words: int) -> int:
    return max(_COPIES, _COPIES_A_WORD * words)


def _ranks(words: int) -> Int[np.ndarray, "orders words"]:
    """When each word arrives."""
    ranks = np.random.RandomState(0).rand(_copies(words) // words // 2, words).argsort(-1)
    return np.vstack([ranks, words - 1 - ranks])


def _arrivals(ranks: Int[np.ndarray, "orders words"]) -> Masks:
    """For each order, the text before any word has arrived, and after each."""
    words = ranks.shape[1]
    return (ranks[:, None] < np.arange(words + 1)[None, :, None]).reshape(-1, words)


def _mean_gains(values: Float[np.ndarray, " copies"], ranks: np.ndarray) -> Scores:
    gains = np.diff(values.reshape(len(ranks), -1))
    return np.take_along_axis(gains, ranks, -1).mean(0)


def _subsets(words: int) -> Masks:
    return np.arange(2**words)[:, None] >> np.arange(words) & 1 == 1


def _exact(values: Float[np.ndarray, " subsets"]) -> Scores:
    words = len(values).bit_length() - 1
    present = _subsets(words)
    weights = np.array([1 / (words * math.comb(words - 1, size)) for size in range(words)] + [0])
    gains = values[np.arange(len(values))[:, None] | 1 << np.arange(words)] - values[:, None]
    return weights[present.sum(-1)] @ gains


def answers_to(
    model: Predictor, questions: Sequence[Question], masks: Sequence[Masks]
) -> Iterator[Answers]:
    """For each text, the answers on its copies. Texts share batches, and no copy is asked twice."""
    distinct = [np.unique(each, axis=0, return_inverse=True) for each in masks]
    pairs = zip(questions, distinct, strict=True)
    found = model.ask(q.words.keeping(kept) for q, (own, _) in pairs for kept in own)
    starts = itertools.accumulate((len(own) for own, _ in distinct), initial=0)
    for start, (_, places) in zip(starts, distinct, strict=False):
        yield Answers(*(each[start + places.ravel()] for each in found))


def _log_odds(
    model: Predictor, questions: Sequence[Question], masks: Sequence[Masks]
) -> Iterator[Float[np.ndarray, " copies"]]:
    targets = (question.target for question in questions)
    return map(model.log_odds, answers_to(model, questions, masks), targets)
