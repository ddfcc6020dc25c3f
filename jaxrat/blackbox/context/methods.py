"""Scores the units of a context for each sentence of an answer, in nats."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxrat.blackbox import perturbations
from jaxrat.blackbox.context.answer import Answer, SentenceScores
from jaxrat.blackbox.explainer import METHODS as CLASSIFIER_METHODS
from jaxrat.blackbox.explainer import ScoringMethod
from jaxrat.blackbox.gradients import quadrature, scale_to_total
from jaxrat.blackbox.predictor import Found, Question
from jaxrat.blackbox.units import Kept, Scores

# The last point's gates and weight were chosen on the dev questions of `benchmarks.xquad`.
_SHUT, _AJAR = 1e-3, 0.25  # The gates of the leading units and of the others, at the last point.
_LAST_WEIGHT = 0.8
_UNITS_PER_LEADER = 16
_PROPOSALS = (2, 3, 3)  # `search` tries this many units in each of its rounds.
_CLEAR_LEAD = 3  # A unit with this many times the next one's score needs no cut to confirm it.
_LEAST_EXPLAINED = 0.1  # The share of a sentence's gain that its best source should have.
_COPIES = 64  # A sampling method reads this many copies, or two for each unit.


class Sources(NamedTuple):
    """Each unit's score for each sentence of the answer, and for the whole answer."""

    by_sentence: SentenceScores
    total: Scores


def gate_path(answer: Answer, question: Question) -> Sources:
    """Scores units by three gradients in their gates. A sentence's scores add up to its gain.

    Two gradients are taken as all gates open. At the third, each sentence's leading units are shut,
    which shows the units that would stand in for them. If two units are close for the whole answer,
    each is cut, and the one that is missed more gets the higher of their two scores.
    """
    units, (levels, weights) = question.units, quadrature(3)
    ones = np.ones((len(answer.sentences), units.size))
    early = [answer.gate_slopes(units, level * ones) for level in levels[:2]]
    path = np.average(early, 0, weights[:2])
    leads = (-path).argsort(kind="stable").argsort() < max(1, units.size // _UNITS_PER_LEADER)
    last = answer.gate_slopes(units, np.where(leads, _SHUT, _AJAR))
    others = (1 - _LAST_WEIGHT) * path + _LAST_WEIGHT * last
    slopes = np.array(list(map(_put_first, leads, path, others)))
    scores = np.array(list(map(scale_to_total, slopes, answer.without_context.gains)))
    total = scores.sum(0)
    if len(close := _contenders(total)) > 1:
        copies = (units.copy_with(np.arange(units.size) != unit) for unit in close)
        total[close[answer.outputs(copies).sum(-1).argsort()]] = total[close]
    return Sources(scores, total)


def search(answer: Answer, question: Question) -> Sources:
    """Finds, one at a time, the three units whose removal lowers the whole answer most.

    Gradients propose units, and the model's answers on the cut text choose among them. The chosen
    units get the highest scores for the whole answer. For a sentence, each gets at least what its
    cut cost that sentence.
    """
    units, first = question.units, gate_path(answer, question)
    cut, hints, values = np.zeros(units.size, bool), first.total, [answer.whole]
    picked: list[int] = []
    for count in _PROPOSALS[: units.size]:
        if picked not in ([], [first.total.argmax()]):  # `gate_path` has shut its leader already.
            gates = np.where(cut, _SHUT, _AJAR) * np.ones((len(answer.sentences), 1))
            hints = answer.gate_slopes(units, gates).sum(0)
        # The next unit by `gate_path` is always tried, so the search starts no worse than that.
        ranked = [_rank_uncut(first.total, cut)[0], *_rank_uncut(hints, cut)]
        count = count if picked else len(_contenders(first.total))
        # Later units go first, so that each copy begins as the one before it did.
        proposals = sorted(list(dict.fromkeys(ranked))[:count], reverse=True)
        masks = (~cut & (np.arange(units.size) != unit) for unit in proposals)
        found = answer.outputs(map(units.copy_with, masks))
        picked.append(proposals[best := found.sum(-1).argmin()])
        cut[picked[-1]] = True
        values.append(found[best])
    by_sentence, total, falls = (
        first.by_sentence.copy(),
        first.total.copy(),
        -np.diff(values, axis=0).T,
    )
    by_sentence[:, picked], total[picked] = np.maximum(by_sentence[:, picked], falls), falls.sum(0)
    for unit in reversed(picked):  # A unit may have hurt less than one that was cut after it.
        total = _put_first(np.arange(units.size) == unit, total, total, ~cut)
        cut[unit] = False
    return Sources(by_sentence, total)


def _by_copies(
    method: Callable[[Answer, Sequence[Question]], list[Found]], answer: Answer, question: Question
) -> Sources:
    """Runs a classifier's method for each sentence. The sentences share their copies."""
    size = question.units.size
    question = question._replace(queries=question.queries or size + max(_COPIES, 2 * size))
    each = [question._replace(target=target) for target in range(len(answer.sentences))]
    scores = np.array([found.scores for found in method(answer, each)])
    # No single cut matters if a source is repeated. `gate_path` then finds the sentence's sources.
    gains, needs_context = answer.without_context
    if (missed := needs_context & (scores.max(-1) < _LEAST_EXPLAINED * gains)).any():
        cited = np.where(missed[:, None], gate_path(answer, question).by_sentence, scores)
        return Sources(cited, scores.sum(0))
    return Sources(scores, scores.sum(0))


def _contenders(scores: Scores) -> Int[np.ndarray, " one_or_two"]:
    """Returns the best unit, and the second best unless the first has a clear lead."""
    best = np.argsort(-scores, kind="stable")[:2]
    return best if scores[best[-1]] > scores[best[0]] / _CLEAR_LEAD else best[:1]


def _put_first(leads: Kept, leaders: Scores, others: Scores, rivals: Kept | None = None) -> Scores:
    """Returns `leaders` where a unit `leads`, raised until they are above the `rivals`' scores."""
    best = others.max(where=~leads if rivals is None else rivals, initial=-np.inf)
    lowest = leaders[leads].min()
    rise = 0 if lowest > best else best - lowest + 0.01 * abs(best) + 1e-9
    return np.where(leads, leaders + rise, others)


def _rank_uncut(scores: Scores, cut: Kept) -> list[int]:
    return [int(unit) for unit in np.argsort(-scores, kind="stable") if not cut[unit]]


# The copy with no context is one of the queries of every method.
METHODS = {
    "gate_path": ScoringMethod(gate_path, lambda *_: 6),
    "search": ScoringMethod(search, lambda *_: 3 + len(_PROPOSALS) + sum(_PROPOSALS)),
    **{
        name: ScoringMethod(
            functools.partial(_by_copies, getattr(perturbations, name)),
            lambda units, _, name=name: 1 + CLASSIFIER_METHODS[name].queries(units, 1),  # type: ignore[misc]
        )
        for name in ("leave_one_out", "lime", "shapley")
    },
}
