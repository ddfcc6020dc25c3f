"""HardKuma attention, in which a link can be exactly 0. Section 6.3 of Bastings et al. (2019)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat import samplers
from jaxrat.nets.affinity import Affinity
from jaxrat.nets.feed_forward import FeedForward
from jaxrat.samplers.hardkuma import opening


class Cells(NamedTuple):
    """Each cell's weight in [0, 1], and the probability that a draw of it is exactly 0."""

    weights: Float[Array, "*batch queries keys"]
    p_zero: Float[Array, "*batch queries keys"]


class HardKumaAttention(nn.Module):
    """Attention in which every cell is a gate of its own, so that most can be exactly 0.

        z_ij ~ HardKuma(softplus(t_ij), softplus(-t_ij))
        t_ij = f(q_i) . f(k_j) / sqrt(features) + gain cos(q_i, k_j) - cut

    Nothing is normalised: `weights @ values` is what each query attends to, and the transpose
    serves the other way. `regularizers.expected_l0(p_zero, mask)` counts a row's open cells.

    Attributes:
        features: The width of the two-layer network f.
        dropout_rate: Dropout inside it.
        matching: False gives the paper's shapes, softplus(f_a(q_i) . f_a(k_j)) and the same of
            f_b. They need inputs of length near 1: on longer ones, no gradient can close a cell.

    >>> attention = HardKumaAttention(features=8)
    >>> queries, keys = jnp.ones((2, 5, 3)), jnp.ones((2, 4, 3))
    >>> variables = attention.init(jax.random.key(0), queries, keys)
    >>> cells = attention.apply(variables, queries, keys, rngs={"gates": jax.random.key(1)})
    >>> (cells.weights @ keys).shape
    (2, 5, 3)
    """

    features: int = 200
    dropout_rate: float = 0.0
    matching: bool = True

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "*batch queries size"],
        keys: Float[Array, "*batch keys size"] | None = None,
        mask: Bool[ArrayLike, "*#batch #queries #keys"] | None = None,
        *,
        deterministic: bool = False,
        threshold: Float[ArrayLike, ""] | None = None,
    ) -> Cells:
        """Draws the cells from the `gates` stream, unless `deterministic`.

        Args:
            queries: One vector a row of the result.
            keys: One vector a column. By default the queries, for self-attention.
            mask: False where a cell must be 0. For padded keys, pass `valid[..., None, :]`.
            deterministic: Whether to take each cell's likeliest case: 0, 1 or the mean between.
            threshold: If given, a deterministic cell is open where P(z > 0) is above it.
        """

        def product(name: str) -> Float[Array, "*batch queries keys"]:
            f = FeedForward(self.features, self.dropout_rate, name=name)
            rows = f(queries, deterministic)
            columns = rows if keys is None else f(keys, deterministic)
            return jnp.einsum("...if,...jf->...ij", rows, columns)

        if threshold is not None and not deterministic:
            raise ValueError("threshold only acts with deterministic=True")
        if self.matching:
            t = Affinity(self.features, self.dropout_rate, name="t")(queries, keys, deterministic)
        raw = (t, -t) if self.matching else (product("f_a"), product("f_b"))
        a, b = (
            jnp.clip(jax.nn.softplus(x.astype(jnp.promote_types(x.dtype, "float32"))), 1e-3, 100.0)
            for x in raw
        )
        p_zero, _, _ = samplers.hardkuma_masses(a, b)
        if not deterministic:
            z = samplers.hardkuma_sample(self.make_rng("gates"), a, b)
        elif threshold is None:
            z = samplers.hardkuma_deterministic(a, b)
        else:
            z = jnp.where(1 - p_zero > threshold, opening(a, b), 0)
        allowed = jnp.broadcast_to(True if mask is None else mask, z.shape)
        return Cells(jnp.where(allowed, z, 0), jnp.where(allowed, p_zero, 1))
