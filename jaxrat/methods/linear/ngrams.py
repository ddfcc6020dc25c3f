"""The TF-IDF of the n-grams in a text's kept words, as if the others had been cut out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.batch import Batch
from jaxrat.core.groups import Groups
from jaxrat.data.text.ngrams import BUCKETS, NGRAMS_PER_WORD, NgramTable, pair_bucket

# The floor keeps a few words that say little from being blown up to a firm answer.
_LEAST_SQUARES = 1.0


def tf_idf(
    table: NgramTable, batch: Batch, groups: Groups, kept: Bool[Array, "texts units"]
) -> tuple[Int[Array, "steps rows ngrams"], Float[Array, "steps rows ngrams"]]:
    """Each word's rows of weights, and their values, whose squares sum to 1 in each group.

    A word's first n-gram is the pair that it makes with the kept word before it in its passage.
    """
    pack, hashes = batch.packing.pack, (-batch.ids[..., -NGRAMS_PER_WORD:]).astype(jnp.uint32)
    previous = jnp.pad(_latest(kept), [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    neighbours = jnp.take_along_axis(batch.sentences, previous, axis=1) == batch.sentences
    paired = pack(neighbours & (previous >= 0))[..., None]
    first, own = pack(jnp.take_along_axis(hashes[..., 0], previous, axis=1)), pack(hashes)
    buckets = jnp.concatenate([pair_bucket(first[..., None], own[..., :1]), own % BUCKETS], -1)
    counted = jnp.concatenate([paired & (own[..., :1] > 0), own > 0], -1) & pack(kept)[..., None]
    rows = jnp.asarray(table.rows)[buckets]
    values = counted * jnp.asarray(table.values)[rows]
    squares = jnp.maximum(groups.total(jnp.sum(values**2, -1)), _LEAST_SQUARES)
    return rows, values * jax.lax.rsqrt(squares)[groups.cells][..., None]


def ngram_votes(
    table: NgramTable,
    weights: Float[Array, "ngram_rows slots"],
    rows: Int[Array, "steps rows ngrams"],
    values: Float[Array, "steps rows ngrams"],
    logits: int,
) -> Float[Array, "steps rows logits"]:
    """What each word's n-grams add to each logit."""
    terms = weights[rows] * values[..., None]
    if table.classes is None:
        return terms.sum(2)
    step, row = (jax.lax.broadcasted_iota(jnp.int32, terms.shape, axis) for axis in (0, 1))
    votes = jnp.zeros((*rows.shape[:2], logits))
    return votes.at[step, row, jnp.asarray(table.classes)[rows]].add(terms)


def _latest(marked: Bool[Array, "texts units"]) -> Int[Array, "texts units"]:
    """The place of the last marked word up to each word, or -1."""
    places = jax.lax.broadcasted_iota(jnp.int32, marked.shape, 1)
    return jax.lax.cummax(jnp.where(marked, places, -1), axis=1)
