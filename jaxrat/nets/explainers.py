"""The networks that score a black box's input, after Chen et al. (2018) and Liang et al. (2020).

Each joins local features to a query about the whole input, and perhaps the black box's answer.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.nets.classifiers import Table
from jaxrat.nets.embedding import embed
from jaxrat.nets.encoders.convolution import Convolution
from jaxrat.nets.pixels import ImageShape, deviations
from jaxrat.nets.pooling import POOLINGS

Answers = Float[Array, "texts classes"]

_GAIN = 4  # A pixel deviates by about a quarter.


class TextExplainer(nn.Module):
    """With `slopes`, a score also has a product of the query and the word's vector."""

    size: int
    slopes: bool = False

    @nn.compact
    def __call__(
        self, table: Table, batch: Batch, answers: Answers | None
    ) -> Float[Array, "texts units"]:
        packing, vectors = batch.packing, embed(table, batch)
        local = Convolution(self.size, 3)(vectors, packing)
        query = _query(POOLINGS["max"](local, batch, None), answers, self.size)
        for _ in range(2):
            local = Convolution(self.size, 3)(local, packing)
        # One layer over both, in two parts, so that the query's is not repeated for each word.
        shared = nn.Dense(self.size, use_bias=False)(query)
        texts = packing.texts
        hidden = nn.relu(nn.Dense(self.size)(local) + jnp.take(shared, texts, 0, fill_value=0))
        scores = nn.Dense(1, use_bias=False)(hidden)
        if self.slopes:
            slopes = nn.Dense(vectors.shape[-1], kernel_init=nn.initializers.zeros)(query)
            scores += jnp.sum(vectors * jnp.take(slopes, texts, 0, fill_value=0), -1, keepdims=True)
        return packing.unpack(scores)[..., 0]


class PixelSlopes(nn.Module):
    """The query gives each pixel two slopes: for being above its mean, and for being below.

    So a score is a product of the class and the pixel, which convolutions learn only by luck.
    """

    size: int

    @nn.compact
    def __call__(
        self, table: Table, batch: Batch, answers: Answers | None
    ) -> Float[Array, "texts units"]:
        x = deviations(table, batch)
        query = _query(x.reshape(len(x), -1), answers, 4 * self.size)
        sides = nn.relu(jnp.stack([x, -x], 1))
        slopes = nn.Dense(sides[0].size, kernel_init=nn.initializers.zeros)(query)
        return _GAIN * jnp.sum(slopes.reshape(sides.shape) * sides, (1, 3))


class PixelConvolutions(nn.Module):
    """The query becomes one more channel, ahead of three convolutions."""

    size: int
    shape: ImageShape

    @nn.compact
    def __call__(
        self, table: Table, batch: Batch, answers: Answers | None
    ) -> Float[Array, "texts units"]:
        (texts, units), x = batch.valid.shape, deviations(table, batch)
        query = _query(x.reshape(texts, -1), answers, 4 * self.size)
        x = jnp.concatenate([x, nn.Dense(units)(query)[..., None]], -1)
        x = x.reshape(texts, *self.shape[:2], -1)
        for filters in (self.size, 2 * self.size):
            x = nn.relu(nn.Conv(filters, (3, 3))(x))
        return nn.Conv(1, (3, 3), use_bias=False)(x).reshape(texts, units)


def _query(
    whole: Float[Array, "texts f"], answers: Answers | None, size: int
) -> Float[Array, "texts query"]:
    query = nn.relu(nn.Dense(size)(whole))
    if answers is None:
        return query
    answers = nn.Dense(size)(answers)
    for _ in range(2):
        answers = nn.relu(nn.Dense(size)(answers))
    return jnp.concatenate([query, answers], -1)
