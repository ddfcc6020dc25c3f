"""Finds a few words whose removal flips a model's answer, and a few that give it alone.

Gradients propose words, and the model's answers pick among them. The search is greedy, so a smaller
set may exist, but each set that it gives has been checked on the model.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.blackbox.gradients import gate_path, integrate, quadrature
from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.perturbations import leave_one_out
from jaxrat.blackbox.predictor import Found, Question, WrappedModel
from jaxrat.blackbox.units import Kept, Scores
from jaxrat.pretrained.classifier import GATES

_PROPOSALS = 4
_GROWTH = 4  # A proposal grows by a word for each 4 picked, so that long texts take few rounds.
_SURE = 5.0  # Beyond these log-odds, cutting more words shows nothing new.


class _Round(NamedTuple):
    """The words picked so far, in order, and the model's answer with that choice."""

    picked: list[int]
    support: float
    holds: bool


def search(model: WrappedModel, questions: Sequence[Question]) -> list[Found]:
    propose: Callable = gate_path if isinstance(model, Pretrained) else leave_one_out
    pairs = zip(questions, propose(model, questions), strict=True)
    return [_Search(model, question, first.scores).improve(first) for question, first in pairs]


def most_queries(size: int) -> int:
    """Returns a bound on the copies that the search of `size` units adds to its first scores."""
    picked = rounds = 0
    while picked < size:
        picked, rounds = picked + 1 + picked // _GROWTH, rounds + 1
    # The last proposals of a round may be short, and then take a few more rounds.
    return (2 * _PROPOSALS + 1) * min(size, rounds + _PROPOSALS) + 2 * size


class _Search:
    """The search in one text. The answer is whether the model gives the target label.

    The answer's log-odds are its support.
    """

    def __init__(self, model: WrappedModel, question: Question, scores: Scores) -> None:
        self._model, self._question, self._size = model, question, question.units.size
        self._sign, self._scores = question.sign, question.sign * scores

    def improve(self, first: Found) -> Found:
        """Reorders the `first` scores. `flip` is all false if no cut changes the answer."""
        cuts: list[_Round] = []
        for latest in self._rounds(cutting=True):
            cuts.append(latest)
            flipped = not all(each.holds for each in cuts)
            if flipped and (latest.support < -_SURE or 2 * len(latest.picked) >= self._size):
                break
        flip = next((each.picked for each in cuts if not each.holds), [])
        keep = next((each.picked for each in self._rounds(cutting=False) if each.holds), [])
        best = min(cuts, key=lambda each: each.support).picked
        masks = self._prune(flip, cutting=True), self._prune(keep, cutting=False)
        scores = self._reorder_scores(best)
        needed = None if first.needed is None else first.needed & (scores < 0)
        return Found(self._sign * scores, needed, *masks)

    def _rounds(self, cutting: bool) -> Iterator[_Round]:
        """Yields rounds of a greedy search that removes words if `cutting`, or else adds words."""
        picked, scores = list[int](), self._scores
        while len(picked) < self._size:
            ranked = np.argsort(-scores, kind="stable")
            left, size = ranked[~np.isin(ranked, picked)].tolist(), 1 + len(picked) // _GROWTH
            starts = range(0, len(left), size)[:_PROPOSALS]
            proposals = [picked + left[start : start + size] for start in starts]
            support, holds = self._ask(proposals, cutting)
            best = support.argmin() if cutting else support.argmax()
            picked = proposals[best]
            yield _Round(picked, support[best], holds[best])
            if cutting and isinstance(self._model, Pretrained):  # A cut changes the gradients.
                rest = ~self._mask(picked)
                [slopes] = integrate(self._model, [self._question], GATES, *quadrature(1), rest)
                scores = self._sign * slopes

    def _prune(self, picked: list[int], cutting: bool) -> Kept:
        """Returns the mask of the picked words, without those that later picks made needless."""
        for word in picked[-2::-1]:
            fewer = [other for other in picked if other != word]
            if self._ask([fewer], cutting)[1][0] != cutting:
                picked = fewer
        return self._mask(picked)

    def _reorder_scores(self, picked: list[int]) -> Scores:
        """Gives the picked words the largest of the first scores, in order, and the others less."""
        scores, sizes = self._scores.copy(), np.sort(np.abs(self._scores))[::-1]
        if (count := min(len(picked), int(np.count_nonzero(sizes)))) == 0:
            return scores
        dealt = np.interp(np.linspace(0, count - 1, len(picked)), range(count), sizes[:count])
        scores[picked] = 0
        scores[scores > 0] *= min(1, 0.99 * dealt[-1] / max(scores.max(), 1e-30))
        scores[picked] = dealt
        return scores

    def _ask(
        self, choices: list[list[int]], cutting: bool
    ) -> tuple[Float[np.ndarray, " choices"], Bool[np.ndarray, " choices"]]:
        """Returns the answer's log-odds for each choice of words, and whether the answer holds."""
        units, _, given, target, _ = self._question
        answers = self._model.answers(units.copy_with(self._mask(c) != cutting) for c in choices)
        support = self._sign * self._model.log_odds(answers.outputs, target)
        return support, answers.given[:, target] == given[target]

    def _mask(self, words: list[int]) -> Kept:
        return np.isin(np.arange(self._size), words)
