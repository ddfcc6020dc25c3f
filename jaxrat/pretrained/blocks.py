"""The parts that a family of transformers chooses among: activations, norms, and their places."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

States = Float[Array, "width size"]


def _gelu(x: Array) -> Array:
    return x * ((1 + jax.lax.erf(x * 0.5**0.5)) / 2)  # jax.nn.gelu takes twice as long.


def _tanh_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # By their names in a config.
    **dict.fromkeys(("gelu", "gelu_python"), _gelu),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), _tanh_gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


def dense(weights: Any, x: States) -> States:
    return x @ weights["weight"].T + weights["bias"][None]


def layer_norm(weights: Any, x: States, epsilon: float) -> States:
    centred = x - x.mean(-1, keepdims=True)
    standard = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + epsilon)
    return standard * weights["weight"][None] + weights["bias"][None]


class Sublayer(NamedTuple):
    """An attention or a feed-forward network, with its norm.

    `change` gives what it adds to the states, and `skip` the states that this is added to.
    """

    change: Callable[[States], States]
    norm: Callable[[States], States]
    skip: Callable[[States], States]
    follows_embeddings: Bool[Array, ""]


def post_norm(sublayer: Sublayer, x: States) -> States:
    return sublayer.norm(sublayer.skip(x) + sublayer.change(x))


def pre_norm(sublayer: Sublayer, x: States) -> States:
    return sublayer.skip(x) + sublayer.change(sublayer.norm(x))
