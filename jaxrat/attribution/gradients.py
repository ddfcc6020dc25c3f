"""Scores from a transformer's gradients, along a path from no text to the whole text."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxrat.attribution.predictors import Pretrained
from jaxrat.attribution.words import Kept, Question, Scores, Words
from jaxrat.pretrained.classifier import BLENDS, GATES, Pieces

POINTS, STEPS = 4, 50


def gate_path(
    model: Pretrained, questions: Sequence[Question], points: int = POINTS
) -> list[Scores]:
    """The mean gradient of the log-odds in each word's gate, as all gates open together.

    In every layer, the attention paid to a word's pieces is multiplied by its gate and normalised
    again. With many points, the scores add up to what the words add to the log-odds. A few give
    their order, but not their sizes. The points crowd towards 0, since a word that the model seeks
    out has done its work before its gate is an eighth open.
    """
    edges = np.linspace(0, 1, points + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    return _along(model, questions, GATES, middles**2, np.diff(edges**2))


def integrated_gradients(model: Pretrained, questions: Sequence[Question]) -> list[Scores]:
    """Sundararajan et al. (2017), from the vector of padding, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)
    return _along(model, questions, BLENDS, (nodes + 1) / 2, weights / 2)


def _along(
    model: Pretrained,
    questions: Sequence[Question],
    dial: int,
    levels: Float[np.ndarray, " points"],
    weights: Float[np.ndarray, " points"],
) -> list[Scores]:
    """The weighted sum of the gradients in a `dial` of the pieces. Marks like [CLS] stay at 1."""
    texts = [_pieces(model, words, kept) for words, _, kept in questions]
    copies = [_turned(pieces, dial, level) for pieces in texts for level in levels]
    targets = np.repeat([question.target for question in questions], len(levels)).tolist()
    slopes = iter(model.network.slopes(copies, targets, rivals=model.label_type == "class"))
    totals = [sum(weight * next(slopes)[dial] for weight in weights) for _ in texts]
    return [t @ shares(p, q.words) for t, p, q in zip(totals, texts, questions, strict=True)]


def _turned(pieces: Pieces, dial: int, level: float) -> Pieces:
    dials = np.ones((2, len(pieces.ids)))
    dials[dial, pieces.sides >= 0] = level
    return pieces._replace(dials=dials)


def _pieces(model: Pretrained, words: Words, kept: Kept | None) -> Pieces:
    pieces = model.network.encode(words.read)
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
