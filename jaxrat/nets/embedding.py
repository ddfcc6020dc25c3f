"""From a batch's ids to one vector a word."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch


def embed(table: Float[Array, "vocabulary size"], batch: Batch) -> Float[Array, "steps rows size"]:
    """Sums each word's pieces over the root of their number, which keeps the scale of one."""
    ids = batch.packing.pack(batch.ids)
    present = ids > 0  # Row 0 stands for no piece.
    weights = present / jnp.sqrt(jnp.maximum(present.sum(-1, keepdims=True), 1))
    weights = weights.astype(table.dtype)
    pieces = [table[ids[..., i]] * weights[..., i, None] for i in range(ids.shape[-1])]
    return sum(pieces[1:], pieces[0])
