"""BERT (Devlin et al., 2019)."""

from jaxrat.pretrained.family import Family

FAMILY = Family(
    sizes=("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    activation="hidden_act",
    layer="encoder.layer",
    parts=(
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    ),
    segments="embeddings.token_type_embeddings.weight",
)
