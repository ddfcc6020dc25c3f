"""Scores units by a transformer's gradients, along a path from no text to the whole text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.predictor import Found, Question, cut_one_by_one, log_odds_on
from jaxrat.blackbox.units import Kept, Scores, SplitText
from jaxrat.metrics import top_share
from jaxrat.pretrained.classifier import BLENDS, GATES
from jaxrat.pretrained.encoding import Pieces
from jaxrat.report.text import FAINT

STEPS, POINTS = 50, 3
_LEADERS = 0.2  # This share of the units counts as leading in `gate_slopes`.
_LONG, _SURE = 64, 2.0  # With more units and higher log-odds than these, one unit seldom decides.
_SHORT = 8  # With so few units, cutting each one costs less than the gradients do.
_TINY = 1e-6
_LEAST_TOTAL = 0.01  # Supporting scores add up to at least this, so they keep their order.

Levels = Float[np.ndarray, "points units"]


def gate_path(model: Pretrained, questions: Sequence[Question]) -> list[Found]:
    """Scores units by gradients in their gates, and sizes the scores by the model's answers.

    The scores add up to the text's log-odds less those of an empty text, as Shapley values do.
    """
    slopes = [q.sign * s for q, s in zip(questions, gate_slopes(model, questions), strict=True)]
    sides = (np.stack([s > 0, s <= 0, np.zeros(len(s), bool)]) for s in slopes)
    odds = log_odds_on(model, questions, sides)
    games = [_game_of_sides(model, *each) for each in zip(questions, odds, strict=True)]
    sized = [
        scale_to_total(_scale_side(each, min(against, total - _LEAST_TOTAL, -_TINY)), total)
        for each, (total, against) in zip(slopes, games, strict=True)
    ]
    if model.label_type != "number":
        sized = list(_verify_by_cutting(model, questions, slopes, sized, games))
    return [Found(question.sign * each) for question, each in zip(questions, sized, strict=True)]


class _Game(NamedTuple):
    """The log-odds that all units add to the answer, and that negative-gradient units add."""

    total: float
    against: float


def _game_of_sides(model: Pretrained, question: Question, odds: Float[np.ndarray, " 3"]) -> _Game:
    """Returns Shapley values for two players: the units for the answer, and those against it."""
    only_for, only_against, empty = question.sign * odds
    [whole] = question.sign * model.log_odds(question.outputs[None], question.target)
    return _Game(whole - empty, ((only_against - empty) + (whole - only_for)) / 2)


def gate_slopes(model: Pretrained, questions: Sequence[Question]) -> list[Scores]:
    """Returns the mean gradient of the log-odds in each unit's gate, as the gates open.

    In every layer, the attention paid to a unit's pieces is multiplied by its gate and normalised
    again (Rao et al., 2021; Deiseroth et al., 2023), and the gradients are summed along a path (Hao
    et al., 2021). At the last point, the units that lead so far go back to the first level. They
    would settle the answer otherwise, and leave no gradient for the rest.
    """
    levels, weights = quadrature(POINTS)
    early = integrate(model, questions, GATES, levels[:-1], weights[:-1])
    points = [np.where(top_share(np.sign(s.sum()) * s, _LEADERS), 0, -1) for s in early]
    last = _slopes(model, questions, GATES, [levels[at][None] for at in points])
    return [s + weights[at] * slopes[0] for s, at, slopes in zip(early, points, last, strict=True)]


def _scale_side(scores: Scores, total: float) -> Scores:
    """Scales the scores that have the sign of `total`, so that they add up to it."""
    side = np.sign(scores) == np.sign(total)
    return np.where(side, scores * total / (scores[side].sum() or 1), scores)


def scale_to_total(scores: Scores, total: float) -> Scores:
    """Scales the positive scores, so that all the scores add up to `total`."""
    if total > 0 and not (scores > 0).any():
        return scores + (total - scores.sum()) / len(scores)
    return _scale_side(scores, max(total - scores[scores < 0].sum(), _LEAST_TOTAL))


def _verify_by_cutting(
    model: Pretrained,
    questions: Sequence[Question],
    slopes: Sequence[Scores],
    scores: Sequence[Scores],
    games: Sequence[_Game],
) -> Iterator[Scores]:
    """Cuts suspect units one at a time, and gives a positive score to each that the answer needs.

    Scores are positive for the answer here. In a fragile text, a negative score too faint to be
    tested becomes 0. If the units of negative slope in fact help the answer, they share their value
    in proportion to what cutting each of them costs.
    """
    fragile = [_is_fragile(model, question) for question in questions]
    tested = [
        _suspects(slope if game.against > 0 else each, is_fragile) | (len(each) <= _SHORT)
        for slope, each, game, is_fragile in zip(slopes, scores, games, fragile, strict=True)
    ]
    cuts = cut_one_by_one(model, questions, tested)
    for i, (question, (falls, flips)) in enumerate(zip(questions, cuts, strict=True)):
        (total, against), is_fragile = games[i], fragile[i]
        checked = np.where(is_fragile & (scores[i] < 0) & ~tested[i], 0, scores[i])
        helping = (slopes[i] <= 0) & (question.sign * falls > 0)
        if against > 0 and is_fragile and helping.any():
            shares = np.abs(falls) * min(1, against / np.abs(falls[helping]).sum())
            checked = np.where(helping, shares, checked)
        needed = np.maximum(np.abs(falls).clip(max=np.abs(checked).max()), checked)
        yield scale_to_total(np.where(flips, needed, checked), total)


def _is_fragile(model: Pretrained, question: Question) -> bool:
    """Whether cutting one unit might flip the answer: the text is short, or the model unsure."""
    [odds] = model.log_odds(question.outputs[None], question.target)
    return question.units.size <= _LONG or question.sign * odds < _SURE


def _suspects(scores: Scores, fragile: bool) -> Kept:
    """Selects the negative scores to verify: the lowest, and if `fragile` all visible ones."""
    drawn = np.abs(scores) >= FAINT * np.abs(scores).max()
    return (scores < 0) & ((fragile & drawn) | (np.arange(len(scores)) == scores.argmin()))


def quadrature(points: int) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Returns gate levels from 0 to 1, and their weights.

    The levels crowd towards 0, since a word that the model seeks acts through a nearly closed gate.

    >>> [(36 * each).round().tolist() for each in quadrature(3)]
    [[1.0, 9.0, 25.0], [4.0, 12.0, 20.0]]
    """
    edges = np.linspace(0, 1, points + 1)
    return ((edges[:-1] + edges[1:]) / 2) ** 2, np.diff(edges**2)


