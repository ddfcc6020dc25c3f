"""The bigram RCNN of Lei et al. (2016), as appendix B.1.1 of Bastings et al. (2019) gives it.

    lambda = sigmoid(W x + U h + b_lambda)
    c2 = lambda c2 + (1 - lambda) (c1 + W2 x)
    c1 = lambda c1 + (1 - lambda) W1 x
    h = tanh(c2 + b)

The backward pass is written for speed, as in `lstm.py`.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Inputs = Float[Array, "*rows 3*hidden"]
Hidden = Float[Array, "*rows hidden"]
Carry = tuple[Hidden, Hidden, Hidden]


def rcnn_cell(
    state: Carry,
    projected: Inputs,
    weights: Float[Array, "hidden hidden"],
    bias: Float[Array, " hidden"],
) -> Carry:
    """Returns the next (h, c1, c2). `projected` is W x + b_lambda, W1 x and W2 x, side by side."""
    hidden, unigrams, bigrams = state
    x_decay, x_first, x_second = jnp.split(projected, 3, axis=-1)
    decay = _decay(x_decay, hidden, weights)
    bigrams = decay * bigrams + (1 - decay) * (unigrams + x_second)
    unigrams = decay * unigrams + (1 - decay) * x_first
    return jnp.tanh(bigrams + jnp.broadcast_to(bias, bigrams.shape)), unigrams, bigrams


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def rcnn_scan(
    inputs: Float[Array, "steps rows 3*hidden"],
    weights: Float[Array, "hidden hidden"],
    bias: Float[Array, " hidden"],
    carried: Float[Array, "steps rows 1"],
    read: Float[Array, "steps rows 1"],
    reverse: bool,
) -> Float[Array, "steps rows hidden"]:
    """Returns the hidden states.

    `carried` is 0 where a text begins, and `read` at a skipped step.
    """
    return _forward(inputs, weights, bias, carried, read, reverse)[0]


def _decay(projected: Array, hidden: Array, weights: Array) -> Array:
    return jnp.tanh((projected + hidden @ weights) / 2) / 2 + 0.5


def _forward(
    inputs: Array, weights: Array, bias: Array, carried: Array, read: Array, reverse: bool
) -> tuple[Array, tuple[Array, ...]]:
    def step(state: Carry, now: tuple[Inputs, Array, Array]) -> tuple[Carry, Carry]:
        projected, keep, seen = now
        before = jax.tree.map(lambda part: part * keep, state)
        after = rcnn_cell(before, projected, weights, bias)
        state = jax.tree.map(lambda new, old: jnp.where(seen > 0, new, old), after, before)
        return state, state

    zeros = jnp.zeros((inputs.shape[1], len(weights)), inputs.dtype)
    _, states = jax.lax.scan(step, (zeros, zeros, zeros), (inputs, carried, read), reverse=reverse)
    return states[0], (*states, inputs, weights, carried, read)


def _backward(
    reverse: bool, saved: tuple[Array, ...], d_states: Array
) -> tuple[Array, Array, Array, None, None]:
    *states, inputs, weights, carried, read = saved
    transposed, edge = weights.T, jnp.zeros_like(d_states[:1])
    hidden, unigrams, bigrams = (
        carried * jnp.concatenate([part[1:], edge] if reverse else [edge, part[:-1]])
        for part in states
    )
    x_decay, x_first, x_second = jnp.split(inputs, 3, axis=-1)
    # For c1 and c2, a skipped step is a step with lambda = 1.
    decay = jnp.where(read > 0, _decay(x_decay, hidden, weights), 1)
    by_output = read * (1 - states[0] ** 2)
    by_unigrams = decay * (1 - decay) * (unigrams - x_first)
    by_bigrams = decay * (1 - decay) * (bigrams - unigrams - x_second)

    def step(later: Carry, now: tuple[Array, ...]) -> tuple[Carry, Carry]:
        d_hidden, d_unigrams, d_bigrams = later
        decay, by_output, by_unigrams, by_bigrams, keep, seen, d_state = now
        d_output = (d_hidden + d_state) * by_output
        d_bigrams += d_output
        d_decay = d_unigrams * by_unigrams + d_bigrams * by_bigrams
        earlier = (
            keep * (d_decay @ transposed + (1 - seen) * (d_hidden + d_state)),
            keep * (decay * d_unigrams + (1 - decay) * d_bigrams),
            keep * decay * d_bigrams,
        )
        return earlier, (d_output, d_unigrams, d_bigrams)

    steps = (decay, by_output, by_unigrams, by_bigrams, carried, read, d_states)
    zeros = edge[0], edge[0], edge[0]
    _, gradients = jax.lax.scan(step, zeros, steps, reverse=not reverse)
    d_output, d_unigrams, d_bigrams = gradients
    d_decay = d_unigrams * by_unigrams + d_bigrams * by_bigrams
    d_inputs = jnp.concatenate([d_decay, (1 - decay) * d_unigrams, (1 - decay) * d_bigrams], -1)
    d_weights = jnp.tensordot(hidden, d_decay, ((0, 1), (0, 1)))
    return d_inputs, d_weights, d_output.sum(axis=(0, 1)), None, None


rcnn_scan.defvjp(_forward, _backward)
