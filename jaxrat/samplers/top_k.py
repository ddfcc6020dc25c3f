"""Exact, sampled and relaxed choices of k units along the last axis.

`k` is a whole number, or one for each row (with no units axis), and may be traced. Units outside
`valid` are never chosen, so a row with fewer than k valid units gets them all.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxrat.samplers._arguments import (
    broadcast_floats,
    broadcast_rows,
    checked_temperature,
    finite_logits,
)

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, UInt


def top_k_mask(
    scores: Real[ArrayLike, "... units"],
    k: Int[ArrayLike, "..."],
    valid: Bool[ArrayLike, "... units"] | None = None,
) -> Float[Array, "... units"]:
    """Ones at exactly the min(k, valid units) highest scores. A tie goes to the earlier unit.

    >>> top_k_mask(jnp.array([1.0, 3.0, 1.0, 1.0]), 2).tolist()
    [1.0, 1.0, 0.0, 0.0]
    """
    scores, k, valid = broadcast_rows(scores, k, valid)
    inputs = _sortable_bits(stop_gradient(scores)), jnp.floor(k), valid
    # On a CPU, a sort takes over ten times as long. Elsewhere, a loop's steps each cost a launch.
    mask = jax.lax.platform_dependent(*inputs, cpu=_top_by_bisection, default=_top_by_sorting)
    return mask.astype(jnp.result_type(jnp.float32, scores))


def _top_by_sorting(
    levels: UInt[Array, "... units"], k: Int[Array, "... 1"], valid: Bool[Array, "... units"]
) -> Bool[Array, "... units"]:
    order = jnp.argsort(~levels, stable=True)
    # Counting valid units, not lowering the others' scores, keeps even -inf ahead of padding.
    places = jnp.cumsum(jnp.take_along_axis(valid, order, -1), -1)
    return valid & (jnp.take_along_axis(places, jnp.argsort(order), -1) <= k)


def _top_by_bisection(
    levels: UInt[Array, "... units"], k: Int[Array, "... 1"], valid: Bool[Array, "... units"]
) -> Bool[Array, "... units"]:
    """Finds the k-th highest level, bit by bit."""
    bits, units = 8 * levels.dtype.itemsize, levels.shape[-1]
    # Floats add faster, and count exactly up to 2^24. An export's number of units is symbolic.
    counter = jnp.float32 if isinstance(units, int) and units <= 2**24 else int

    def refine(place: Int[Array, ""], cut: UInt[Array, "... 1"]) -> UInt[Array, "... 1"]:
        higher = cut | jnp.ones_like(cut) << jnp.asarray(bits - 1 - place, cut.dtype)
        count = jnp.sum(valid & (levels >= higher), -1, counter, keepdims=True)
        return jnp.where(count >= k, higher, cut)

    cut = jax.lax.fori_loop(0, bits, refine, jnp.zeros(k.shape, levels.dtype))
    above, tied = valid & (levels > cut), valid & (levels == cut)
    return above | tied & (jnp.cumsum(tied, -1) + above.sum(-1, keepdims=True) <= k)


def _sortable_bits(scores: Real[Array, "..."]) -> UInt[Array, "..."]:
    """Unsigned integers that compare as the scores do. NaN counts as -inf, and -0 as 0."""
    if not jnp.issubdtype(scores.dtype, jnp.inexact) and scores.dtype.kind != "i":
        return scores.astype(f"uint{8 * scores.dtype.itemsize}")
    unsigned = jnp.dtype(f"uint{8 * scores.dtype.itemsize}")
    sign = jnp.array(1 << 8 * unsigned.itemsize - 1, unsigned)
    if scores.dtype.kind == "i":
        return jax.lax.bitcast_convert_type(scores, unsigned) ^ sign
    scores = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
    bits = jax.lax.bitcast_convert_type(scores, unsigned)
    return jnp.where(scores == 0, sign, jnp.where(bits >= sign, ~bits, bits | sign))


def gumbel_top_k(
    key: PRNGKeyArray,
    logits: Float[ArrayLike, "... units"],
    k: Int[ArrayLike, "..."],
    valid: Bool[ArrayLike, "... units"] | None = None,
) -> Float[Array, "... units"]:
    """An exact k-hot draw from softmax(logits), without replacement (Kool et al., 2019).

    >>> float(gumbel_top_k(jax.random.key(0), jnp.zeros(5), 3).sum())
    3.0
    """
    logits, k, valid = broadcast_rows(logits, k, valid)
    return top_k_mask(_perturb(key, logits, valid), k[..., 0], valid)


def relaxed_top_k(
    key: PRNGKeyArray,
    logits: Float[ArrayLike, "... units"],
    k: Int[ArrayLike, "..."],
    temperature: Float[ArrayLike, "..."],
    valid: Bool[ArrayLike, "... units"] | None = None,
) -> Float[Array, "... units"]:
    """A differentiable k-hot draw: each entry is in [0, 1], and they sum to min(k, valid units).

    It is sigmoid((logits + Gumbel noise) / temperature - cut), with the cut solved for that sum.
    As the temperature falls, it becomes what `gumbel_top_k` draws from the same key.

    >>> z = relaxed_top_k(jax.random.key(0), jnp.array([10.0, 0, 0, 0]), 2, 0.5)
    >>> bool(z.max() <= 1), round(float(z.sum()), 3)
    (True, 2.0)
    """
    logits, temperature = broadcast_floats(logits, checked_temperature(temperature)[..., None])
    logits, k, valid = broadcast_rows(logits, k, valid)
    if logits.shape[-1] == 0:
        return logits
    scores = _perturb(key, logits, valid)
    centred = scores - _gap_centre(stop_gradient(scores), k, valid)
    x = jnp.clip(centred / jnp.broadcast_to(temperature, scores.shape), -1e4, 1e4)
    relaxed = jax.nn.sigmoid(x - _solve_cut(x, k, valid))
    takes_all = k >= valid.sum(-1, keepdims=True)
    return jnp.select([~valid | (k <= 0), takes_all], [0.0, 1.0], relaxed)


def _perturb(
    key: PRNGKeyArray, logits: Real[Array, "... units"], valid: Bool[Array, "... units"]
) -> Float[Array, "... units"]:
    logits = finite_logits(broadcast_floats(jnp.where(valid, logits, 0))[0])
    # Logits far from 0 would round the noise away.
    top = jnp.max(stop_gradient(logits), -1, keepdims=True, where=valid, initial=-1e20)
    return logits - top + jax.random.gumbel(key, logits.shape, logits.dtype)


def _gap_centre(
    scores: Float[Array, "... units"], k: Int[Array, "... 1"], valid: Bool[Array, "... units"]
) -> Float[Array, "... 1"]:
    """Returns the midpoint of the k-th score and the next. Subtracting it keeps the cut near 0."""
    ranked = jnp.sort(jnp.where(valid, scores, -1e21), descending=True)
    neighbours = jnp.concatenate([k - 1, k], -1).astype(int).clip(0, scores.shape[-1] - 1)
    return jnp.take_along_axis(ranked, neighbours, -1).mean(-1, keepdims=True)


def _solve_cut(
    x: Float[Array, "... units"], k: Int[Array, "... 1"], valid: Bool[Array, "... units"]
) -> Float[Array, "... 1"]:
    """The cut at which sigmoid(x - cut) sums to k, by bisection, with its implicit gradient."""
    fixed = stop_gradient(x)
    reach = math.log(2 * x.shape[-1])

    def bisect(i: Int[Array, ""], cut: Float[Array, "... 1"]) -> Float[Array, "... 1"]:
        total = jnp.sum(jax.nn.sigmoid(fixed - cut), -1, where=valid, keepdims=True)
        return cut + jnp.where(total > k, reach, -reach) * 0.5 ** (i + 1)

    cut = jax.lax.fori_loop(0, jnp.finfo(x.dtype).nmant + 4, bisect, jnp.zeros(k.shape, x.dtype))
    # To hold the sum, the cut follows each x in proportion to the slope of its sigmoid.
    log_slope = jax.nn.log_sigmoid(fixed - cut) + jax.nn.log_sigmoid(cut - fixed)
    share = jax.nn.softmax(log_slope, where=valid)
    return cut + jnp.sum(share * (x - fixed), -1, keepdims=True)
