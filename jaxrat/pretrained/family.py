"""How a family of Hugging Face models names its weights, and where it departs from BERT."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.method import Architecture
from jaxrat.pretrained.blocks import ACTIVATIONS, States, Sublayer, layer_norm, post_norm

Config = Mapping[str, Any]  # A model's config.json.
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


def causal_dot_product(q: Heads, k: Heads, context: Context) -> Scores:
    return jnp.where(context.distances[None] >= 0, dot_product(q, k, context), -jnp.inf)


class Head(NamedTuple):
    """A sequence classifier's last layers, and their weights' names. The defaults are BERT's.

    Its `pooling` takes the state of a text's "first" or "last" piece, or the "mean" of them all.
    """

    dense: str = "pooler.dense"
    activation: str = "tanh"
    norm: str | None = None
    output: str = "classifier"
    pooling: str = "first"


def layer_parts(*names: str, prefix: str = "") -> dict[str, str]:
    """Pairs our names for the weights of a layer with a family's `names`, in this order."""
    ours = ("query", "key", "value", "merge", "merge_norm", "widen", "shrink", "shrink_norm")
    return {prefix + part: name for part, name in zip(ours, names, strict=False)}


class Family(NamedTuple):
    """The defaults are BERT's. A function of the config raises `Unsupported` for a variant."""

    # The names of the weights.
    tables: tuple[str, ...] = ("embeddings.word_embeddings.weight",)  # Any of these tied tables.
    positions: str | None = "embeddings.position_embeddings.weight"
    segments: str | None = "embeddings.token_type_embeddings.weight"
    embedding_norm: str = "embeddings.LayerNorm"
    projection: str | None = None  # It maps the normed embeddings to the size of the states.
    layer: str = "encoder.layer.{}"
    parts: Mapping[str, str] = layer_parts(
        *("attention.self.query", "attention.self.key", "attention.self.value"),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    )
    final_norm: str | None = None
    extras: Callable[[Architecture], Extras] = lambda architecture: {}
    regular: Callable[[Tensors, Architecture], Tensors] = lambda tensors, _: tensors

    # How the config is read. `sizes` are its keys for the first four fields of `Architecture`.
    sizes: tuple[str, ...] = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    )
    activation: tuple[str, str] = ("hidden_act", "gelu")  # The key, and its default.
    epsilon: Callable[[Config], float] = lambda config: config.get("layer_norm_eps", 1e-12)
    projected_size: Callable[[Config], int | None] = lambda config: None
    table_scale: Callable[[Config], float] = lambda config: 1.0
    first_position: Callable[[Config], int] = lambda config: 0  # Its row in `positions`.
    settings: Callable[[Config], tuple[float, ...]] = lambda config: ()
    head: Callable[[Config], Head] = lambda config: Head()

    # The computation.
    skips_padding: bool = False  # Whether padding within a text takes no position.
    saved_layers: Callable[[Architecture], Sequence[int]] = lambda sizes: range(sizes.layers)
    scores: Callable[[Heads, Heads, Context], Scores] = dot_product
    norm: Callable[[Any, States, float], States] = layer_norm
    residual: Callable[[Sublayer, States], States] = post_norm
    gated: bool = False  # Whether the feed-forward layer is a GLU (Shazeer, 2020).
    decoder: "Family | None" = None  # It reads the text again, and attends to the encoder's states.
    learning_rate: float = 3e-5  # For fine-tuning a model whose states have 768 numbers.


class Unsupported(Exception):
    """Its argument finishes a sentence that begins with the model's name."""


def require(config: Config, name: str, needed: Any, usual: Any = None) -> None:
    """`usual` is what `transformers` takes if the config is silent."""
    if (found := config.get(name, usual)) != needed:
        raise Unsupported(f"has {name}={found!r}, where jaxrat needs {needed!r}")


def forbid(config: Config, *names: str) -> None:
    """Refuses a config that turns on any of these settings."""
    for name in filter(config.get, names):
        raise Unsupported(f"has {name}={config[name]!r}, which jaxrat does not apply")


def choice(config: Config, name: str, usual: str, known: Collection[str] = ACTIVATIONS) -> str:
    """The value of a setting that must be a `known` one. By default it names an activation."""
    if (found := config.get(name, usual)) not in known:
        raise Unsupported(f"has {name}={found!r}, where jaxrat needs one of: {', '.join(known)}")
    return found
