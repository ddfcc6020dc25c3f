"""A matrix product whose weights' gradient is as quick as the product itself."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def project(
    x: Float[Array, "... features"], weights: Float[Array, "features size"]
) -> Float[Array, "... size"]:
    """`x @ weights`. JAX would transpose its gradient, which on a CPU can take twice as long."""
    return x @ weights


def _backward(saved: tuple[Array, Array], d_outputs: Array) -> tuple[Array, Array]:
    x, weights = saved
    outer = tuple(range(x.ndim - 1))
    return d_outputs @ weights.T, jnp.tensordot(x, d_outputs, (outer, outer))


project.defvjp(lambda x, weights: (x @ weights, (x, weights)), _backward)

Dense = functools.partial(nn.Dense, dot_general=lambda x, weights, *_, **__: project(x, weights))
