"""The feed-forward block of Parikh et al. (2016)."""

import flax.linen as nn
from jaxtyping import Array, Float

from jaxrat.pretrained.dropout import dropout


class FeedForward(nn.Module):
    """Two rounds of an affine map, ReLU and dropout, which draws from the `dropout` stream."""

    size: int
    dropout_rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "... f"], deterministic: bool) -> Float[Array, "... size"]:
        for _ in range(2):
            x = nn.relu(nn.Dense(self.size, kernel_init=nn.initializers.glorot_uniform())(x))
            if self.dropout_rate and not deterministic:
                x = dropout(self.make_rng("dropout"), x, self.dropout_rate)
        return x
