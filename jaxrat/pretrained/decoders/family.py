"""Describes a family of decoders: the names of its weights, and how its config is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.pretrained.family import Config, States, Tensors, choice, layer_parts


def rms_norm(weights: Any, x: States, epsilon: float) -> States:
    """Divides by the root mean square (Zhang and Sennrich, 2019)."""
    return x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + epsilon) * weights["weight"][None]


class DecoderFamily(NamedTuple):
    """What sets a family of decoders apart. The defaults are Llama's.

    Every function gets the config with the family's `defaults` filled in, and with the names of
    Llama's settings, which `rename` adds. A layer's weights have a bias if one was saved.
    """

    defaults: Config
    rename: Callable[[Config], Config] = lambda config: config

    table: str = "embed_tokens"
    positions: str | None = None  # A family without a table of positions has rotary ones.
    layer: str = "layers.{}"
    parts: Mapping[str, str] = layer_parts(
        *("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"),
        *("input_layernorm", "mlp.gate_and_up_proj", "mlp.down_proj", "post_attention_layernorm"),
    )
    final_norm: str = "norm"
    rewrite_tensors: Callable[[Tensors], Tensors] = lambda tensors: join_gate_and_up(tensors)

    norm: Callable[[Any, States, float], States] = rms_norm
    gated: bool = True  # Whether the feed-forward layer is a GLU (Shazeer, 2020).
    table_scale: Callable[[Config], float] = lambda config: 1.0
    # These give a value for each layer. A window of None reaches back to the first token.
    windows: Callable[[Config], Sequence[int | None]] = lambda config: each_layer(config, None)
    rotary: Callable[[Config], Sequence[Config]] = lambda config: each_layer(config, rope(config))
    score_scales: Callable[[Config], Sequence[float]] = lambda config: each_layer(
        config, config["head_dim"] ** -0.5
    )


# Some families also normalise each head's queries and keys.
HEAD_NORMS = {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"}


def each_layer(config: Config, value: Any) -> list[Any]:
    return [value] * config["num_hidden_layers"]


def rope(config: Config) -> Config:
    """Returns the settings of the rotary positions, wherever a version of transformers put them."""
    outside = {name: config.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    return outside | (config.get("rope_scaling") or config.get("rope_parameters") or {})


def sliding_layers(config: Config, usual: Callable[[int], bool]) -> list[bool]:
    """Returns whether each layer has a sliding window. Refuses a layer without softmax attention.

    `usual` decides from a layer's number, if the config has no `layer_types`.
    """
    if not (kinds := config.get("layer_types")):
        return list(map(usual, range(config["num_hidden_layers"])))
    known = "full_attention", "sliding_attention"
    return [choice({"layer_types": kind}, "layer_types", "", known) == known[1] for kind in kinds]


def join_gate_and_up(tensors: Tensors) -> Tensors:
    """Joins the two halves of each GLU, so that one product computes both."""
    for name in [name for name in tensors if ".gate_proj." in name]:
        halves = tensors.pop(name), tensors.pop(name.replace(".gate_", ".up_"))
        tensors[name.replace(".gate_", ".gate_and_up_")] = np.concatenate(halves)
    return tensors
