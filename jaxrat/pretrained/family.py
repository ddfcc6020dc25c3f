"""How a family of Hugging Face models names its weights, and where it departs from BERT."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.method import Architecture

PARTS = ("query", "key", "value", "merge", "merge_norm", "widen", "shrink", "shrink_norm")

Heads = Float[Array, "heads width head_size"]
Scores = Float[Array, "heads width width"]
Tensors = dict[str, np.ndarray]
Extras = Mapping[str, tuple[str, tuple[int, ...]]]  # By our name: the family's, and the shape.


class Context(NamedTuple):
    """What a layer's attention may depend on, beside its queries and keys."""

    architecture: Architecture
    weights: Any  # Those outside the layers.
    project: Callable[[str, Array], Heads]  # By the layer's "query" or "key".
    number: Int[Array, ""]  # The layer's, from 0.
    positions: Int[Array, " width"]

    @property
    def distances(self) -> Int[Array, "width width"]:
        """How far each query comes after each key."""
        return self.positions[:, None] - self.positions[None]


def dot_product(q: Heads, k: Heads, context: Context) -> Scores:
    return q @ k.mT / q.shape[-1] ** 0.5


class Head(NamedTuple):
    """A sequence classifier's layers, after the encoder. The defaults are BERT's."""

    dense: str = "pooler.dense"
    activation: Callable[[Array], Array] = jnp.tanh
    norm: str | None = None
    output: str = "classifier"
    needs: Mapping[str, Any] = {}  # What the config must say of it, if it says anything.


def gelu(x: Array) -> Array:
    return x * ((1 + jax.lax.erf(x * 0.5**0.5)) / 2)  # jax.nn.gelu takes twice as long.


class Family(NamedTuple):
    """The defaults are BERT's."""

    layer: str = "encoder.layer"  # The prefix of a layer's weights.
    parts: tuple[str, ...] = (  # The names of `PARTS` in a layer.
        *("attention.self.query", "attention.self.key", "attention.self.value"),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    )
    table: str = "embeddings.word_embeddings.weight"
    norm: str = "embeddings.LayerNorm"
    segments: str | None = "embeddings.token_type_embeddings.weight"
    first_position: int | None = 0  # Its row in the table of positions, if there is such a table.
    # The config's keys for the first four fields of `Architecture`, and for others.
    sizes: tuple[str, ...] = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    )
    activation: str = "hidden_act"
    epsilon: tuple[str, float] = ("layer_norm_eps", 1e-12)
    # From the config to `Architecture.settings`. It raises `Unsupported` for a variant.
    settings: Callable[[Mapping[str, Any]], tuple[float, ...]] = lambda config: ()
    extras: Callable[[Architecture], Extras] = lambda architecture: {}
    regular: Callable[[Tensors, Architecture], Tensors] = lambda tensors, _: tensors
    scores: Callable[[Heads, Heads, Context], Scores] = dot_product
    norms_first: bool = False  # Before each sublayer and at the end, instead of after each.
    gated: bool = False  # Whether the feed-forward layer is a GeGLU (Shazeer, 2020).
    head: Head = Head()
    learning_rate: float = 3e-5  # For fine-tuning a model whose states have 768 numbers.


class Unsupported(Exception):
    """Its argument finishes a sentence that begins with the model's name."""


def require(config: Mapping[str, Any], name: str, needed: Any, usual: Any = None) -> None:
    """`usual` is what `transformers` takes if the config is silent."""
    if (found := config.get(name, usual)) != needed:
        raise Unsupported(f"has {name}={found!r}, where jaxrat needs {needed!r}")
