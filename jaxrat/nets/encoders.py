"""The encoders from word vectors to one state a word: a convolution, LSTM, GRU or Lei's RCNN.

Each recurrent cell's scan is in a separate file. A convolution's state sees only its neighbours, so
it says where evidence lies.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from jaxrat.core.batch import Packing
from jaxrat.nets.gru import gru_scan
from jaxrat.nets.lstm import lstm_scan
from jaxrat.nets.rcnn import rcnn_scan

# Glorot's rule with the fan-out of one gate, not of all side by side.
_gate_init = nn.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=1)
# The gates are in PyTorch's order. LSTM: input, forget, candidate, output. GRU: reset, update,
# candidate. RCNN: decay, unigram, bigram.
_GATES = {"lstm": 4, "gru": 3, "rcnn": 3}


class Convolution(nn.Module):
    """ReLU of a centred window of `gates * vectors`, with zeros beyond each text's ends."""

    size: int
    width: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        packing: Packing,
        gates: Float[Array, "steps rows"] | None = None,
    ) -> Float[Array, "steps rows size"]:
        features = vectors.shape[-1]
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (self.width, features, self.size)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.size,))
        if gates is not None:
            vectors *= gates[..., None]
        text = packing.texts
        shifts = [tap - (self.width - 1) // 2 for tap in range(self.width)]

        def neighbour(values: Array, shift: int) -> Array:
            same = (_shift(text + 1, shift) == text + 1)[..., None]
            return jnp.where(same, _shift(values, shift), 0)

        # The shifts go on whichever side of the product is narrower.
        if features <= self.size:
            windows = jnp.concatenate([neighbour(vectors, shift) for shift in shifts], -1)
            sums = windows @ kernel.reshape(-1, self.size)
        else:
            taps = [vectors @ tap for tap in kernel]
            sums = functools.reduce(jnp.add, map(neighbour, taps, shifts))
        return nn.relu(sums + bias[None, None])


def _shift(values: Shaped[Array, "steps ..."], shift: int) -> Shaped[Array, "steps ..."]:
    """Returns at each step the value `shift` steps on, or 0 beyond the ends."""
    padded = jnp.pad(values, [(abs(shift), abs(shift))] + [(0, 0)] * (values.ndim - 1))
    return jax.lax.slice_in_dim(padded, abs(shift) + shift, abs(shift) + shift + values.shape[0])


class Recurrent(nn.Module):
    """One direction of a recurrence.

    At a gate of 0, an RCNN skips the word, and others read zeros.
    """

    cell: str
    size: int
    reverse: bool

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        resets: Bool[Array, "steps rows"],
        gates: Float[Array, "steps rows"] | None,
    ) -> Float[Array, "steps rows size"]:
        features, count = vectors.shape[-1], _GATES[self.cell]
        input_weights = self.param("input", _gate_init, (features, count, self.size))
        # Of an RCNN's three, only the decay has a bias and sees the state.
        gated = 1 if self.cell == "rcnn" else count
        recurrent_weights = self.param("recurrent", _gate_init, (self.size, gated, self.size))
        bias = self.param("bias", nn.initializers.zeros, (gated * self.size,))
        bias = jnp.pad(bias, (0, (count - gated) * self.size))

        projected = project(vectors, input_weights.reshape(features, -1))
        if gates is not None:
            # (z e) W = z (e W), and this way the gate's gradient needs no product with W.
            projected *= gates[..., None]
        inputs = projected + bias[None, None]
        carried = (~resets)[..., None].astype(inputs.dtype)
        weights = recurrent_weights.reshape(self.size, -1)
        if self.cell == "lstm":
            return lstm_scan(inputs, weights, carried, self.reverse)
        candidate_bias = self.param("candidate_bias", nn.initializers.zeros, (self.size,))
        if self.cell == "gru":
            return gru_scan(inputs, weights, candidate_bias, carried, self.reverse)
        read = jnp.ones_like(carried) if gates is None else gates[..., None] > 0
        return rcnn_scan(
            inputs, weights, candidate_bias, carried, read.astype(inputs.dtype), self.reverse
        )


class Bidirectional(nn.Module):
    """Reads `gates * vectors` both ways, and joins the forward and the backward states."""

    cell: str
    size: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps rows features"],
        packing: Packing,
        gates: Float[Array, "steps rows"] | None = None,
    ) -> Float[Array, "steps rows 2*size"]:
        forward = Recurrent(self.cell, self.size, reverse=False, name="forward")
        backward = Recurrent(self.cell, self.size, reverse=True, name="backward")
        both = forward(vectors, packing.starts, gates), backward(vectors, packing.ends, gates)
        return jnp.concatenate(both, axis=-1)


@jax.custom_vjp
def project(
    x: Float[Array, "... features"], weights: Float[Array, "features size"]
) -> Float[Array, "... size"]:
    """Returns `x @ weights`, with a gradient that avoids a transpose, which is slow on a CPU.

    It has no forward mode, so it is for the recurrences, which have none either.
    """
    return x @ weights


def _backward(saved: tuple[Array, Array], d_outputs: Array) -> tuple[Array, Array]:
    x, weights = saved
    outer = tuple(range(x.ndim - 1))
    d_weights = jnp.tensordot(x, d_outputs, (outer, outer))
    return (d_outputs @ weights.T).astype(x.dtype), d_weights.astype(weights.dtype)


project.defvjp(lambda x, weights: (x @ weights, (x, weights)), _backward)
