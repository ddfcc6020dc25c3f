"""The black boxes, approximators, explainers and mask classifier of Bai et al. (2021).

A classifier reads `gates` times its input: a word fades to a zero vector, and a pixel to its mean.
It applies dropout only if given a key. For images, the table holds each pixel's training mean.

The explainers follow Chen et al. (2018) and Liang et al. (2020). Each joins local features to a
query about the whole input, and perhaps about the black box's answer.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.types import Logits
from jaxrat.nets.encoders import Convolution
from jaxrat.nets.layers import POOLINGS, Gates, embed
from jaxrat.pretrained.dropout import dropout, dropout_by_row

ImageShape = tuple[int, int, int]  # Height, width, channels.
Table = Float[Array, "vocabulary size"]
Answers = Float[Array, "texts classes"]

_GAIN = 4  # A pixel deviates by about a quarter.
_PLACES = 400  # The mask classifier sees this many places from each end of a text.


def deviations(
    means: Float[Array, "units channels"],
    batch: Batch,
    gates: Float[Array, "texts units"] | None = None,
) -> Float[Array, "texts units channels"]:
    """Returns each pixel's deviation from its mean, times its gate: m (x - mu).

    An id is a level from 0 to 255, plus 1. An id of 0 stands for the mean.
    """
    shown = jnp.where(batch.ids > 0, (batch.ids - 1) / 255 - means[None], 0)
    return shown if gates is None else shown * gates[..., None]


class TextCNN(nn.Module):
    """The black box for texts. In table 6, `size` is 250 and `rate` is 0.2."""

    size: int
    classes: int
    rate: float

    @nn.compact
    def __call__(
        self, table: Table, batch: Batch, gates: Gates | None, key: PRNGKeyArray | None = None
    ) -> Logits:
        input_key, output_key = (None, None) if key is None else jax.random.split(key)
        vectors = dropout_by_row(input_key, embed(table, batch), self.rate)
        packed = None if gates is None else batch.packing.pack(gates)
        states = Convolution(self.size, 3)(vectors, batch.packing, packed)
        hidden = nn.relu(nn.Dense(self.size)(POOLINGS["max"](states, batch, None)))
        return nn.Dense(self.classes)(dropout(output_key, hidden, self.rate))


class ImageCNN(nn.Module):
    """The black box for images. In table 7, `size` is 128 and `rate` is 0.5."""

    size: int
    classes: int
    rate: float
    shape: ImageShape

    @nn.compact
    def __call__(
        self, table: Table, batch: Batch, gates: Gates | None, key: PRNGKeyArray | None = None
    ) -> Logits:
        first_key, second_key = (None, None) if key is None else jax.random.split(key)
        x = (table[None] + deviations(table, batch, gates)).reshape(-1, *self.shape)
        padding = "VALID" if min(self.shape[:2]) >= 6 else "SAME"  # A tiny image would vanish.
        for filters in (self.size // 4, self.size // 2):
            x = nn.relu(nn.Conv(max(filters, 1), (3, 3), padding=padding)(x))
        x = dropout(first_key, _max_pool(x).reshape(len(x), -1), self.rate / 2)
        hidden = nn.relu(nn.Dense(self.size)(x))
        return nn.Dense(self.classes)(dropout(second_key, hidden, self.rate))


class BagOfWords(nn.Module):
    """L2X's approximator: a layer over the sum of the gated vectors, divided by k."""

    size: int
    classes: int
    k: int

    @nn.compact
    def __call__(self, table: Table, batch: Batch, gates: Gates) -> Logits:
        vectors = batch.packing.unpack(embed(table, batch))
        mean = (gates[:, None] @ vectors)[:, 0] / self.k
        return nn.Dense(self.classes)(nn.relu(nn.Dense(self.size)(mean)))


class PixelPerceptron(nn.Module):
    """An approximator with one hidden layer over the gated pixels."""

    size: int
    classes: int

    @nn.compact
    def __call__(self, table: Table, batch: Batch, gates: Gates) -> Logits:
        x = deviations(table, batch, gates).reshape(len(gates), -1)
        return nn.Dense(self.classes)(nn.relu(nn.Dense(self.size)(x)))


def _max_pool(x: Float[Array, "images height width f"]) -> Float[Array, "images h w f"]:
    """Pools 2 by 2 with a reshape, whose gradient is much quicker on a CPU than a window's."""
    images, height, width, features = x.shape
    rows, columns = min(height, 2), min(width, 2)
    x = x[:, : height - height % rows, : width - width % columns]
    return x.reshape(images, height // rows, rows, width // columns, columns, features).max((2, 4))


class TextExplainer(nn.Module):
    """The explainer network for texts, which gives each word a score.

    With `slopes`, a score includes a product of the query and the word's vector.
    """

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
    """Scores pixels by two slopes from the query: for being above the mean, and for being below.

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
    """Scores pixels with three convolutions, which get the query as one more channel."""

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


class MaskClassifier(nn.Module):
    """Gives P(y | m) as a shift of the prior's logits. It sees the mask, and never the input."""

    classes: int
    pixels: int | None

    @nn.compact
    def __call__(self, mask: Float[Array, "texts units"], batch: Batch) -> Array:
        if not self.pixels:
            places = jnp.arange(_PLACES)[None]
            lengths = batch.valid[:, : mask.shape[1]].sum(-1, keepdims=True)
            both_ways = (
                jnp.take_along_axis(mask, index, 1, mode="clip") * (places < lengths)
                for index in (places, lengths - 1 - places)
            )
            mask = jnp.concatenate(list(both_ways), -1)
        hidden = nn.relu(nn.Dense(64, kernel_init=nn.initializers.normal(0.1))(mask))
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(hidden)
