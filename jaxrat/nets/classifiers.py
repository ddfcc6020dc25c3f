"""The black boxes and the approximators of Bai et al. (2021). They drop out only if given a key.

Each reads `gates` times its input: a word fades to a zero vector, and a pixel to its mean.
"""

import flax.linen as nn
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.types import Logits
from jaxrat.nets.embedding import embed
from jaxrat.nets.encoders.convolution import Convolution
from jaxrat.nets.pixels import ImageShape, deviations
from jaxrat.nets.pooling import POOLINGS, Gates
from jaxrat.pretrained.dropout import dropout, dropout_by_row

Table = Float[Array, "vocabulary size"]


class TextCNN(nn.Module):
    """Table 6, where `size` is 250 and `rate` is 0.2."""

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
    """Table 7, where `size` is 128 and `rate` is 0.5."""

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
        padding = "VALID" if min(self.shape[:2]) >= 6 else "SAME"  # Or nothing would be left.
        for filters in (self.size // 4, self.size // 2):
            x = nn.relu(nn.Conv(max(filters, 1), (3, 3), padding=padding)(x))
        x = dropout(first_key, _halved(x).reshape(len(x), -1), self.rate / 2)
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
    """A layer over the gated pixels."""

    size: int
    classes: int

    @nn.compact
    def __call__(self, table: Table, batch: Batch, gates: Gates) -> Logits:
        x = deviations(table, batch, gates).reshape(len(gates), -1)
        return nn.Dense(self.classes)(nn.relu(nn.Dense(self.size)(x)))


def _halved(x: Float[Array, "images height width f"]) -> Float[Array, "images h w f"]:
    """Max-pooling by a reshape, whose gradient is much quicker on a CPU than a window's."""
    images, height, width, features = x.shape
    rows, columns = min(height, 2), min(width, 2)
    x = x[:, : height - height % rows, : width - width % columns]
    return x.reshape(images, height // rows, rows, width // columns, columns, features).max((2, 4))
