"""A Flax module as two pure functions, which compute in the precision that was asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

PRECISIONS = ("float32", "bfloat16")


class Network(NamedTuple):
    """A module's `init` and `apply`. Its parameters, inputs and outputs are in float32."""

    init: Callable[..., Any]
    apply: Callable[..., Any]


def as_network(module: nn.Module, precision: str = "float32") -> Network:
    def init(key: PRNGKeyArray, *inputs: Any) -> Any:
        return module.init(key, *inputs)["params"]

    def apply(params: Any, *inputs: Any, **options: Any) -> Any:
        params, inputs = _recast((params, inputs), "float32", precision)
        return _recast(module.apply({"params": params}, *inputs, **options), precision, "float32")

    return Network(init, apply)


def _recast(tree: Any, old: str, new: str) -> Any:
    def recast(leaf: Any) -> Any:
        return jnp.asarray(leaf, new) if getattr(leaf, "dtype", None) == jnp.dtype(old) else leaf

    return tree if old == new else jax.tree.map(recast, tree)
