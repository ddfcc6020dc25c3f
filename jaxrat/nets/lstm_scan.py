"""The LSTM recurrence over packed lanes, with a backward pass written for speed.

Differentiating a scan adds to the recurrent weights' gradient at every step, in many thin matrix
products. Here the backward scan only carries the state's gradient, and the weights' gradient is
one large product after it. The price is that forward-mode differentiation is not available.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Gates = Float[Array, "lanes 4*hidden"]
Hidden = Float[Array, "lanes hidden"]
Carry = tuple[Hidden, Hidden]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def lstm_scan(
    inputs: Float[Array, "steps lanes 4*hidden"],
    weights: Float[Array, "hidden 4*hidden"],
    carried: Float[Array, "steps lanes 1"],
    reverse: bool,
) -> Float[Array, "steps lanes hidden"]:
    """The hidden states, from inputs that are already projected.

    `carried` is 0 where a text begins, which resets the state, and 1 elsewhere.
    """
    return _forward(inputs, weights, carried, reverse)[0]


def _cell(gates: Gates, cell: Hidden) -> Carry:
    enter, forget, candidate, output = jnp.split(gates, 4, axis=-1)
    cell = _sigmoid(forget) * cell + _sigmoid(enter) * jnp.tanh(candidate)
    return _sigmoid(output) * jnp.tanh(cell), cell


def _sigmoid(x: Hidden) -> Hidden:
    return jnp.tanh(x / 2) / 2 + 0.5  # XLA's tanh is cheaper than its logistic.


def _forward(
    inputs: Array, weights: Array, carried: Array, reverse: bool
) -> tuple[Array, tuple[Array, ...]]:
    def step(state: Carry, now: tuple[Gates, Array]) -> tuple[Carry, tuple[Hidden, Hidden, Gates]]:
        (hidden, cell), (projected, keep) = state, now
        gates = projected + (hidden * keep) @ weights
        hidden, cell = _cell(gates, cell * keep)
        return (hidden, cell), (hidden, cell, gates)

    zeros = jnp.zeros((inputs.shape[1], weights.shape[0]), inputs.dtype)
    _, stacked = jax.lax.scan(step, (zeros, zeros), (inputs, carried), reverse=reverse)
    hidden, cells, gates = stacked
    return hidden, (hidden, cells, gates, weights, carried)


def _backward(
    reverse: bool, saved: tuple[Array, ...], d_states: Array
) -> tuple[Array, Array, None]:
    hidden, cells, gates, weights, carried = saved
    transposed = weights.T

    def before(states: Array) -> Array:
        """The state that each step started from."""
        edge = jnp.zeros_like(states[:1])
        return carried * jnp.concatenate([states[1:], edge] if reverse else [edge, states[:-1]])

    def step(later: Carry, now: tuple[Gates, Hidden, Array, Hidden]) -> tuple[Carry, Gates]:
        (d_hidden, d_cell), (gates, cell, keep, d_state) = later, now
        # Recomputing the cell is cheaper than storing its parts.
        d_gates, d_cell = jax.vjp(_cell, gates, cell)[1]((d_hidden + d_state, d_cell))
        return ((d_gates @ transposed) * keep, d_cell * keep), d_gates

    zeros = jnp.zeros_like(hidden[0])
    steps = (gates, before(cells), carried, d_states)
    _, d_gates = jax.lax.scan(step, (zeros, zeros), steps, reverse=not reverse)
    d_weights = before(hidden).reshape(-1, hidden.shape[-1]).T @ d_gates.reshape(
        -1, gates.shape[-1]
    )
    return d_gates, d_weights, None


lstm_scan.defvjp(_forward, _backward)
