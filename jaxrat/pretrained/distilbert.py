"""DistilBERT (Sanh et al., 2019)."""

from jaxrat.pretrained.family import Family

FAMILY = Family(
    layer="transformer.layer",
    parts=(
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    segments=None,
    sizes=("dim", "n_layers", "n_heads", "hidden_dim"),
    activation="activation",
    learning_rate=5e-5,
)
