"""DeBERTa-v3 (He et al., 2023). Words attend to distances, and distances to words."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import Context, Extras, Family, Head, Heads, Scores, gelu, require
from jaxrat.pretrained.layers import normalize


def _settings(config: Mapping[str, Any]) -> tuple[float, ...]:
    """The number of buckets on each side, and the distance that the last one stands for."""
    require(config, "relative_attention", True)
    require(config, "share_att_key", True)
    require(config, "position_biased_input", False, usual=True)
    require(config, "norm_rel_ebd", "layer_norm")
    require(config, "conv_kernel_size", 0, usual=0)
    require(config, "type_vocab_size", 0, usual=0)
    kinds = config.get("pos_att_type") or []
    kinds = sorted(kinds.split("|") if isinstance(kinds, str) else kinds)
    require({"pos_att_type": kinds}, "pos_att_type", ["c2p", "p2c"])
    far = config.get("max_relative_positions", -1)
    return int(config["position_buckets"]), far if far > 0 else config["max_position_embeddings"]


def _extras(sizes: Architecture) -> Extras:
    return {
        "distances": ("encoder.rel_embeddings.weight", (2 * int(sizes.settings[0]), sizes.size)),
        "distances_weight": ("encoder.LayerNorm.weight", (sizes.size,)),
        "distances_bias": ("encoder.LayerNorm.bias", (sizes.size,)),
    }


def _bucket_of(sizes: Architecture) -> Int[np.ndarray, " distances"]:
    """Near distances are their own buckets, and far ones share theirs on a log scale."""
    (buckets, far), steps = sizes.settings, np.arange(sizes.positions)
    near = buckets // 2
    logged = np.ceil(np.log(steps.clip(near) / near) / np.log((far - 1) / near) * (near - 1))
    return np.where(steps <= near, steps, near + logged).astype(int)


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    """Equation 4 of He et al. (2021), with the distances counted as their code does."""
    sizes, weights, distances = context.architecture, context.weights, context.distances
    norm = {name: weights[f"distances_{name}"] for name in ("weight", "bias")}
    vectors = normalize(norm, weights["distances"], sizes.epsilon)
    buckets = jnp.sign(distances) * jnp.asarray(_bucket_of(sizes))[jnp.abs(distances)]
    rows = jnp.clip(buckets + len(vectors) // 2, 0, len(vectors) - 1)[None]
    to_distances = jnp.take_along_axis(q @ context.project("key", vectors).mT, rows, axis=2)
    to_words = jnp.take_along_axis(context.project("query", vectors) @ k.mT, rows, axis=1)
    return (q @ k.mT + to_distances + to_words) / (3 * q.shape[-1]) ** 0.5


FAMILY = Family(
    parts=(*(f"attention.self.{x}_proj" for x in ("query", "key", "value")), *Family().parts[3:]),
    segments=None,
    first_position=None,
    epsilon=("layer_norm_eps", 1e-7),
    settings=_settings,
    extras=_extras,
    scores=_scores,
    head=Head(activation=gelu, needs={"pooler_hidden_act": "gelu"}),
    learning_rate=2e-5,
)
