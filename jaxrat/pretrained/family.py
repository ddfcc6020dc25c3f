"""Describes a family of Hugging Face models: its weights' names, and the blocks it is built of."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.method import Architecture

States = Float[Array, "width size"]


def _gelu(x: Array) -> Array:
    return x * ((1 + jax.lax.erf(x * 0.5**0.5)) / 2)  # jax.nn.gelu takes twice as long.


def _tanh_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # The keys are those of config.json.
    **dict.fromkeys(("gelu", "gelu_python"), _gelu),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), _tanh_gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


def dense(weights: Any, x: States) -> States:
    product = x @ weights["weight"].T
    return product + weights["bias"][None] if "bias" in weights else product


def layer_norm(weights: Any, x: States, epsilon: float) -> States:
    centred = x - x.mean(-1, keepdims=True)
    standard = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + epsilon)
    return standard * weights["weight"][None] + weights["bias"][None]


class Sublayer(NamedTuple):
    """An attention or a feed-forward network, with its norm.

    `change` computes the sublayer's output, and `skip` the residual that the output is added to.
    """

    change: Callable[[States], States]
    norm: Callable[[States], States]
    skip: Callable[[States], States]
    follows_embeddings: Bool[Array, ""]


def post_norm(sublayer: Sublayer, x: States) -> States:
    return sublayer.norm(sublayer.skip(x) + sublayer.change(x))


def pre_norm(sublayer: Sublayer, x: States) -> States:
    return sublayer.skip(x) + sublayer.change(sublayer.norm(x))


Config = Mapping[str, Any]  # A model's config.json.
Heads = Float[Array, "heads width head_size"]
Scores = Float[Array, "heads width width"]
Tensors = dict[str, np.ndarray]
Extras = Mapping[str, tuple[str, tuple[int, ...]]]  # Maps our name to the saved name and the shape.


class Context(NamedTuple):
    """What a layer's attention may depend on, beside its queries and keys."""

    architecture: Architecture
    weights: Any  # The weights outside the layers.
    project: Callable[[str, Array], Heads]  # Applies the layer's "query" or "key" projection.
    number: Int[Array, ""]  # The layer's number, from 0.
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

    `pooling` takes the state of a text's "first" or "last" piece, or the "mean" of them all.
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
    """What sets a family of transformers apart. The defaults are BERT's.

    A field that is a function of the config raises `Unsupported` for a variant that jaxrat lacks.
    `rewrite_tensors` rewrites saved tensors into the layout that `parts` describes.
    """

    # The names of the weights.
    # Any of these tied tables may be the saved one.
    tables: tuple[str, ...] = ("embeddings.word_embeddings.weight",)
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
    rewrite_tensors: Callable[[Tensors, Architecture], Tensors] = lambda tensors, _: tensors

    # How the config is read. `sizes` are its keys for the first four fields of `Architecture`.
    sizes: tuple[str, ...] = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    )
    activation: tuple[str, str] = ("hidden_act", "gelu")  # The key, and its default.
    epsilon: Callable[[Config], float] = lambda config: config.get("layer_norm_eps", 1e-12)
    projected_size: Callable[[Config], int | None] = lambda config: None
    table_scale: Callable[[Config], float] = lambda config: 1.0
    # The row of `positions` for a text's first piece.
    first_position: Callable[[Config], int] = lambda config: 0
    settings: Callable[[Config], tuple[float, ...]] = lambda config: ()
    head: Callable[[Config], Head] = lambda config: Head()

    # The computation.
    skips_padding: bool = False  # Whether padding within a text takes no position.
    saved_layers: Callable[[Architecture], Sequence[int]] = lambda sizes: range(sizes.layers)
    scores: Callable[[Heads, Heads, Context], Scores] = dot_product
    norm: Callable[[Any, States, float], States] = layer_norm
    residual: Callable[[Sublayer, States], States] = post_norm
    gated: bool = False  # Whether the feed-forward layer is a GLU (Shazeer, 2020).
    decoder: "Family | None" = None  # A decoder reads the text again, and attends to the encoder.
    learning_rate: float = 3e-5  # The rate for fine-tuning a model of hidden size 768.


BERT = Family()  # Devlin et al. (2019). MiniLM and E5 are BERTs too.


class Unsupported(Exception):
    """A model that jaxrat cannot run. The argument is the sentence after the model's name."""


def require(config: Config, name: str, needed: Any, usual: Any = None) -> None:
    """Refuses a setting that is not the `needed` value. `usual` is its default in transformers."""
    if (found := config.get(name, usual)) != needed:
        raise Unsupported(f"has {name}={found!r}, where jaxrat needs {needed!r}")


def forbid(config: Config, *names: str) -> None:
    """Refuses a config that turns on any of these settings."""
    for name in filter(config.get, names):
        raise Unsupported(f"has {name}={config[name]!r}, which jaxrat does not apply")


def choice(config: Config, name: str, usual: str, known: Collection[str] = ACTIVATIONS) -> str:
    """Returns a setting's value, which must be `known`. By default it names an activation."""
    if (found := config.get(name, usual)) not in known:
        raise Unsupported(f"has {name}={found!r}, where jaxrat needs one of: {', '.join(known)}")
    return found
