"""How well two words match, in a form that starts out by linking similar words."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.nets.feed_forward import FeedForward

# Adam moves a weight by little a step, so these two are learnt in units of their range.
_RANGE = 10.0
_FIRST_CUT = 0.3  # The cosine that at first scores 0.


class Affinity(nn.Module):
    """f(q) . f(k) / sqrt(size) + gain cos(q, k) - cut. Without keys, the queries serve."""

    size: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "*batch queries f"],
        keys: Float[Array, "*batch keys f"] | None,
        deterministic: bool,
    ) -> Float[Array, "*batch queries keys"]:
        f = FeedForward(self.size, self.dropout_rate, name="f")
        gain = _RANGE * self.param("gain", nn.initializers.ones, ())
        cut = _RANGE * self.param("cut", nn.initializers.constant(_FIRST_CUT), ())

        def features(x: Array) -> tuple[Array, Array]:
            direction = x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-6)
            return f(x, deterministic), direction

        rows = features(queries)
        columns = rows if keys is None else features(keys)
        left = jnp.concatenate([rows[0] / self.size**0.5, gain * rows[1]], -1)
        return jnp.einsum("...if,...jf->...ij", left, jnp.concatenate(columns, -1)) - cut
