"""The decomposable attention model of Parikh et al. (2016), with softmax or HardKuma attention.

HardKuma attention is from section 6.3 of Bastings et al. (2019). The model reads the packed layout.
A row attends to itself, under a mask that links each premise to its hypothesis, so no layer spends
time on padding.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from jaxrat import samplers
from jaxrat.core.batch import Batch
from jaxrat.core.groups import segment_sums
from jaxrat.nets.layers import States
from jaxrat.pretrained.dropout import dropout
from jaxrat.samplers.hardkuma import opening

# Adam moves a weight by little a step, so `Affinity` learns its gain and cut in this unit.
_RANGE = 10.0
_FIRST_CUT = 0.3  # The cosine that at first scores 0.


Grid = Float[Array, "rows steps steps"]

_glorot = nn.initializers.glorot_uniform()


class FeedForward(nn.Module):
    """Two rounds of an affine map, ReLU and dropout, which draws from the `dropout` stream."""

    size: int
    dropout_rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "... f"], deterministic: bool) -> Float[Array, "... size"]:
        for _ in range(2):
            x = nn.relu(nn.Dense(self.size, kernel_init=_glorot)(x))
            if self.dropout_rate and not deterministic:
                x = dropout(self.make_rng("dropout"), x, self.dropout_rate)
        return x


class Affinity(nn.Module):
    """How well two words match, in a form that starts out by linking similar words.

    It is f(q) . f(k) / sqrt(size) + gain cos(q, k) - cut. Without keys, the queries serve.
    """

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


class Cells(NamedTuple):
    """Each cell's weight in [0, 1], and the probability that a draw of it is exactly 0."""

    weights: Float[Array, "*batch queries keys"]
    p_zero: Float[Array, "*batch queries keys"]


class HardKumaAttention(nn.Module):
    """Attention in which every cell is a separate gate, so that most can be exactly 0.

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


class Alignment(NamedTuple):
    """The logits, and grids whose rows are premises' words and columns hypotheses' words."""

    logits: Float[Array, "texts classes"]
    weights: Grid
    scores: Grid


class DecomposableAttention(nn.Module):
    """The decomposable attention model of Parikh et al. (2016), which classifies pairs of texts.

    If `sparse`, the cells are HardKuma gates, and a score is P(z > 0). Otherwise it is the weight.
    """

    size: int
    classes: int
    dropout_rate: float
    sparse: bool
    matching: bool

    @nn.compact
    def __call__(
        self,
        vectors: States,
        batch: Batch,
        deterministic: bool,
        threshold: Float[Array, ""] | None = None,
    ) -> Alignment:
        def network(name: str, x: Array) -> Array:
            return FeedForward(self.size, self.dropout_rate, name=name)(x, deterministic)

        words = nn.Dense(self.size, kernel_init=_glorot, name="project")(vectors.swapaxes(0, 1))
        if not deterministic:
            words = dropout(self.make_rng("dropout"), words, self.dropout_rate)

        linked = links(batch)
        if self.sparse:
            attend = HardKumaAttention(self.size, self.dropout_rate, self.matching, name="attend")
            weights, p_zero = attend(
                words, mask=linked, deterministic=deterministic, threshold=threshold
            )
            both_ways, scores = weights + weights.mT, 1 - p_zero
        else:
            if self.matching:
                affinity = Affinity(self.size, self.dropout_rate, name="attend")
                e = affinity(words, None, deterministic)
            else:
                features = network("attend", words)
                e = features @ features.mT
            both_ways = jax.nn.softmax(e.astype(jnp.float32), where=linked | linked.mT)
            # A softmax has no zeros, even where float32 rounds to one.
            weights = scores = linked * jnp.maximum(both_ways, 1e-30)

        attended = both_ways.astype(words.dtype) @ words
        compared = network("compare", jnp.concatenate([words, attended], -1))
        texts = batch.valid.shape[0]
        sides = 2 * batch.packing.texts + batch.packing.pack(batch.sentences)
        sums = segment_sums(compared, sides.T, 2 * texts).reshape(texts, -1)
        summary = network("aggregate", sums)
        head = nn.Dense(self.classes, use_bias=False, kernel_init=_glorot, name="head")
        return Alignment(head(summary), weights, scores)


def links(batch: Batch) -> Bool[Array, "rows steps steps"]:
    """Returns whether a row is a word of a premise, and a column a word of its hypothesis."""
    text = batch.packing.texts.T
    premise, hypothesis = (
        batch.packing.pack(batch.valid & (batch.sentences == side)).T for side in (0, 1)
    )
    return premise[:, :, None] & hypothesis[:, None] & (text[:, :, None] == text[:, None])


def unpack_grid(grid: Grid, batch: Batch) -> Float[Array, "texts units units"]:
    """Returns each pair's part of a packed grid."""
    rows, steps = batch.packing.unpack(grid.swapaxes(0, 1)), batch.packing.slots // grid.shape[0]
    return jnp.take_along_axis(rows, steps[:, None], axis=-1, mode="fill", fill_value=0)


def total_by_pair(grid: Shaped[Array, "rows steps steps"], batch: Batch) -> Shaped[Array, " texts"]:
    return batch.packing.unpack(grid.sum(-1).T).sum(-1)
