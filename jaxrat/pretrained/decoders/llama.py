"""Llama (Touvron et al., 2023), which SmolLM2 is too, and Mistral (Jiang et al., 2023)."""

from jaxrat.pretrained.decoders.family import DecoderFamily, sliding_layers

DEFAULTS = {
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "tie_word_embeddings": False,
}
LLAMA = DecoderFamily(DEFAULTS)
MISTRAL = DecoderFamily(
    DEFAULTS
    | {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    windows=lambda config: [
        config["sliding_window"] if slides else None
        for slides in sliding_layers(config, lambda _: True)
    ],
)
