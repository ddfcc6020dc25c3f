"""The LSTM recurrence over packed rows, with a backward pass written for speed.

Differentiating a scan adds to the recurrent weights' gradient at every step, in many thin matrix
products. Here the backward scan only carries the state's gradient, and the weights' gradient is
one large product after it. The price is that forward-mode differentiation is not available.

As sigmoid(x) = (1 + tanh(x / 2)) / 2, one tanh over a contiguous array squashes all four gates.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Gates = Float[Array, "rows 4*hidden"]
Hidden = Float[Array, "rows hidden"]
Carry = tuple[Hidden, Hidden]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def lstm_scan(
    inputs: Float[Array, "steps rows 4*hidden"],
    weights: Float[Array, "hidden 4*hidden"],
    carried: Float[Array, "steps rows 1"],
    reverse: bool,
) -> Float[Array, "steps rows hidden"]:
    """Returns the hidden states, from inputs that are already projected.

    `carried` is 0 where a text begins, which resets the state, and 1 elsewhere.
    """
    return _forward(inputs, weights, carried, reverse)[0]


def _halves(weights: Float[Array, "hidden 4*hidden"]) -> Float[np.ndarray, "1 4*hidden"]:
    return np.repeat([[0.5, 0.5, 1.0, 0.5]], len(weights), axis=1).astype(weights.dtype)


def _activations(squashed: Gates) -> tuple[Hidden, Hidden, Hidden, Hidden]:
    enter, forget, candidate, output = jnp.split(squashed, 4, axis=-1)
    return enter / 2 + 0.5, forget / 2 + 0.5, candidate, output / 2 + 0.5


def _forward(
    inputs: Array, weights: Array, carried: Array, reverse: bool
) -> tuple[Array, tuple[Array, ...]]:
    steps = inputs.shape[0]

    def step(count: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        hidden, cell, *stacks = state
        now = steps - 1 - count if reverse else count
        projected, keep = (
            jax.lax.dynamic_index_in_dim(x, now, 0, False) for x in (stacks[-1], carried)
        )
        squashed = jnp.tanh((projected + (hidden * keep) @ weights) * _halves(weights))
        enter, forget, candidate, output = _activations(squashed)
        cell = forget * cell * keep + enter * candidate
        hidden = output * jnp.tanh(cell)
        rows = zip(stacks, (hidden, cell, squashed), strict=True)
        return hidden, cell, *(jax.lax.dynamic_update_index_in_dim(*row, now, 0) for row in rows)

    # The gates overwrite the inputs in place, where a scan would allocate another stack.
    blank = jnp.zeros_like(inputs[..., : len(weights)])
    _, _, *stacks = jax.lax.fori_loop(0, steps, step, (blank[0], blank[0], blank, blank, inputs))
    return stacks[0], (*stacks, weights, carried)


def _backward(
    reverse: bool, saved: tuple[Array, ...], d_states: Array
) -> tuple[Array, Array, None]:
    hidden, cells, squashed, weights, carried = saved
    # A product is nearly twice as quick when its width fills whole vector registers.
    size = len(weights)
    transposed = jnp.pad(weights.T, [(0, 0), (0, -size % 16)])

    def previous(states: Array) -> Array:
        """Returns the state that each step started from."""
        edge = jnp.zeros_like(states[:1])
        return carried * jnp.concatenate([states[1:], edge] if reverse else [edge, states[:-1]])

    def step(later: Carry, now: tuple[Array, ...]) -> tuple[Carry, Gates]:
        (d_hidden, d_cell), (squashed, old_cell, tanh_cell, keep, d_state) = later, now
        enter, forget, candidate, output = _activations(squashed)
        d_hidden += d_state
        d_cell += d_hidden * output * (1 - tanh_cell**2)
        # A sigmoid gate's slope has two halves in it: one inside its tanh, and one outside.
        d_enter, d_forget = d_cell * candidate / 4, d_cell * old_cell / 4
        parts = [d_enter, d_forget, d_cell * enter, d_hidden * tanh_cell / 4]
        d_gates = jnp.concatenate(parts, axis=-1) * (1 - squashed**2)
        return ((d_gates @ transposed)[:, :size] * keep, d_cell * forget * keep), d_gates

    zeros = jnp.zeros_like(hidden[0])
    steps = (squashed, previous(cells), jnp.tanh(cells), carried, d_states)
    _, d_gates = jax.lax.scan(step, (zeros, zeros), steps, reverse=not reverse)
    return d_gates, jnp.tensordot(previous(hidden), d_gates, ((0, 1), (0, 1))), None


lstm_scan.defvjp(_forward, _backward)
