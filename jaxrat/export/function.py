"""Runs a method's `explain` on padded arrays, and serialises it with `jax.export`."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxrat.core.batch import Batch, one_text_a_row
from jaxrat.core.method import FROZEN, Method, Output
from jaxrat.core.precision import jit
from jaxrat.core.types import Extra, Params

PLATFORMS = ("cpu", "cuda", "tpu")
# Without these settings, an export would hold the paths of each operation's source files.
_NO_SOURCE_PATHS = {
    "jax_traceback_in_locations_limit": 0,
    "jax_include_full_tracebacks_in_locations": True,
}


class Padded(NamedTuple):
    """Encoded texts, one in each row and padded with zeros. `sentences` are numbered from 0."""

    ids: Int[Array, "*texts words pieces"]
    sentences: Int[Array, "*texts words"]
    lengths: Int[Array, "*texts"]

    @property
    def valid(self) -> Bool[Array, "*texts words"]:
        """Whether each position holds a word."""
        places = jax.lax.broadcasted_iota(jnp.int32, self.sentences.shape, self.lengths.ndim)
        return places < self.lengths[..., None]


def explain_padded(
    method: Method, params: Params, extra: Extra, texts: Padded, answers: Array | None = None
) -> Output:
    """Explains padded texts. A post-hoc explainer also takes its black box's `answers`."""
    (ids, sentences, lengths), valid = texts, texts.valid
    batch = Batch(ids, valid, sentences, 0 * lengths, lengths >= 0, one_text_a_row(valid), answers)
    return method.explain(params, extra, batch)


def explain_for_any_shape(
    method: Method,
    params: Params,
    extra: Extra,
    pieces: int,
    window: int | None = None,
    classes: int = 0,
) -> jax.export.Exported:
    """Exports `explain_padded` for any number and length of texts, with the weights as constants.

    A transformer needs its `window`, and a post-hoc explainer its black box's number of `classes`.
    """

    def explain(*arrays: Array) -> dict[str, Float[Array, "texts ..."]]:
        # Without the barrier, the compiler would fold the cast and store float32 weights.
        widened = jax.tree.map(jnp.float32, jax.lax.optimization_barrier(halved))
        texts, answers = Padded(*arrays[:3]), arrays[3:]

        def explain_at_width(width: Any) -> dict[str, Array]:
            resized = Padded(
                _resize(texts.ids, width), _resize(texts.sentences, width), texts.lengths
            )
            output = explain_padded(method, params | widened, extra, resized, *answers)._asdict()
            return {k: x if k == "logits" else _resize(x, words) for k, x in output.items()}

        if not window:
            return explain_padded(method, params | widened, extra, texts, *answers)._asdict()
        # A transformer takes one code path for rows within its window, and another for longer rows.
        short, long = jax.core.min_dim(words, window), jax.core.max_dim(words, window + 1)
        return jax.lax.cond(
            jnp.asarray(words) <= window,
            lambda: explain_at_width(short),
            lambda: explain_at_width(long),
        )

    halved = jax.tree.map(lambda x: np.asarray(x, np.float16), {FROZEN: params.get(FROZEN)})
    if not jax.tree.all(jax.tree.map(np.array_equal, halved, {FROZEN: params.get(FROZEN)})):
        halved = {}  # The frozen weights would lose precision in float16.

    texts, words = jax.export.symbolic_shape("texts, words", constraints=["words >= 2"])
    shapes = (texts, words, pieces), (texts, words), (texts,)
    inputs = [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in shapes]
    inputs += [jax.ShapeDtypeStruct((texts, classes), jnp.float32)] if classes else []
    with contextlib.ExitStack() as restore:
        for name, value in _NO_SOURCE_PATHS.items():
            restore.callback(jax.config.update, name, getattr(jax.config, name))
            jax.config.update(name, value)
        return jax.export.export(jit(explain), platforms=PLATFORMS)(*inputs)


def _resize(rows: Shaped[Array, "texts words *f"], width: Any) -> Shaped[Array, "texts width *f"]:
    """Cuts the rows to `width`, or pads them with zeros."""
    edges = [(0, width - size if axis == 1 else 0, 0) for axis, size in enumerate(rows.shape)]
    return jax.lax.pad(rows, jnp.zeros((), rows.dtype), edges)
