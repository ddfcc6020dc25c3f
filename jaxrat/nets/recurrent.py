"""Bidirectional recurrent encoders."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrat.batch import Packing
from jaxrat.nets.lstm_scan import lstm_scan

# Glorot's rule with the fan-out of one gate, not of all four side by side.
_gate_init = nn.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=1)


class LSTM(nn.Module):
    """One direction. Its gates are in PyTorch's order: input, forget, candidate, output."""

    size: int
    reverse: bool

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps lanes features"],
        resets: Bool[Array, "steps lanes"],
        gates: Float[Array, "steps lanes"] | None,
    ) -> Float[Array, "steps lanes size"]:
        steps, lanes, features = vectors.shape
        input_weights = self.param("input", _gate_init, (features, 4, self.size))
        recurrent_weights = self.param("recurrent", _gate_init, (self.size, 4, self.size))
        bias = self.param("bias", nn.initializers.zeros, (4 * self.size,))

        projected = vectors.reshape(-1, features) @ input_weights.reshape(features, -1)
        if gates is not None:
            # (z e) W = z (e W), and this way the gate's gradient needs no product with W.
            projected *= gates.reshape(-1, 1)
        inputs = (projected + bias[None]).reshape(steps, lanes, -1)
        carried = (~resets)[..., None].astype(inputs.dtype)
        return lstm_scan(inputs, recurrent_weights.reshape(self.size, -1), carried, self.reverse)


class BiLSTM(nn.Module):
    """Reads `gates * vectors` both ways, and joins the forward and the backward states."""

    size: int

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps lanes features"],
        packing: Packing,
        gates: Float[Array, "steps lanes"] | None = None,
    ) -> Float[Array, "steps lanes 2*size"]:
        forward = LSTM(self.size, reverse=False, name="forward")(vectors, packing.starts, gates)
        backward = LSTM(self.size, reverse=True, name="backward")(vectors, packing.ends, gates)
        return jnp.concatenate([forward, backward], axis=-1)


ENCODERS = {"lstm": BiLSTM}
