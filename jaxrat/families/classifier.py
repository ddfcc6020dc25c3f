"""The hyperparameters that every model of a single text shares, and what they build."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Params, Problem
from jaxrat.core.options import POSITIVE, Allowed, one_of, option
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


# Table 5 of Bastings et al. (2019). The epochs, schedule and clipping come from their code.
PAPER = {
    "epochs": 25,
    "batch_size": 25,
    "learning_rate": 2e-4,
    "schedule": "plateau",
    "weight_decay": 1e-6,
    "clip_norm": 5.0,
    "average_decay": 0.0,
    "hidden_size": 150,
    "pooling": "final",
    "dropout": 0.5,
    "normalize_embeddings": False,
}
# Their table 4, for beer ratings.
PAPER_BEER = {
    "epochs": 100,
    "batch_size": 256,
    "learning_rate": 4e-4,
    "schedule": "exponential",
    "encoder": "rcnn",
    "hidden_size": 200,
    "dropout": 0.2,
}
TOY = {
    "epochs": 8,
    "learning_rate": 5e-3,
    "hidden_size": 32,
    "dropout": 0.4,
    "average_decay": 0.0,
}
# For texts of hundreds of words.
LONG = {
    "epochs": 4,
    "batch_size": 32,
    "learning_rate": 6e-3,
    "encoder": "conv",
    "hidden_size": 32,
    "kernel_size": 3,
    "principal_components": 100,
    "dropout": 0.1,
    "average_decay": 0.99,
}
# For `encoder='hf:MODEL'`. It comes after a method's own recipes, as far as the method has options.
FINE_TUNING = {
    "epochs": 3,
    "teacher_epochs": 3,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "dropout": 0.1,
    "average_decay": 0.0,
    "pooling": "mean",
    "selector_encoder": None,
    "train_embeddings": False,
    "warmup": 0.0,  # A target near 1 opens a transformer's gates so far that none closes again.
    "embedding_radius": 0.5,  # At the BiLSTM's, SEAT's student gives up and predicts one class.
}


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
