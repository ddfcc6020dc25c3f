"""The text model of Gemma 3 (Gemma Team, 2025). Five of every six layers have a sliding window."""

import numpy as np

from jaxrat.pretrained.decoders import llama
from jaxrat.pretrained.decoders.family import (
    HEAD_NORMS,
    DecoderFamily,
    each_layer,
    join_gate_and_up,
    sliding_layers,
)
from jaxrat.pretrained.family import Config, Tensors, forbid

_DEFAULTS = llama.DEFAULTS | {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "rope_local_base_freq": 10_000.0,
    "rope_theta": 1_000_000.0,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "tie_word_embeddings": True,
}


def _rename(config: Config) -> Config:
    """Returns the text model's settings, which a Gemma that also sees images keeps apart."""
    config = {**config, **(config.get("text_config") or {})}
    forbid(config, "attn_logit_softcapping", "final_logit_softcapping")
    forbid(config, "use_bidirectional_attention")
    return config | {"hidden_act": config["hidden_activation"]}


def _sliding(config: Config) -> list[bool]:
    return sliding_layers(config, lambda n: (n + 1) % config["sliding_window_pattern"] > 0)


def _rotary(config: Config) -> list[Config]:
    by_kind = config.get("rope_parameters") or {}
    local = {"rope_theta": config["rope_local_base_freq"]}
    local |= by_kind.get("sliding_attention") or {}
    full = {"rope_theta": config["rope_theta"]} | (by_kind.get("full_attention") or {})
    full |= config.get("rope_scaling") or {}
    return [local if slides else full for slides in _sliding(config)]


def _rewrite_tensors(tensors: Tensors) -> Tensors:
    """Adds the 1 that Gemma leaves out of its norms' weights."""
    norms = {k: 1 + v.astype(np.float32) for k, v in tensors.items() if k.endswith("norm.weight")}
    return join_gate_and_up(tensors) | norms


FAMILY = DecoderFamily(
    _DEFAULTS,
    _rename,
    parts={
        **llama.LLAMA.parts,
        **HEAD_NORMS,
        "merged_norm": "post_attention_layernorm",
        "shrink_norm": "pre_feedforward_layernorm",
        "shrunk_norm": "post_feedforward_layernorm",
    },
    rewrite_tensors=_rewrite_tensors,
    table_scale=lambda config: config["hidden_size"] ** 0.5,
    windows=lambda config: [config["sliding_window"] if s else None for s in _sliding(config)],
    rotary=_rotary,
    score_scales=lambda config: each_layer(config, config["query_pre_attn_scalar"] ** -0.5),
)
