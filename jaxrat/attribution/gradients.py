"""Scores from a transformer's gradients, along a path from no text to the whole text."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxrat.attribution.predictors import Pretrained
from jaxrat.attribution.words import Kept, Question, Scores, Words
from jaxrat.metrics import top_share
from jaxrat.pretrained.classifier import BLENDS, GATES
from jaxrat.pretrained.encoding import Pieces

STEPS = 50
_POINTS, _LEADERS = 3, 0.2

Levels = Float[np.ndarray, "points words"]


def gate_path(model: Pretrained, questions: Sequence[Question]) -> list[Scores]:
    """The mean gradient of the log-odds in each word's gate, as the gates open.

    In every layer, the attention paid to a word's pieces is multiplied by its gate and normalised
    again. At the last point, the words that lead so far go back to the first. They would settle the
    answer otherwise, and leave no gradient for the rest.
    """
    levels, weights = quadrature(_POINTS)
    early = along(model, questions, GATES, levels[:-1], weights[:-1])
    points = [np.where(top_share(np.sign(s.sum()) * s, _LEADERS), 0, -1) for s in early]
    last = _slopes(model, questions, GATES, [levels[own][None] for own in points])
    return [
        s + weights[own] * slopes[0] for s, own, slopes in zip(early, points, last, strict=True)
    ]


def quadrature(points: int) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Levels from 0 to 1, and their weights.

    They crowd towards 0, since a word that the model seeks out acts through a nearly closed gate.

    >>> [(36 * each).round().tolist() for each in quadrature(3)]
    [[1.0, 9.0, 25.0], [4.0, 12.0, 20.0]]
    """
    edges = np.linspace(0, 1, points + 1)
    return ((edges[:-1] + edges[1:]) / 2) ** 2, np.diff(edges**2)


def integrated_gradients(model: Pretrained, questions: Sequence[Question]) -> list[Scores]:
    """Sundararajan et al. (2017), from the vector of padding, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)
    return along(model, questions, BLENDS, (nodes + 1) / 2, weights / 2)


def along(
    model: Pretrained,
    questions: Sequence[Question],
    dial: int,
    levels: Float[np.ndarray, " points"],
    weights: Float[np.ndarray, " points"],
) -> list[Scores]:
    """The weighted sum of the gradients in a `dial`, with all words at each level in turn."""
    alike = [np.outer(levels, np.ones(question.words.size)) for question in questions]
    return [weights @ slopes for slopes in _slopes(model, questions, dial, alike)]


def _slopes(
    model: Pretrained, questions: Sequence[Question], dial: int, levels: Sequence[Levels]
) -> list[Levels]:
    """Each word's gradient at each of its text's points."""
    texts = [_pieces(model, words, kept) for words, _, kept in questions]
    parts = [shares(pieces, q.words) for pieces, q in zip(texts, questions, strict=True)]
    each = zip(texts, parts, levels, strict=True)
    copies = [_turned(pieces, dial, own, at) for pieces, own, points in each for at in points]
    targets = np.repeat([q.target for q in questions], list(map(len, levels))).tolist()
    slopes = iter(model.network.slopes(copies, targets, dial, rivals=model.label_type == "class"))
    return [
        np.stack([next(slopes) for _ in points]) @ own
        for own, points in zip(parts, levels, strict=True)
    ]


def _turned(
    pieces: Pieces, dial: int, parts: Float[np.ndarray, "pieces words"], levels: Scores
) -> Pieces:
    """A piece of no word, such as [CLS], stays at 1."""
    dials = np.ones((2, len(pieces.ids)))
    dials[dial] = np.where(parts.any(-1), parts @ levels, 1)
    return pieces._replace(dials=dials)


def _pieces(model: Pretrained, words: Words, kept: Kept | None) -> Pieces:
    pieces = model.network.reader.encode(words.read)
    if kept is None:
        return pieces
    stay = (pieces.sides < 0) | (shares(pieces, words) @ kept > 0)
    return Pieces._make([*(each[stay] for each in pieces[:4]), pieces.dials[:, stay], False])


def shares(pieces: Pieces, words: Words) -> Float[np.ndarray, "pieces words"]:
    """Each word's share of a piece's characters. A piece of white space goes with the next word."""
    spans, offsets = pieces.spans + words.starts[pieces.sides][:, None], words.offsets
    starts = np.maximum(spans[:, :1], offsets[None, :, 0])
    shared = (np.minimum(spans[:, 1:], offsets[None, :, 1]) - starts).clip(0)
    following = offsets[:, 0].searchsorted(spans[:, :1]) == np.arange(words.size)
    shared = (
        np.where(shared.any(-1, keepdims=True), shared, following) * (pieces.sides >= 0)[:, None]
    )
    return shared / shared.sum(-1, keepdims=True).clip(1)
