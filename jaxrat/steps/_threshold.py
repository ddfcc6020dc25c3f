"""A test-time threshold that follows the scores through training, so no calibration is needed."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat import samplers
from jaxrat.core.types import PerUnit, Step, Valid

_GAIN = 0.05  # So the threshold rests on about the last 40 batches.
# What stands in for a score: of a unit that no threshold keeps, of one that all do, and of padding.
_NEVER, _ALWAYS, _PADDING = -1, 2, 3


def bounded(scores: PerUnit, valid: Valid, share: Float[Array, ""] | None) -> PerUnit:
    """Scores from 0 to 1, changed so that any threshold keeps each row's best unit.

    With a `share`, any threshold keeps that share of each row, rounded up or down.
    """
    if share is None:
        best = jnp.where(valid, scores, _NEVER).argmax(-1, keepdims=True)
        return jnp.where(jnp.arange(valid.shape[1])[None] == best, _ALWAYS, scores)
    exact = share * valid.sum(-1)  # The margins absorb the rounding of one that should be whole.
    counts = jnp.stack([jnp.floor(exact + 1e-3), jnp.ceil(exact - 1e-3)]).clip(1)
    fewest, most = samplers.top_k_mask(scores, counts, valid) > 0
    return jnp.where(fewest, _ALWAYS, jnp.where(most, scores, _NEVER))


def follow(
    threshold: Float[Array, ""],
    scores: Float[Array, "2 batch units"],
    shares: Float[Array, " 2"],
    valid: Valid,
    step: Step,
) -> Float[Array, ""]:
    """The next threshold, from a batch's scores and the share to keep, before and after an update.

    One batch's quantile is noisy, and an average of quantiles lags behind the scores. So the
    threshold keeps its rank in the batch through the update, and only that rank is averaged.
    """
    before, after = jnp.where(valid[None], scores, _PADDING).reshape(2, -1)
    wanted = (1 - shares) * valid.sum()
    nearest = jnp.max(before, where=before <= threshold, initial=before.min())
    error = jnp.interp(threshold, *_around(nearest, before)) - wanted[0]
    rank = wanted[1] + (1 - jnp.maximum(_GAIN, 1 / (step + 1))) * error
    lower = samplers.top_k_mask(-after, jnp.maximum(rank + 1, 1)) > 0
    values, ranks = _around(jnp.max(after, where=lower, initial=_NEVER), after)
    moved = jnp.where(shares[1] < 1, jnp.interp(rank, ranks, values), _NEVER)
    moved = moved.clip(_NEVER + 0.5, _ALWAYS - 0.5)
    return jnp.where(valid.any(), moved, threshold).astype(threshold.dtype)


def _around(
    score: Float[Array, ""], scores: Float[Array, " n"]
) -> tuple[Float[Array, " 3"], Float[Array, " 3"]]:
    """One of the scores between its neighbours, and their ranks. On a CPU, a sort is far slower.

    Equal scores share the middle rank. With the last of theirs, the threshold would creep upwards.
    """
    below = jnp.max(scores, where=scores < score, initial=scores.min())
    above = jnp.min(scores, where=scores > score, initial=scores.max())
    values = jnp.stack([below, score, above])
    return values, (len(scores) + jnp.sign(values[:, None] - scores[None]).sum(-1)) / 2