def integrated_gradients(model: Pretrained, questions: Sequence[Question]) -> list[Found]:
    """Integrated gradients (Sundararajan et al., 2017), from the padding token's vector."""
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)
    scores = integrate(model, questions, BLENDS, (nodes + 1) / 2, weights / 2)
    if model.label_type == "number":
        return list(map(Found, scores))
    pairs = zip(questions, scores, strict=True)
    tested = [_suspects(q.sign * each, _is_fragile(model, q)) for q, each in pairs]
    tests = zip(scores, cut_one_by_one(model, questions, tested), strict=True)
    return [Found(each, flips) for each, (_, flips) in tests]


def integrate(
    model: Pretrained,
    questions: Sequence[Question],
    variable: int,
    levels: Float[np.ndarray, " points"],
    weights: Float[np.ndarray, " points"],
    kept: Kept | None = None,
) -> list[Scores]:
    """Returns the weighted sum of the gradients, with all units at each of the `levels` in turn.

    `variable` is `GATES` or `BLENDS`. If `kept` is given, the other units' pieces are left out.
    """
    alike = [np.outer(levels, np.ones(question.units.size)) for question in questions]
    return [weights @ slopes for slopes in _slopes(model, questions, variable, alike, kept)]


def _slopes(
    model: Pretrained,
    questions: Sequence[Question],
    variable: int,
    levels: Sequence[Levels],
    kept: Kept | None = None,
) -> list[Levels]:
    """Returns each unit's gradient at each of its text's points."""
    texts = [_pieces(model, question.units, kept) for question in questions]
    parts = [piece_shares(pieces, q.units) for pieces, q in zip(texts, questions, strict=True)]
    each = zip(texts, parts, levels, strict=True)
    copies = [
        _set_levels(pieces, variable, part, at) for pieces, part, points in each for at in points
    ]
    targets = np.repeat([q.target for q in questions], list(map(len, levels))).tolist()
    slopes = iter(
        model.network.slopes(copies, targets, variable, log_odds=model.label_type == "class")
    )
    return [
        np.stack([next(slopes) for _ in points]) @ part
        for part, points in zip(parts, levels, strict=True)
    ]


def _set_levels(
    pieces: Pieces, variable: int, parts: Float[np.ndarray, "pieces units"], levels: Scores
) -> Pieces:
    """Sets each piece's gate or blend to its unit's level. Special tokens stay at 1."""
    values = np.ones((2, len(pieces.ids)))
    values[variable] = np.where(parts.any(-1), parts @ levels, 1)
    return pieces._replace(gates_and_blends=values)


def _pieces(model: Pretrained, units: SplitText, kept: Kept | None) -> Pieces:
    pieces = model.network.reader.encode(units.read)
    if kept is None:
        return pieces
    stay = (pieces.sides < 0) | (piece_shares(pieces, units) @ kept > 0)
    return Pieces._make(
        [*(each[stay] for each in pieces[:4]), pieces.gates_and_blends[:, stay], False]
    )


def piece_shares(pieces: Pieces, units: SplitText) -> Float[np.ndarray, "pieces units"]:
    """Returns each unit's share of each piece's characters. White space goes with the next unit."""
    spans, offsets = pieces.spans + units.starts[pieces.sides][:, None], units.offsets
    starts = np.maximum(spans[:, :1], offsets[None, :, 0])
    shared = (np.minimum(spans[:, 1:], offsets[None, :, 1]) - starts).clip(0)
    following = offsets[:, 0].searchsorted(spans[:, :1]) == np.arange(units.size)
    shared = np.where(shared.any(-1, keepdims=True), shared, following)
    shared[pieces.sides < 0] = 0  # A special token belongs to no unit.
    return shared / shared.sum(-1, keepdims=True).clip(1)
