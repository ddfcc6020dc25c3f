"""DistilBERT (Sanh et al., 2019)."""

import jax

from jaxrat.pretrained.family import Family, Head

FAMILY = Family(
    layer="transformer.layer",
    parts=(
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    segments=None,
    sizes=("dim", "n_layers", "n_heads", "hidden_dim"),
    activation="activation",
    head=Head("pre_classifier", jax.nn.relu),
    learning_rate=5e-5,
)
