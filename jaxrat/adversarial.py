"""Projected gradient ascent, and the top-k overlap of SEAT (Hu et al., 2023) with its surrogate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.samplers import top_k_mask

if TYPE_CHECKING:
    from collections.abc import Callable

    from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

__all__ = ["pgd", "top_k_overlap", "top_k_surrogate"]

NORMS = ("l2", "linf")


def pgd(
    key: PRNGKeyArray | None,
    objective: Callable[[Float[Array, "examples ..."]], Float[Array, " examples"]],
    x: Float[ArrayLike, "examples ..."],
    radius: Float[ArrayLike, "*#examples"],
    *,
    norm: str = "l2",
    steps: Int[ArrayLike, ""] = 10,
    step_size: float | None = None,
    mask: Bool[ArrayLike, "#examples ..."] | None = None,
) -> Float[Array, "examples ..."]:
    """Returns, for each example, a delta within `radius` that makes `objective(x + delta)` large.

    This is the attack of Madry et al. (2018), as one `fori_loop`. No gradient flows through the
    result. With one step and no key, it is the fast gradient method.

    Args:
        key: Draws a start uniformly from the ball. None starts at 0.
        objective: Gives a value for each example, which must depend on that example alone.
        x: What is perturbed. Its first axis counts the examples.
        radius: The size of the ball, above 0: one number, or one for each example.
        norm: `l2` steps along the normalised gradient, and `linf` along its sign.
        steps: The number of steps. It may be traced.
        step_size: A share of the radius. The default, 2 / steps, is enough to cross the ball.
        mask: False where delta must be 0. It broadcasts against `x`.

    >>> slope = jnp.array([[3.0, -4.0]])
    >>> delta = pgd(None, lambda x: (slope * x).sum(-1), jnp.zeros((1, 2)), radius=5.0)
    >>> print(jnp.rint(delta))
    [[ 3. -4.]]
    """
    if norm not in NORMS:
        raise ValueError(f"norm must be one of {NORMS}, but is {norm!r}")
    if not isinstance(radius, jax.core.Tracer) and not np.all(np.asarray(radius) > 0):
        raise ValueError(f"radius must be above 0, but is {radius}")
    x = jnp.asarray(x, jnp.result_type(float, x))
    rows = len(x), -1
    free = jnp.broadcast_to(jnp.asarray(True if mask is None else mask, bool), x.shape)
    free, limit = free.reshape(rows), jnp.asarray(radius, x.dtype).reshape(-1, 1)
    stride = limit * (2 / steps if step_size is None else step_size)
    # What the objective closes over is cut from any outer gradient, which cannot cross this loop.
    total, hidden = jax.closure_convert(lambda x: objective(x).sum(), x)
    x, hidden, limit, stride = jax.lax.stop_gradient((x, hidden, limit, stride))

    def ascend(_: Any, delta: Array) -> Array:
        slope = jax.grad(total)(x + delta.reshape(x.shape), *hidden).reshape(rows)
        slope = jnp.where(free, slope, 0)
        if norm == "linf":
            return jnp.clip(delta + stride * jnp.sign(slope), -limit, limit)
        delta += stride * _normalize_rows(slope)
        return delta * limit / jnp.maximum(jnp.linalg.norm(delta, axis=-1, keepdims=True), limit)

    start = jnp.zeros(free.shape, x.dtype)
    if key is not None:
        start = limit * _sample_unit_ball(key, free, norm).astype(x.dtype)
    return jax.lax.fori_loop(0, steps, ascend, start).reshape(x.shape)


def top_k_overlap(
    a: Float[ArrayLike, "... units"],
    b: Float[ArrayLike, "... units"],
    k: Int[ArrayLike, "..."],
    valid: Bool[ArrayLike, "... units"] | None = None,
) -> Float[Array, "..."]:
    """The share of the k largest entries of `a` that are among the k largest of `b`.

    This is SEAT's definition 1. k is cut to the number of valid units, and a tie goes to the
    earlier unit. An example with no units gets 1.

    >>> float(top_k_overlap(jnp.array([0.5, 0.3, 0.2]), jnp.array([0.5, 0.1, 0.4]), 2))
    0.5
    """
    top_a, top_b = top_k_mask(a, k, valid), top_k_mask(b, k, valid)
    return 1 - jnp.sum(top_a * (1 - top_b), -1) / jnp.maximum(top_a.sum(-1), 1)


def top_k_surrogate(
    a: Float[ArrayLike, "... units"],
    b: Float[ArrayLike, "... units"],
    k: Int[ArrayLike, "..."],
    valid: Bool[ArrayLike, "... units"] | None = None,
) -> Float[Array, "..."]:
    """The mean of |a - b| over the top k of `a` and the top k of `b`: equation 5.

    It is a differentiable loss that stands in for `top_k_overlap`, and cuts k likewise.

    >>> float(top_k_surrogate(jnp.array([0.75, 0.25, 0.0]), jnp.array([0.25, 0.25, 0.5]), 1))
    0.5
    """
    counted = top_k_mask(a, k, valid) + top_k_mask(b, k, valid)
    gaps = jnp.where(counted > 0, jnp.subtract(a, b), 0)
    # This has slope 0 at a = b. jnp.abs has slope 1 there, and would push equal weights apart.
    return jnp.sum(counted * jnp.sign(gaps) * gaps, -1) / jnp.maximum(counted.sum(-1), 1)


def _normalize_rows(rows: Float[Array, "examples size"]) -> Float[Array, "examples size"]:
    """Scales each non-zero row to length 1, in two steps so that no square underflows."""
    largest = jnp.abs(rows).max(-1, keepdims=True)
    rows /= jnp.where(largest > 0, largest, 1)
    return rows / jnp.maximum(jnp.linalg.norm(rows, axis=-1, keepdims=True), 0.5)


def _sample_unit_ball(
    key: PRNGKeyArray, free: Bool[Array, "examples size"], norm: str
) -> Float[Array, "examples size"]:
    if norm == "linf":
        return free * jax.random.uniform(key, free.shape, minval=-1)
    direction_key, length_key = jax.random.split(key)
    dimensions = jnp.maximum(free.sum(-1, keepdims=True), 1)
    length = jax.random.uniform(length_key, dimensions.shape) ** (1 / dimensions)
    return length * _normalize_rows(free * jax.random.normal(direction_key, free.shape))
