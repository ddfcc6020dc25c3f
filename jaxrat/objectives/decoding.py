"""Turns a selector's scores into a test-time mask that keeps the requested share of words."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.types import Extra

# A step carries a score one word on, so this also bounds how far a span can even out.
_FUSING_STEPS = 200
_HIGHEST_THRESHOLD = np.nextafter(np.float32(1), np.float32(0))  # A score of 1 is always kept.


def calibrated(extra: Extra, scores: Float[np.ndarray, " units"], rate: float) -> Extra:
    """Returns `extra` with the threshold at which these scores meet the rate."""
    return {**extra, "threshold": usable_threshold(scores, rate)}


def usable_threshold(scores: Float[np.ndarray, " units"], rate: float) -> np.float32:
    """Returns `threshold_for_rate`, lowered if need be so that a score of 1 passes it."""
    return min(threshold_for_rate(scores, rate), _HIGHEST_THRESHOLD)


def keep_at_least_one(
    kept: Bool[Array, "texts units"],
    scores: Float[Array, "texts units"],
    valid: Bool[Array, "texts units"],
) -> Bool[Array, "texts units"]:
    """Returns `kept`, with the best unit added in each text that keeps none."""
    best = jnp.where(valid, scores, -jnp.inf).argmax(-1, keepdims=True)
    none = ~jnp.any(kept, -1, keepdims=True, where=valid)
    return jnp.where(none, jnp.arange(scores.shape[1])[None] == best, kept)


def threshold_for_rate(scores: Float[np.ndarray, " units"], rate: float) -> np.float32:
    """Returns the threshold that a share of the scores closest to `rate` exceeds.

    >>> float(threshold_for_rate(np.array([0.0, 0.25, 0.5, 1.0]), 0.5))
    0.375
    """
    levels, counts = np.unique(scores.astype(np.float32), return_counts=True)
    # Halfway between two scores, rounding on another device is least likely to flip a unit.
    halfway = levels[:-1] + np.diff(levels) / 2
    halfway = np.where(halfway < levels[1:], halfway, levels[:-1])
    thresholds = np.concatenate([[np.finfo(np.float32).min], halfway, levels[-1:]])
    shares = 1 - np.concatenate([[0], np.cumsum(counts)]) / scores.size
    return np.float32(thresholds[np.argmin(np.abs(shares - rate))])


def relative_scores(
    scores: Float[Array, "texts units"], valid: Bool[Array, "texts units"]
) -> Float[Array, "texts units"]:
    """Divides each score by the sum of its text's mean and best scores.

    One threshold then suits texts whose scores are all low, and texts whose scores are all high.

    >>> scores = jnp.array([[0.75, 0.0, 0.0], [0.375, 0.0, 0.0]])
    >>> relative_scores(scores, jnp.ones((2, 3), bool))[:, 0]
    Array([0.75, 0.75], dtype=float32)
    """
    scores = jnp.where(valid, scores, 0)
    mean = scores.sum(-1, keepdims=True) / jnp.maximum(valid.sum(-1, keepdims=True), 1)
    return scores / jnp.maximum(mean + scores.max(-1, keepdims=True), 1e-30)


def fuse_scores(
    scores: Float[Array, "texts units"],
    valid: Bool[Array, "texts units"],
    sentences: Int[Array, "texts units"],
    switch_cost: float,
) -> Float[Array, "texts units"]:
    """Evens out scores in [0, 1], so that any threshold on them cuts out whole spans.

    For every threshold t, the words above it are the mask z that maximises
    sum z (score - t) - switch_cost * (switches inside a sentence). That is because the result is
    the fused lasso's proximal point. It is found by accelerated projected ascent on the dual.

    >>> x, valid = jnp.array([[1.0, 0.25, 1.0, 0.0]]), jnp.ones((1, 4), bool)
    >>> (fuse_scores(x, valid, jnp.zeros((1, 4)), 0.25) > 0.5).tolist()
    [[True, True, True, False]]
    """
    limit = switch_cost * (valid[:, 1:] & (sentences[:, 1:] == sentences[:, :-1]))

    def apply_flow(flow: Array) -> Array:
        return scores + jnp.diff(jnp.pad(flow, [(0, 0), (1, 1)]))

    def step(i: Int[Array, ""], flows: tuple[Array, Array]) -> tuple[Array, Array]:
        flow, earlier = flows
        ahead = flow + i / (i + 3) * (flow - earlier)
        return jnp.clip(ahead + jnp.diff(apply_flow(ahead)) / 4, -limit, limit), flow

    no_flow = jnp.zeros(limit.shape, scores.dtype)
    flow, _ = jax.lax.fori_loop(0, _FUSING_STEPS, step, (no_flow, no_flow))
    # A span ends only where the flow is at its limit. Within one, what no_flow differs is error.
    spans = jnp.cumsum(jnp.pad(jnp.abs(flow) >= limit, [(0, 0), (1, 0)]), axis=1)
    total = jax.vmap(lambda x, span: jax.ops.segment_sum(x, span, x.size)[span])
    return jnp.clip(total(apply_flow(flow), spans) / total(jnp.ones_like(scores), spans), 0, 1)
