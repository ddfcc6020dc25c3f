"""The LSTM, the GRU and Lei's RCNN as Flax modules. Each cell's scan has a file of its own."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrat.core.batch import Packing
from jaxrat.nets.encoders.gru import gru_scan
from jaxrat.nets.encoders.lstm import lstm_scan
from jaxrat.nets.encoders.projection import project
from jaxrat.nets.encoders.rcnn import rcnn_scan

# Glorot's rule with the fan-out of one gate, not of all side by side.
_gate_init = nn.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=1)
# The gates are in PyTorch's order. LSTM: input, forget, candidate, output. GRU: reset, update,
# candidate. RCNN: decay, unigram, bigram.
_GATES = {"lstm": 4, "gru": 3, "rcnn": 3}


class Recurrent(nn.Module):
    """One direction. At a gate of 0, an RCNN skips the word. The others step on a zero vector."""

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
        read = (
            jnp.ones_like(carried) if gates is None else (gates[..., None] > 0).astype(inputs.dtype)
        )
        return rcnn_scan(inputs, weights, candidate_bias, carried, read, self.reverse)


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
