"""The two networks of a select-then-predict model. Both drop out only if given a key."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrat.batch import Packing
from jaxrat.nets.dropout import dropout
from jaxrat.nets.recurrent import ENCODERS

_glorot = nn.initializers.glorot_uniform()


class Network(NamedTuple):
    """A Flax module that has only parameters, as two pure functions."""

    init: Callable[..., Any]
    apply: Callable[..., Array]


def as_network(module: nn.Module) -> Network:
    def init(key: PRNGKeyArray, *inputs: Any) -> Any:
        return module.init(key, *inputs)["params"]

    def apply(params: Any, *inputs: Any) -> Any:
        return module.apply({"params": params}, *inputs)

    return Network(init, apply)


class Selector(nn.Module):
    """Reads the whole text, and gives each unit `outputs` numbers: the parameters of its gate."""

    encoder: str
    size: int
    outputs: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps lanes features"],
        packing: Packing,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "texts units outputs"]:
        vectors = dropout(key, vectors, self.dropout_rate)
        states = ENCODERS[self.encoder](self.size, name="encoder")(vectors, packing)
        return packing.unpack(nn.Dense(self.outputs, kernel_init=_glorot, name="head")(states))


class Predictor(nn.Module):
    """Classifies gated word vectors. A word whose gate is 0 cannot reach the logits."""

    encoder: str
    size: int
    classes: int
    dropout_rate: float
    pooling: str

    @nn.compact
    def __call__(
        self,
        vectors: Float[Array, "steps lanes features"],
        packing: Packing,
        gates: Float[Array, "texts units"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "texts classes"]:
        input_key, output_key = (None, None) if key is None else jax.random.split(key)
        vectors = dropout(input_key, vectors, self.dropout_rate)
        packed_gates = None if gates is None else packing.pack(gates)
        states = ENCODERS[self.encoder](self.size, name="encoder")(vectors, packing, packed_gates)
        summary = dropout(output_key, POOLINGS[self.pooling](states, packing), self.dropout_rate)
        return nn.Dense(self.classes, kernel_init=_glorot, name="head")(summary)


def _final_states(
    states: Float[Array, "steps lanes features"], packing: Packing
) -> Float[Array, "texts features"]:
    forward, backward = jnp.split(states, 2, axis=-1)
    return jnp.concatenate([packing.at_last_unit(forward), packing.at_first_unit(backward)], -1)


def _max_states(
    states: Float[Array, "steps lanes features"], packing: Packing
) -> Float[Array, "texts features"]:
    valid = packing.unpack(jnp.ones_like(states[..., :1], bool))
    peaks = packing.unpack(states).max(axis=1, where=valid, initial=-jnp.inf)
    return jnp.where(valid[:, 0], peaks, 0)


POOLINGS = {"final": _final_states, "max": _max_states}
