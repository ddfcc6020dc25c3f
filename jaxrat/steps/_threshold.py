"""A test-time threshold that follows the scores through training, so no calibration is needed."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrat import samplers
from jaxrat.core.method import PerUnit, Step

Valid = Bool[Array, "batch units"]
Scalar = Float[Array, ""]

_GAIN = 0.05  # So the threshold rests on about the last 40 batches.


def bounded(
    scores: PerUnit, valid: Valid, fewest: Int[Array, "..."], most: Int[Array, "..."]
) -> PerUnit:
    """Scores from 0 to 1, changed so that any threshold keeps `fewest` to `most` of each row."""
    allowed = jnp.where(samplers.top_k_mask(scores, most, valid), scores, -1)
    return jnp.where(samplers.top_k_mask(scores, fewest, valid), 2, allowed)


def follow(
    threshold: Scalar, before: PerUnit, after: PerUnit, valid: Valid, rate: Scalar, step: Step
) -> Scalar:
    """The next threshold, from one batch's scores before and after an update.

    One batch's quantile is noisy, and an average of quantiles lags behind the scores. So the
    threshold keeps its rank in the batch through the update, and that rank is what moves slowly.
    """
    (old, old_ranks), (new, new_ranks) = _ranked(before, valid), _ranked(after, valid)
    rank = jnp.interp(threshold, old, old_ranks)
    rank += jnp.maximum(_GAIN, 1 / (step + 1)) * ((1 - rate) * valid.sum() - rank)
    moved = jnp.where(rate < 1, jnp.interp(rank, new_ranks, new).clip(-0.5, 1.5), -0.5)
    return jnp.where(valid.any(), moved, threshold).astype(threshold.dtype)


def _ranked(scores: PerUnit, valid: Valid) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The scores in order, with padding last, and their ranks. Equal scores share the middle one."""
    ordered = jnp.sort(jnp.where(valid, scores, 3).ravel())
    first, last = (jnp.searchsorted(ordered, ordered, side) for side in ("left", "right"))
    return ordered, (first + last) / 2
