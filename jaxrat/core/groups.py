"""Groups of neighbouring words in a batch, such as its phrases, and sums over them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from jaxrat.core.batch import Batch


class Groups(NamedTuple):
    """Groups of words, numbered through the whole batch. The number -1 stands for padding.

    Attributes:
        words: Each word's group.
        cells: Each word's group, in the packed layout.
        texts: Each group's text.
    """

    words: Int[Array, "texts units"]
    cells: Int[Array, "steps rows"]
    texts: Int[Array, " groups"]

    def total(self, values: Real[Array, "steps rows *f"]) -> Float[Array, "groups *f"]:
        """Sums the values of each group's words."""
        return _sums(values, self.cells, self.texts.shape[0])

    def by_text(self, values: Real[Array, "groups *f"]) -> Float[Array, "texts *f"]:
        """Sums the values of each text's groups."""
        return _sums(values, self.texts, self.words.shape[0])


def groups_of(batch: Batch, numbers: Int[Array, "texts units"], most: int) -> Groups:
    """Returns at most `most` groups, from `numbers` that count each text's groups from 0."""
    counts = 1 + jnp.max(numbers, axis=1, where=batch.valid, initial=-1, keepdims=True)
    words = jnp.where(batch.valid, jnp.cumsum(counts, 0) - counts + numbers, -1)
    cells = batch.packing.pack(words + 1) - 1
    texts = jnp.full(most, -1).at[jnp.where(cells < 0, most, cells)]
    return Groups(words, cells, texts.set(batch.packing.texts, mode="drop"))


def texts_of(batch: Batch) -> Groups:
    """Returns one group for each text, even for an empty one."""
    texts = jnp.arange(batch.valid.shape[0])
    words = jnp.where(batch.valid, texts[:, None], -1)
    return Groups(words, batch.packing.pack(words + 1) - 1, texts)


def _sums(values: Array, groups: Int[Array, "..."], count: int) -> Array:
    totals = jnp.zeros((count, *values.shape[groups.ndim :]), jnp.float32).at[groups]
    return totals.add(values.astype(jnp.float32), mode="drop", wrap_negative_indices=False)


INSIDE: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def segment_sums(
    states: Float[Array, "steps rows features"], segments: Int[Array, "steps rows"], size: int
) -> Float[Array, "size features"]:
    """Sums each segment's states in float32, and ignores segments outside the range."""
    totals = jnp.zeros((size, states.shape[-1])).at[segments]
    return totals.add(states.astype(jnp.float32), **INSIDE).astype(states.dtype)
