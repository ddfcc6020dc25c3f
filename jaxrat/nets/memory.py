"""Dependent gates: a small recurrent state remembers which units were kept so far."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.types import PerUnit
from jaxrat.nets.encoders.rcnn import Carry, rcnn_cell
from jaxrat.objectives.gates import Decide


class Memory(nn.Module):
    """Equation 16 of Bastings et al. (2019), in one scan, with an RCNN for the state s.

        outputs_i = f(h_i, s_i-1);  z_i = decide(outputs_i, u_i);  s_i = rnn([h_i, z_i], s_i-1)

    f and the RCNN's input maps are linear, so their terms in h_i come ready made, as `features`.
    """

    size: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "texts units outputs+3*size"], decide: Decide, noise: PerUnit
    ) -> tuple[PerUnit, Float[Array, "texts units outputs"]]:
        """The gates, and the outputs that each was decided from."""
        glorot, zeros, size = nn.initializers.glorot_uniform(), nn.initializers.zeros, self.size
        count = features.shape[-1] - 3 * size
        # Zeros, so that the gates start out independent, as a warm start leaves them.
        recall = self.param("recall", zeros, (size, count))
        gate_weights = self.param("gate", glorot, (1, 3 * size))
        weights = self.param("recurrent", glorot, (size, size))
        decay_bias = jnp.pad(self.param("decay_bias", zeros, (size,)), (0, 2 * size))
        bias = self.param("bias", zeros, (size,))

        @jax.checkpoint  # Recomputing a step is cheaper than stacking its many small residuals.
        def step(state: Carry, now: tuple[Array, ...]) -> tuple[Carry, tuple[Array, Array]]:
            own, heard, u = now
            outputs = own + state[0] @ recall
            z = decide(outputs, u)
            return rcnn_cell(state, heard + z[:, None] * gate_weights, weights, bias), (z, outputs)

        own, heard = jnp.split(features.swapaxes(0, 1), [count], axis=-1)
        blank = jnp.zeros((features.shape[0], size), features.dtype)
        inputs = own, heard + decay_bias[None, None], noise.T
        _, (z, outputs) = jax.lax.scan(step, (blank, blank, blank), inputs)
        return z.T, outputs.swapaxes(0, 1)
