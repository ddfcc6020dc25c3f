"""A method's explain function, for any number of texts and of words, through `jax.export`."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrat.core.batch import Batch, one_text_a_row
from jaxrat.core.method import Extra, Method, Params
from jaxrat.core.precision import jit

PLATFORMS = ("cpu", "cuda", "tpu")


def explain_for_any_shape(
    method: Method, params: Params, extra: Extra, pieces: int, widest: int | None = None
) -> jax.export.Exported:
    """The weights are constants in it. A transformer needs `widest`, to do without windows."""

    def explain(
        ids: Int[Array, "texts words pieces"],
        sentences: Int[Array, "texts words"],
        lengths: Int[Array, " texts"],
    ) -> dict[str, Float[Array, "texts ..."]]:
        valid = jnp.arange(ids.shape[1])[None] < lengths[:, None]
        batch = Batch(ids, valid, sentences, 0 * lengths, lengths >= 0, one_text_a_row(valid))
        return method.explain(params, extra, batch)._asdict()

    limits = ["words >= 2", *([f"words <= {widest}"] if widest else [])]
    texts, words = jax.export.symbolic_shape("texts, words", constraints=limits)
    shapes = (texts, words, pieces), (texts, words), (texts,)
    inputs = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in shapes)
    with _without_source_paths():
        return jax.export.export(jit(explain), platforms=PLATFORMS)(*inputs)


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would record the file of each operation's source, and those of its callers."""
    wanted = {
        "jax_traceback_in_locations_limit": 0,
        "jax_include_full_tracebacks_in_locations": True,
    }
    before = {name: getattr(jax.config, name) for name in wanted}
    try:
        for name, value in wanted.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
