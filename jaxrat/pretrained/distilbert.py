"""DistilBERT (Sanh et al., 2019)."""

from jaxrat.pretrained.family import Family, Head, layer_parts

FAMILY = Family(
    segments=None,
    layer="transformer.layer.{}",
    parts=layer_parts(
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    sizes=("dim", "n_layers", "n_heads", "hidden_dim"),
    activation=("activation", "gelu"),
    epsilon=lambda config: 1e-12,
    head=lambda config: Head("pre_classifier", "relu"),
    learning_rate=5e-5,
)
