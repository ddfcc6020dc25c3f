"""Our addition to L2X: scores learn to predict what hiding their units costs the black box.

An approximator that learnt from classes knows which words are typical of one. That is not the same
as which words the black box uses. Hiding every eighth unit at once asks it in eight calls.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance
from jaxrat.core.types import PerUnit, Valid
from jaxrat.objectives.divergences import log_odds

GROUPS = 8
_AT_ONCE = 1000  # Examples, so that their copies take little memory.


def occlusion_falls(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
    """Each unit's even share of the fall in the answer's log-odds, when its group is hidden.

    The falls are scaled to a mean square of 1, so that one weight suits any black box.
    """
    starts = range(0, len(examples), _AT_ONCE)
    odds = np.concatenate([_odds(black_box, examples[i : i + _AT_ONCE]) for i in starts])
    values = log_odds(odds[..., 0], odds[..., 1])
    falls = values[:, :1] - values[:, 1:]
    falls /= np.sqrt(np.mean(falls**2)) or 1
    pairs = zip(falls, map(_groups, examples), strict=True)
    return [row[groups] / np.bincount(groups)[groups] for row, groups in pairs]


def occlusion_loss(scores: PerUnit, shares: PerUnit, valid: Valid) -> Float[Array, " texts"]:
    """The mean squared gap between the sum of a group's scores and its fall."""
    groups = jax.nn.one_hot(jnp.arange(scores.shape[-1]) % GROUPS, GROUPS)
    return jnp.mean((jnp.where(valid, scores - shares, 0) @ groups) ** 2, -1)


def _groups(example: Example) -> Int[np.ndarray, " units"]:
    return np.arange(example.size) % GROUPS


def _odds(black_box: BlackBox, examples: Sequence[Example]) -> Float[np.ndarray, "texts copies 2"]:
    """The probability of the whole text's class, and that of all the others."""
    # The first copy hides nothing. Nor does one that would leave the black box an empty text.
    hidden = np.arange(-1, GROUPS)[:, None]
    copies = [(_groups(example) != hidden) | (example.size == 1) for example in examples]
    answers = black_box.on(examples)(copies).reshape(len(examples), len(hidden), -1)
    chosen = np.arange(answers.shape[-1]) == answers[:, :1].argmax(-1, keepdims=True)
    return np.stack([answers.sum(-1, where=chosen), answers.sum(-1, where=~chosen)], -1)
