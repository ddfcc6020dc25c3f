"""BART (Lewis et al., 2020). Its classifier reads the last state of its decoder."""

from jaxrat.pretrained.family import (
    Config,
    Family,
    Head,
    causal_dot_product,
    forbid,
    layer_parts,
    require,
)


def _settings(config: Config) -> tuple[float, ...]:
    require(config, "tie_word_embeddings", True, usual=True)
    forbid(config, "normalize_before", "add_final_layer_norm", "static_position_embeddings")
    return ()


def _attention_parts(name: str) -> list[str]:
    return [*(f"{name}.{part}_proj" for part in ("q", "k", "v", "out")), f"{name}_layer_norm"]


def _stack(side: str) -> Family:
    """Returns the family of BART's "encoder" or "decoder"."""
    return Family(
        tables=("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"),
        positions=f"{side}.embed_positions.weight",
        segments=None,
        embedding_norm=f"{side}.layernorm_embedding",
        layer=f"{side}.layers.{{}}",
        parts=layer_parts(*_attention_parts("self_attn"), "fc1", "fc2", "final_layer_norm"),
        sizes=("d_model", f"{side}_layers", f"{side}_attention_heads", f"{side}_ffn_dim"),
        activation=("activation_function", "gelu"),
        epsilon=lambda config: 1e-5,
        table_scale=lambda config: config["d_model"] ** 0.5 if config.get("scale_embedding") else 1,
        first_position=lambda config: 2,
        settings=_settings,
    )


_CROSS_ATTENTION = layer_parts(*_attention_parts("encoder_attn"), prefix="cross_")
_HEAD = Head("classification_head.dense", output="classification_head.out_proj", pooling="last")
FAMILY = _stack("encoder")._replace(
    head=lambda config: _HEAD,
    decoder=_stack("decoder")._replace(
        parts={**_stack("decoder").parts, **_CROSS_ATTENTION}, scores=causal_dot_product
    ),
)
