"""A method's explain function, for any number of texts and of words, through `jax.export`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrat.batch import Batch, own_lanes
from jaxrat.methods.base import Extra, Method, Params
from jaxrat.nets.precision import jit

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
        batch = Batch(ids, valid, sentences, 0 * lengths, lengths >= 0, own_lanes(valid))
        return method.explain(params, extra, batch)._asdict()

    limits = ["words >= 2", *([f"words <= {widest}"] if widest else [])]
    texts, words = jax.export.symbolic_shape("texts, words", constraints=limits)
    shapes = (texts, words, pieces), (texts, words), (texts,)
    inputs = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in shapes)
    return jax.export.export(jit(explain), platforms=PLATFORMS)(*inputs)
