"""Qwen2 (Yang et al., 2024) and Qwen3 (Yang et al., 2025), whose later layers may have a window."""

from jaxrat.pretrained.decoders import llama
from jaxrat.pretrained.decoders.family import HEAD_NORMS, DecoderFamily, sliding_layers
from jaxrat.pretrained.family import Config


def _windows(config: Config) -> list[int | None]:
    window = config["sliding_window"] if config.get("use_sliding_window") else None
    sliding = sliding_layers(config, lambda number: number >= config["max_window_layers"])
    return [window if slides else None for slides in sliding]


_DEFAULTS = llama.DEFAULTS | {
    "max_position_embeddings": 32_768,
    "max_window_layers": 28,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
}
QWEN2 = DecoderFamily(_DEFAULTS, windows=_windows)
QWEN3 = QWEN2._replace(defaults=_DEFAULTS | {"head_dim": 128}, parts={**QWEN2.parts, **HEAD_NORMS})
