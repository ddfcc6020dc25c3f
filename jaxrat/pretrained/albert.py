"""ALBERT (Lan et al., 2020). Its layers share their weights, and its embeddings are narrow."""

from jaxrat.core.method import Architecture
from jaxrat.pretrained.family import Config, Family, Head, layer_parts, require


def _settings(config: Config) -> tuple[float, ...]:
    """Returns the number of groups, each a run of layers that share their weights."""
    require(config, "inner_group_num", 1, usual=1)
    return (int(config.get("num_hidden_groups", 1)),)


def _groups(sizes: Architecture) -> list[int]:
    return [int(number / (sizes.layers / sizes.settings[0])) for number in range(sizes.layers)]


FAMILY = Family(
    projection="encoder.embedding_hidden_mapping_in",
    layer="encoder.albert_layer_groups.{}.albert_layers.0",
    parts=layer_parts(
        *(f"attention.{name}" for name in ("query", "key", "value", "dense", "LayerNorm")),
        *("ffn", "ffn_output", "full_layer_layer_norm"),
    ),
    activation=("hidden_act", "gelu_new"),
    projected_size=lambda config: int(config.get("embedding_size", 128)),
    settings=_settings,
    head=lambda config: Head("pooler"),
    saved_layers=_groups,
    learning_rate=2e-5,
)
