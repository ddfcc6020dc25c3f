"""ModernBERT (Warner et al., 2024). It has rotary positions, and mostly local attention."""

import jax.numpy as jnp
import numpy as np

from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import (
    Config,
    Context,
    Family,
    Head,
    Heads,
    Scores,
    States,
    Sublayer,
    Tensors,
    choice,
    dot_product,
    layer_parts,
    pre_norm,
    require,
)
from jaxrat.pretrained.rotary import rotate

_BASES = {"full": ("global_rope_theta", 160_000.0), "sliding": ("local_rope_theta", 10_000.0)}


def _settings(config: Config) -> tuple[float, ...]:
    """Returns each layer's rotary base, followed by how far each layer attends."""
    require(config, "rope_scaling", None)
    every, layers = config.get("global_attn_every_n_layers", 3), config["num_hidden_layers"]
    kinds = ["sliding" if number % every else "full" for number in range(layers)]
    kinds = [kind.removesuffix("_attention") for kind in config.get("layer_types") or kinds]
    reach = {"full": config["max_position_embeddings"]}
    reach["sliding"] = config.get("sliding_window", config.get("local_attention", 128) // 2)

    def base(kind: str) -> float:
        rope = (config.get("rope_parameters") or {}).get(f"{kind}_attention") or {}
        for key in ("rope_type", "type"):
            require(rope, key, "default", usual="default")
        key, usual = _BASES[kind]
        return float(rope.get("rope_theta") or config.get(key, usual))

    return *map(base, kinds), *(reach[kind] for kind in kinds)


def _rewrite_tensors(tensors: Tensors, sizes: Architecture) -> Tensors:
    """Splits the fused query, key and value, and adds the norm and biases that ModernBERT omits."""
    found = {"layers.0.attn_norm.weight": np.ones(sizes.size, np.float32)}
    for name, tensor in tensors.items():
        if ".Wqkv." in name:
            names = (name.replace("Wqkv", part) for part in "qkv")
            found |= dict(zip(names, np.array_split(tensor, 3), strict=True))
        else:
            found[name] = tensor
    weights = {k.removesuffix("weight"): v for k, v in found.items() if k.endswith("weight")}
    return {f"{k}bias": np.zeros(len(v), np.float32) for k, v in weights.items()} | found


def _head(config: Config) -> Head:
    poolings = {"cls": "first", "mean": "mean"}
    pooling = poolings[choice(config, "classifier_pooling", "cls", poolings)]
    activation = choice(config, "classifier_activation", "gelu")
    return Head("head.dense", activation, "head.norm", pooling=pooling)


def _residual(sublayer: Sublayer, x: States) -> States:
    """Applies pre-norm, except in the first attention, which follows the embeddings' norm."""

    def norm(x: States) -> States:
        return jnp.where(sublayer.follows_embeddings, x, sublayer.norm(x))

    return pre_norm(sublayer._replace(norm=norm), x)


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    base, reach = jnp.array(context.architecture.settings).reshape(2, -1)[:, context.number]
    frequencies = base ** -(jnp.arange(0, q.shape[-1], 2) / q.shape[-1])
    q, k = (rotate(x, context.positions, frequencies) for x in (q, k))
    near = jnp.abs(context.distances)[None] <= reach
    return jnp.where(near, dot_product(q, k, context), -jnp.inf)


FAMILY = Family(
    tables=("embeddings.tok_embeddings.weight",),
    positions=None,
    segments=None,
    embedding_norm="embeddings.norm",
    layer="layers.{}",
    parts=layer_parts(
        *("attn.q", "attn.k", "attn.v", "attn.Wo", "attn_norm", "mlp.Wi", "mlp.Wo", "mlp_norm")
    ),
    final_norm="final_norm",
    rewrite_tensors=_rewrite_tensors,
    activation=("hidden_activation", "gelu"),
    epsilon=lambda config: config.get("norm_eps", 1e-5),
    settings=_settings,
    head=_head,
    scores=_scores,
    residual=_residual,
    gated=True,
    learning_rate=5e-5,
)
