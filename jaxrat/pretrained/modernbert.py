"""ModernBERT (Warner et al., 2024). Its positions are rotations, and most layers look nearby."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import (
    Context,
    Family,
    Head,
    Heads,
    Scores,
    Tensors,
    dot_product,
    gelu,
    require,
)

_BASES = {"full": ("global_rope_theta", 160_000.0), "sliding": ("local_rope_theta", 10_000.0)}


def _settings(config: Mapping[str, Any]) -> tuple[float, ...]:
    """Each layer's base for its rotations, and then how far each layer looks."""
    require(config, "rope_scaling", None)
    every, layers = config.get("global_attn_every_n_layers", 3), config["num_hidden_layers"]
    kinds = ["sliding" if number % every else "full" for number in range(layers)]
    kinds = [kind.removesuffix("_attention") for kind in config.get("layer_types") or kinds]
    reach = {"full": config["max_position_embeddings"]}
    reach["sliding"] = config.get("local_attention", 128) // 2

    def base(kind: str) -> float:
        rope = (config.get("rope_parameters") or {}).get(f"{kind}_attention") or {}
        require(rope, "rope_type", "default", usual="default")
        return float(rope.get("rope_theta", config.get(*_BASES[kind])))

    return *map(base, kinds), *(reach[kind] for kind in kinds)


def _regular(tensors: Tensors, sizes: Architecture) -> Tensors:
    """With the query, key and value apart, and with the norm and the biases that it leaves out."""
    found = {"layers.0.attn_norm.weight": np.ones(sizes.size, np.float32)}
    for name, tensor in tensors.items():
        if ".Wqkv." in name:
            names = (name.replace("Wqkv", part) for part in "qkv")
            found |= dict(zip(names, np.array_split(tensor, 3), strict=True))
        else:
            found[name] = tensor
    zeros = {k.replace("weight", "bias"): np.zeros(len(v), np.float32) for k, v in found.items()}
    return zeros | found


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    base, reach = jnp.array(context.architecture.settings).reshape(2, -1)[:, context.number]
    frequencies = base ** -(jnp.arange(0, q.shape[-1], 2) / q.shape[-1])
    angles = context.positions[None, :, None] * frequencies[None, None]
    cos, sin = jnp.cos(angles).astype(q.dtype), jnp.sin(angles).astype(q.dtype)

    def rotated(x: Heads) -> Heads:
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    near = jnp.abs(context.distances)[None] <= reach
    return jnp.where(near, dot_product(rotated(q), rotated(k), context), -jnp.inf)


FAMILY = Family(
    layer="layers",
    parts=("attn.q", "attn.k", "attn.v", "attn.Wo", "attn_norm", "mlp.Wi", "mlp.Wo", "mlp_norm"),
    table="embeddings.tok_embeddings.weight",
    norm="embeddings.norm",
    segments=None,
    first_position=None,
    activation="hidden_activation",
    epsilon=("norm_eps", 1e-5),
    settings=_settings,
    extras=lambda sizes: {
        f"last_{name}": (f"final_norm.{name}", (sizes.size,)) for name in ("weight", "bias")
    },
    regular=_regular,
    scores=_scores,
    norms_first=True,
    gated=True,
    head=Head("head.dense", gelu, "head.norm", needs={"classifier_activation": "gelu"}),
    learning_rate=5e-5,
)
