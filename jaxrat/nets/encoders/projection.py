"""A matrix product whose weights' gradient is as quick as the product itself."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def project(
    x: Float[Array, "... features"], weights: Float[Array, "features size"]
) -> Float[Array, "... size"]:
    """`x @ weights`. JAX would transpose its gradient, which on a CPU can take twice as long.

    It has no forward mode, so it is for the recurrences, which have none either.
    """
    return x @ weights


def _backward(saved: tuple[Array, Array], d_outputs: Array) -> tuple[Array, Array]:
    x, weights = saved
    outer = tuple(range(x.ndim - 1))
    d_weights = jnp.tensordot(x, d_outputs, (outer, outer))
    return (d_outputs @ weights.T).astype(x.dtype), d_weights.astype(weights.dtype)


project.defvjp(lambda x, weights: (x @ weights, (x, weights)), _backward)
