"""The objective of learning to explain, and that of pretraining on random masks.

Chen, Song, Wainwright and Jordan, "Learning to Explain", ICML 2018. The selector is their
explainer, and the predictor is an approximator that mimics a black box from the k kept units.

The occlusion loss is ours. An approximator that learnt from classes knows which words are typical
of a class, and not which words the black box uses. So scores also learn to predict what hiding
their units costs the black box. Hiding every eighth unit at once measures that in eight calls.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step, Valid
from jaxrat.objectives.divergences import cross_entropy, log_odds
from jaxrat.objectives.mitigation import borrow_masks, random_mask
from jaxrat.objectives.objective import Objective, SelectorAndPredictor, Terms

OCCLUSION_GROUPS = 8
_AT_ONCE = 1000  # So many examples are occluded at a time, which bounds their copies' memory.


def l2x_loss(
    logits: Float[Array, "batch classes"],
    answers: Int[Array, " batch"] | Float[Array, "batch classes"],
    weights: Float[ArrayLike, "*batch"] = 1.0,
) -> Float[Array, " batch"]:
    """Returns the cross-entropy of an approximator against a black box, as in Chen et al. (2018).

    Args:
        logits: The approximator's prediction from the kept units.
        answers: The black box's classes or probabilities, on the whole input.
        weights: `instance_weights`, for the mask-neutral learning of Bai et al. (2021).

    >>> import jax.numpy as jnp
    >>> print(l2x_loss(jnp.zeros((1, 2)), jnp.array([[0.9, 0.1]]), weights=2.0).round(3))
    [1.386]
    """
    return cross_entropy(logits, answers) * weights


def concrete_max(key: Key, logits: PerUnit, k: int, temperature: float, valid: Valid) -> PerUnit:
    """Draws m_i = max_j softmax_i((s + g_j) / tau). Draws can collide, so m sums to at most k."""
    noisy = logits[:, None] + jax.random.gumbel(key, (len(logits), k, logits.shape[1]))
    return jax.nn.softmax(noisy / temperature, where=valid[:, None]).max(1)


def approximator_losses(
    players: SelectorAndPredictor,
    params: Params,
    batch: Any,
    mask: PerUnit,
    key: Key,
    softening: float,
) -> tuple[Float[Array, " texts"], Logits]:
    """Returns the approximator's losses and logits. Its `task_loss` is `l2x_loss`.

    For the gradient that reaches the mask, the logits are divided by `softening`. This is ours.
    """
    if softening == 1:
        logits = players.predict(params, batch, mask, key)
        return players.task_loss(logits, batch), logits
    logits = players.predict(params, batch, stop_gradient(mask), key)
    frozen = players.predict(stop_gradient(params), batch, mask, key)
    softened = players.task_loss(frozen / softening, batch)
    return players.task_loss(logits, batch) + softened - stop_gradient(softened), logits


def l2x_objective(
    players: SelectorAndPredictor,
    relax: Callable[[Key, PerUnit, Valid], PerUnit],
    borrowing: float = 0.0,
    softening: float = 1.0,
) -> Objective:
    """Returns the approximator's loss on a relaxed draw of k units."""

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        mask_key, borrow_key, selector_key, predictor_key = jax.random.split(key, 4)
        scores = players.select(params, players.units(batch), selector_key)[..., 0]
        mask = borrow_masks(borrow_key, relax(mask_key, scores, batch.valid), batch, borrowing)
        losses, logits = approximator_losses(players, params, batch, mask, predictor_key, softening)
        shares = jax.nn.softmax(scores, where=batch.valid)
        return Terms(losses, {"loss": losses}, mask, logits, shares)

    return objective


def random_mask_objective(players: SelectorAndPredictor, k: int, masks: int) -> Objective:
    """Returns the approximator's loss on random masks: section 4.1 of Bai et al. (2021)."""

    def objective(params: Params, extra: Extra, batch: Any, key: Key, step: Step) -> Terms:
        def draw_and_predict(key: Key) -> tuple[Array, PerUnit]:
            mask = random_mask(key, k, batch.valid)
            logits = players.predict(params, batch, mask, jax.random.fold_in(key, 2))
            return players.task_loss(logits, batch), mask

        losses, gates = jax.vmap(draw_and_predict)(jax.random.split(key, masks))
        return Terms(losses, {"loss": losses}, gates)

    return objective


def occlusion_falls(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
    """Returns each unit's even share of the fall in log-odds when its group is hidden.

    The falls are scaled to a mean square of 1, so that one weight suits any black box.
    """
    starts = range(0, len(examples), _AT_ONCE)
    odds = np.concatenate([_ask_black_box(black_box, examples[i : i + _AT_ONCE]) for i in starts])
    values = log_odds(odds[..., 0], odds[..., 1])
    falls = values[:, :1] - values[:, 1:]
    falls /= np.sqrt(np.mean(falls**2)) or 1
    pairs = zip(falls, map(_occlusion_groups, examples), strict=True)
    return [row[groups] / np.bincount(groups)[groups] for row, groups in pairs]


def occlusion_loss(scores: PerUnit, shares: PerUnit, valid: Valid) -> Float[Array, " texts"]:
    """Returns the mean squared gap between the sum of a group's scores and its fall."""
    groups = jax.nn.one_hot(jnp.arange(scores.shape[-1]) % OCCLUSION_GROUPS, OCCLUSION_GROUPS)
    return jnp.mean((jnp.where(valid, scores - shares, 0) @ groups) ** 2, -1)


def _occlusion_groups(example: Example) -> Int[np.ndarray, " units"]:
    return np.arange(example.size) % OCCLUSION_GROUPS


def _ask_black_box(
    black_box: BlackBox, examples: Sequence[Example]
) -> Float[np.ndarray, "texts copies 2"]:
    """Asks the black box about each text, and about copies that each hide one group of units.

    Returns the probability of the class predicted for the whole text, and of all other classes.
    """
    # The first copy hides nothing. Nor does one that would leave the black box an empty text.
    hidden = np.arange(-1, OCCLUSION_GROUPS)[:, None]
    copies = [(_occlusion_groups(example) != hidden) | (example.size == 1) for example in examples]
    answers = black_box.on(examples)(copies).reshape(len(examples), len(hidden), -1)
    chosen = np.arange(answers.shape[-1]) == answers[:, :1].argmax(-1, keepdims=True)
    return np.stack([answers.sum(-1, where=chosen), answers.sum(-1, where=~chosen)], -1)
