"""A batch of texts, in the two layouts that methods and networks want.

Methods think in one padded row a text, `[texts, units]`. Recurrent networks would spend most of
their time on that padding, so they read a dense `[steps, rows]` grid, in which each row holds
several texts end to end. `Packing` moves values between the two.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped


class Packing(NamedTuple):
    """The flat indices from each layout into the other. Padding's indices point past the end."""

    sources: Int[Array, "steps rows"]
    slots: Int[Array, "texts units"]
    starts: Bool[Array, "steps rows"]
    ends: Bool[Array, "steps rows"]

    @property
    def texts(self) -> Int[Array, "steps rows"]:
        """The text that each cell belongs to. A padding cell gets a number past the last text."""
        return self.sources // self.slots.shape[1]

    def pack(self, padded: Shaped[Array, "texts units *f"]) -> Shaped[Array, "steps rows *f"]:
        return _gather(padded, self.sources)

    def unpack(self, packed: Shaped[Array, "steps rows *f"]) -> Shaped[Array, "texts units *f"]:
        return _gather(packed, self.slots)

    def at_first_unit(self, packed: Float[Array, "steps rows f"]) -> Float[Array, "texts f"]:
        """Returns the value at each text's first unit, or zeros for an empty text."""
        return _gather(packed, self.slots[:, 0])

    def at_last_unit(self, packed: Float[Array, "steps rows f"]) -> Float[Array, "texts f"]:
        """Returns the value at each text's last unit, or zeros for an empty text."""
        last = jnp.sum(self.slots < self.sources.size, axis=1, keepdims=True) - 1
        return _gather(packed, jnp.take_along_axis(self.slots, last, axis=1)[:, 0])


class Batch(NamedTuple):
    """A batch of texts, with one padded row for each.

    `ids` are rows of the embedding table. `sentences` holds the number of each word's sentence,
    from 0, or the number of its passage under a linear predictor.

    `real` is false for texts that only fill the shape. A pair is one text, whose premise is
    sentence 0 and whose hypothesis is sentence 1. An image is a text whose units are pixels.

    When a black box is being explained, `labels` are its classes and `answers` its probabilities.
    `importance` is what a method's `attribute` returned.

    `frozen` holds the cached states of a transformer's frozen layers, for the texts end to end.
    `marks` are the gold rationales: 1 inside one, 0 outside, and -1 throughout a text that has
    none.
    """

    ids: Int[Array, "texts units pieces"]
    valid: Bool[Array, "texts units"]
    sentences: Int[Array, "texts units"]
    labels: Int[Array, " texts"] | Float[Array, "texts ratings"]
    real: Bool[Array, " texts"]
    packing: Packing
    answers: Float[Array, "texts classes"] | None = None
    importance: Float[Array, "texts units"] | None = None
    frozen: Float[Array, "cells size"] | None = None
    marks: Float[Array, "texts units"] | None = None

    def mean(self, values: Float[Array, " texts"]) -> Float[Array, ""]:
        """Returns the mean over the real texts."""
        return mean_over(self.real, values)

    def first(self, units: int) -> "Batch":
        """Returns a batch of each text's first `units`, with one text in each packed row."""
        ids, valid, sentences = (x[:, :units] for x in (self.ids, self.valid, self.sentences))
        return Batch(ids, valid, sentences, self.labels, self.real, one_text_a_row(valid))


def mean_over(real: Bool[Array, " texts"], values: Float[Array, " texts"]) -> Float[Array, ""]:
    """Returns the mean of the values where `real` is true, or 0 if there are none."""
    return jnp.sum(values, where=real) / jnp.maximum(real.sum(), 1)


def one_text_a_row(valid: Bool[Array, "texts units"]) -> Packing:
    """Returns the packing in which each text has a row to itself."""
    (texts, units), steps = valid.shape, jnp.arange(valid.shape[1])[:, None]
    cells = jnp.arange(valid.size)
    return Packing(
        sources=jnp.where(valid, cells.reshape(texts, units), valid.size).T,
        slots=jnp.where(valid, cells.reshape(units, texts).T, valid.size),
        starts=(steps == 0) | ~valid.T,
        ends=steps >= valid.sum(-1)[None] - 1,
    )


class Units(NamedTuple):
    """What a selector can keep or drop: a batch's words, or its sentences, one to a column."""

    valid: Bool[Array, "texts units"]
    batch: Any = None
    by_sentence: bool = False

    @property
    def valid_words(self) -> Bool[Array, "texts units"]:
        return self.batch.valid if self.by_sentence else self.valid

    def to_words(self, values: Shaped[Array, "texts units"]) -> Shaped[Array, "texts units"]:
        """Gives each word its unit's value, and gives padding 0."""
        if self.by_sentence:
            values = jnp.take_along_axis(values, self.batch.sentences, axis=1)
        return jnp.where(self.valid_words, values, jnp.zeros_like(values))

    def quota(self, share: Float[ArrayLike, ""]) -> Int[Array, " texts"]:
        """Returns that share of each text's units, rounded to the nearest count, and at least 1."""
        return jnp.maximum(jnp.round(share * self.valid.sum(-1)), 1).astype(int)


def units_of(batch: Batch, unit: str) -> Units:
    if unit == "word":
        return Units(batch.valid, batch, by_sentence=False)
    last = jnp.max(batch.sentences, axis=1, where=batch.valid, initial=-1, keepdims=True)
    return Units(jnp.arange(batch.valid.shape[1])[None] <= last, batch, by_sentence=True)


def _gather(grid: Shaped[Array, "m n *f"], index: Int[Array, "..."]) -> Shaped[Array, "..."]:
    return jnp.take(grid.reshape(-1, *grid.shape[2:]), index, axis=0, mode="fill", fill_value=0)
