"""The TF-IDF of the n-grams in a text's kept words, as if the others had been cut out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrat.core.batch import Batch
from jaxrat.core.ngrams import A_WORD, BUCKETS, NgramTable, pair_bucket
from jaxrat.core.types import PerUnit

# So that a few words that say little are not blown up to a firm answer.
_LEAST_SQUARES = 1.0


def tf_idf(
    table: NgramTable, batch: Batch, gates: PerUnit
) -> tuple[Int[Array, "steps rows ngrams"], Float[Array, "steps rows ngrams"]]:
    """Each word's rows of weights, and their values, whose squares sum to 1 in each text.

    A word's first n-gram is the pair that it makes with the kept word before it.
    """
    pack, hashes = batch.packing.pack, (-batch.ids[..., -A_WORD:]).astype(jnp.uint32)
    places = jax.lax.broadcasted_iota(jnp.int32, gates.shape, 1)
    latest = jax.lax.cummax(jnp.where(gates > 0, places, -1), axis=1)
    previous = jnp.pad(latest, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]

    def before(values: Array) -> Array:
        return pack(jnp.take_along_axis(values, previous, axis=1) * (previous >= 0))[..., None]

    first, own = before(hashes[..., 0]), pack(hashes)
    buckets = jnp.concatenate([pair_bucket(first, own[..., :1]), own % BUCKETS], -1)
    counts = jnp.concatenate([before(gates) * (own[..., :1] > 0), own > 0], -1)
    counts *= pack(gates)[..., None]
    rows = jnp.asarray(table.rows)[buckets]
    values = jnp.asarray(table.values)[rows]
    squares = batch.packing.unpack(jnp.sum(counts * values**2, -1)).sum(-1, keepdims=True)
    scales = pack(
        jnp.broadcast_to(jax.lax.rsqrt(jnp.maximum(squares, _LEAST_SQUARES)), gates.shape)
    )
    return rows, counts * values * scales[..., None]
