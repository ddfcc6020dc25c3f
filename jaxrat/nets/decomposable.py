"""The decomposable attention model of Parikh et al. (2016): attend, compare, aggregate.

It reads the packed layout. A row attends to itself, under a mask that links each premise to its
own hypothesis, so no layer spends time on padding.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from jaxrat.core.batch import Batch
from jaxrat.core.groups import segment_sums
from jaxrat.nets.affinity import Affinity
from jaxrat.nets.feed_forward import FeedForward
from jaxrat.nets.pooling import States
from jaxrat.nets.sparse_attention import HardKumaAttention
from jaxrat.pretrained.dropout import dropout

Grid = Float[Array, "rows steps steps"]

_glorot = nn.initializers.glorot_uniform()


class Aligned(NamedTuple):
    """In the grids, rows are words of premises, and columns are words of hypotheses."""

    logits: Float[Array, "texts classes"]
    weights: Grid
    scores: Grid


class DecomposableAttention(nn.Module):
    """If `sparse`, the cells are HardKuma gates and a score is P(z > 0). Else it is the weight."""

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
    ) -> Aligned:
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
                e = Affinity(self.size, self.dropout_rate, name="attend")(
                    words, None, deterministic
                )
            else:
                features = network("attend", words)
                e = features @ features.mT
            both_ways = jax.nn.softmax(e.astype(jnp.float32), where=linked | linked.mT)
            # A softmax has no zeros, even where float32 rounds to one.
            weights = scores = linked * jnp.maximum(both_ways, 1e-30)

        compared = network(
            "compare", jnp.concatenate([words, both_ways.astype(words.dtype) @ words], -1)
        )
        texts = batch.valid.shape[0]
        sides = 2 * batch.packing.texts + batch.packing.pack(batch.sentences)
        summary = network(
            "aggregate", segment_sums(compared, sides.T, 2 * texts).reshape(texts, -1)
        )
        head = nn.Dense(self.classes, use_bias=False, kernel_init=_glorot, name="head")
        return Aligned(head(summary), weights, scores)


def links(batch: Batch) -> Bool[Array, "rows steps steps"]:
    """Whether the row is a word of a premise, and the column a word of its hypothesis."""
    text = batch.packing.texts.T
    premise, hypothesis = (
        batch.packing.pack(batch.valid & (batch.sentences == side)).T for side in (0, 1)
    )
    return premise[:, :, None] & hypothesis[:, None] & (text[:, :, None] == text[:, None])


def by_pair(grid: Grid, batch: Batch) -> Float[Array, "texts units units"]:
    """Each pair's part of a grid."""
    rows, steps = batch.packing.unpack(grid.swapaxes(0, 1)), batch.packing.slots // grid.shape[0]
    return jnp.take_along_axis(rows, steps[:, None], axis=-1, mode="fill", fill_value=0)


def total_by_pair(grid: Shaped[Array, "rows steps steps"], batch: Batch) -> Shaped[Array, " texts"]:
    return batch.packing.unpack(grid.sum(-1).T).sum(-1)
