"""GPT-2 (Radford et al., 2019). It has a table of positions, and layer norms with biases."""

import numpy as np

from jaxrat.pretrained.decoders.family import DecoderFamily
from jaxrat.pretrained.family import Config, Tensors, layer_norm, layer_parts

_SETTINGS = {  # Each of GPT-2's settings has Llama's name for it, and a default.
    "n_embd": ("hidden_size", 768),
    "n_layer": ("num_hidden_layers", 12),
    "n_head": ("num_attention_heads", 12),
    "n_positions": ("max_position_embeddings", 1024),
    "activation_function": ("hidden_act", "gelu_new"),
    "layer_norm_epsilon": ("rms_norm_eps", 1e-5),
}


def _rename(config: Config) -> Config:
    found = {ours: config.get(theirs, usual) for theirs, (ours, usual) in _SETTINGS.items()}
    inner_size = config.get("n_inner") or 4 * found["hidden_size"]
    return {**config, **found, "intermediate_size": inner_size}


def _rewrite_tensors(tensors: Tensors) -> Tensors:
    """Transposes the weights, which GPT-2 saves as [inputs, outputs], and splits the fused ones."""
    found: Tensors = {}
    for name, tensor in tensors.items():
        tensor = tensor.T if ".c_" in name else tensor
        if ".c_attn." in name:
            names = (name.replace("c_attn", part) for part in "qkv")
            found |= dict(zip(names, np.array_split(tensor, 3), strict=True))
        else:
            found[name] = tensor
    return found


def _score_scales(config: Config) -> list[float]:
    scale = config["head_dim"] ** -0.5 if config.get("scale_attn_weights", True) else 1.0
    by_depth = config.get("scale_attn_by_inverse_layer_idx")
    return [scale / (1 + n if by_depth else 1) for n in range(config["num_hidden_layers"])]


FAMILY = DecoderFamily(
    {"tie_word_embeddings": True},
    _rename,
    table="wte",
    positions="wpe",
    layer="h.{}",
    parts=layer_parts(
        *("attn.q", "attn.k", "attn.v", "attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2")
    ),
    final_norm="ln_f",
    rewrite_tensors=_rewrite_tensors,
    norm=layer_norm,
    gated=False,
    score_scales=_score_scales,
)
