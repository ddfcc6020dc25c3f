"""The hyperparameters that every model of a single text shares, and what they build."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Problem
from jaxrat.core.options import POSITIVE, Allowed, one_of, option
from jaxrat.core.types import Params
from jaxrat.errors import JaxratError
from jaxrat.families.training import TrainingConfig
from jaxrat.nets.embedding import embed
from jaxrat.nets.network import Network, as_network
from jaxrat.nets.players import ENCODERS, Encoding, Predictor
from jaxrat.nets.pooling import POOLINGS

_ENCODER = Allowed(
    lambda name: name in ENCODERS or (name.startswith("hf:") and name != "hf:"),
    f"one of: {', '.join(ENCODERS)}, hf:MODEL",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(TrainingConfig):
    encoder: str = option("lstm", "The network that reads a text.", _ENCODER)
    kernel_size: int = option(5, "Words in a filter's window.", POSITIVE, needs=("encoder", "conv"))
    layer_norm: bool = option(False, "Whether to normalise the encoder's states.")

    def pretrained(self) -> str | None:
        return self.encoder.removeprefix("hf:") if self.encoder.startswith("hf:") else None

    def unused_options(self) -> dict[str, str]:
        sized = {"hidden_size": "an `encoder` that is not pretrained"} if self.pretrained() else {}
        return super().unused_options() | sized

    def encoding(self, problem: Problem) -> Encoding:
        sizes = self.hidden_size, self.kernel_size
        return Encoding(problem.pretrained or self.encoder, *sizes, self.layer_norm, self.dropout)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(EncoderConfig):
    pooling: str = option("max", "How the predictor sums up its states.", one_of(POOLINGS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling == "final" and self.encoder not in ("lstm", "gru", "rcnn"):
            raise JaxratError(
                f"`encoder={self.encoder!r}` has no final states. Choose another `pooling`."
            )


def make_predictor(config: ClassifierConfig, problem: Problem) -> Network:
    return as_network(
        Predictor(config.encoding(problem), problem.logits, config.pooling), config.precision
    )


def blank_vectors(encoding: Encoding, problem: Problem, batch: Batch) -> Float[Array, "..."]:
    """What Flax needs to see to shape the weights."""
    return encoding.embed(jnp.zeros((1, problem.embedding_size)), batch)


def word_vectors(params: Params, batch: Batch) -> Float[Array, "texts units size"]:
    """Each word's vector from the run's table, and zeros for padding."""
    return batch.packing.unpack(embed(params[EMBEDDINGS], batch))
