"""The GRU recurrence over packed rows. Its backward pass is written for speed, as in `lstm.py`."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Gates = Float[Array, "rows 3*hidden"]
Hidden = Float[Array, "rows hidden"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def gru_scan(
    inputs: Float[Array, "steps rows 3*hidden"],
    weights: Float[Array, "hidden 3*hidden"],
    bias: Float[Array, " hidden"],
    carried: Float[Array, "steps rows 1"],
    reverse: bool,
) -> Float[Array, "steps rows hidden"]:
    """Returns the hidden states, from inputs that are already projected.

    `bias` is added to the candidate inside the reset gate. `carried` is 0 where a text begins.
    """
    return _forward(inputs, weights, bias, carried, reverse)[0]


def _cell(projected: Array, recurrent: Array, bias: Array) -> tuple[Array, Array, Array, Array]:
    """Returns the reset and update gates, the candidate, and what the reset gate multiplies."""
    x_reset, x_update, x_candidate = jnp.split(projected, 3, axis=-1)
    h_reset, h_update, h_candidate = jnp.split(recurrent, 3, axis=-1)
    reset = jnp.tanh((x_reset + h_reset) / 2) / 2 + 0.5
    update = jnp.tanh((x_update + h_update) / 2) / 2 + 0.5
    recalled = h_candidate + jnp.broadcast_to(bias, h_candidate.shape)
    return reset, update, jnp.tanh(x_candidate + reset * recalled), recalled


def _forward(
    inputs: Array, weights: Array, bias: Array, carried: Array, reverse: bool
) -> tuple[Array, tuple[Array, ...]]:
    def step(hidden: Hidden, now: tuple[Gates, Array]) -> tuple[Hidden, Hidden]:
        projected, keep = now
        hidden *= keep
        _, update, candidate, _ = _cell(projected, hidden @ weights, bias)
        hidden = candidate + update * (hidden - candidate)
        return hidden, hidden

    zeros = jnp.zeros((inputs.shape[1], len(weights)), inputs.dtype)
    _, states = jax.lax.scan(step, zeros, (inputs, carried), reverse=reverse)
    return states, (states, inputs, weights, bias, carried)


def _backward(
    reverse: bool, saved: tuple[Array, ...], d_states: Array
) -> tuple[Array, Array, Array, None]:
    """Finds the slopes of all steps at once, which leaves the scan one product a step."""
    states, inputs, weights, bias, carried = saved
    size, transposed, edge = len(weights), weights.T, jnp.zeros_like(states[:1])
    before = carried * jnp.concatenate([states[1:], edge] if reverse else [edge, states[:-1]])
    reset, update, candidate, recalled = _cell(inputs, before @ weights, bias)
    by_candidate = (1 - update) * (1 - candidate**2)
    by_reset = by_candidate * recalled * reset * (1 - reset)
    by_update = (before - candidate) * update * (1 - update)
    slopes = jnp.stack([by_reset, by_update, by_candidate * reset], axis=-2)

    def step(d_later: Hidden, now: tuple[Array, ...]) -> tuple[Hidden, Hidden]:
        slopes, update, keep, d_state = now
        d_hidden = d_later + d_state
        d_recurrent = (d_hidden[:, None] * slopes).reshape(-1, 3 * size)
        return (d_recurrent @ transposed + d_hidden * update) * keep, d_hidden

    steps = (slopes, update, carried, d_states)
    _, d_hidden = jax.lax.scan(step, edge[0], steps, reverse=not reverse)
    d_recurrent = (d_hidden[..., None, :] * slopes).reshape(inputs.shape)
    d_inputs = jnp.concatenate([d_hidden * by for by in (by_reset, by_update, by_candidate)], -1)
    d_weights = jnp.tensordot(before, d_recurrent, ((0, 1), (0, 1)))
    return d_inputs, d_weights, d_recurrent[..., 2 * size :].sum((0, 1)), None


gru_scan.defvjp(_forward, _backward)
