"""DeBERTa-v3 (He et al., 2023). Its attention relates words to their relative positions."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import (
    Config,
    Context,
    Extras,
    Family,
    Head,
    Heads,
    Scores,
    Unsupported,
    choice,
    layer_norm,
    layer_parts,
    require,
)


def _settings(config: Config) -> tuple[float, ...]:
    """Returns the number of buckets on each side, and the distance that the last one stands for."""
    require(config, "relative_attention", True)
    require(config, "share_att_key", True)
    require(config, "position_biased_input", False, usual=True)
    require(config, "norm_rel_ebd", "layer_norm")
    require(config, "conv_kernel_size", 0, usual=0)
    require(config, "type_vocab_size", 0, usual=0)
    size, head_size = config["hidden_size"], config["hidden_size"] // config["num_attention_heads"]
    require(config, "embedding_size", size, usual=size)
    require(config, "attention_head_size", head_size, usual=head_size)
    if (buckets := int(config.get("position_buckets", -1))) < 1:
        raise Unsupported(f"has position_buckets={buckets}, where jaxrat needs a positive number")
    kinds = config.get("pos_att_type") or []
    kinds = sorted(kinds.split("|") if isinstance(kinds, str) else kinds)
    require({"pos_att_type": kinds}, "pos_att_type", ["c2p", "p2c"])
    far = config.get("max_relative_positions", -1)
    return buckets, far if far > 0 else config["max_position_embeddings"]


def _extras(sizes: Architecture) -> Extras:
    return {
        "distances": ("encoder.rel_embeddings.weight", (2 * int(sizes.settings[0]), sizes.size)),
        "distances_weight": ("encoder.LayerNorm.weight", (sizes.size,)),
        "distances_bias": ("encoder.LayerNorm.bias", (sizes.size,)),
    }


def _bucket_of(sizes: Architecture) -> Int[np.ndarray, " distances"]:
    """Returns each distance's bucket. Near ones have a bucket each, and far ones a log scale."""
    (buckets, far), steps = sizes.settings, np.arange(sizes.positions)
    near = buckets // 2
    logged = np.ceil(np.log(steps.clip(near) / near) / np.log((far - 1) / near) * (near - 1))
    return np.where(steps <= near, steps, near + logged).astype(int)


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    """Returns attention scores by equation 4 of He et al. (2021), with their code's distances."""
    sizes, weights, distances = context.architecture, context.weights, context.distances
    norm = {name: weights[f"distances_{name}"] for name in ("weight", "bias")}
    vectors = layer_norm(norm, weights["distances"], sizes.epsilon)
    buckets = jnp.sign(distances) * jnp.asarray(_bucket_of(sizes))[jnp.abs(distances)]
    rows = jnp.clip(buckets + len(vectors) // 2, 0, len(vectors) - 1)[None]
    to_distances = jnp.take_along_axis(q @ context.project("key", vectors).mT, rows, axis=2)
    to_words = jnp.take_along_axis(context.project("query", vectors) @ k.mT, rows, axis=1)
    return (q @ k.mT + to_distances + to_words) / (3 * q.shape[-1]) ** 0.5


FAMILY = Family(
    positions=None,
    segments=None,
    parts={
        **Family().parts,
        **layer_parts(*(f"attention.self.{name}_proj" for name in ("query", "key", "value"))),
    },
    extras=_extras,
    epsilon=lambda config: config.get("layer_norm_eps", 1e-7),
    settings=_settings,
    head=lambda config: Head(activation=choice(config, "pooler_hidden_act", "gelu")),
    scores=_scores,
    learning_rate=2e-5,
)
