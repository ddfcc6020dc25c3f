"""The hyperparameters that every text classifier here shares, and what they build."""

import dataclasses

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxrat.batch import Batch
from jaxrat.errors import JaxratError
from jaxrat.methods.base import EMBEDDINGS, Problem
from jaxrat.methods.plateau import halve_on_plateau
from jaxrat.nets.players import ENCODERS, Encoding, Network, Predictor, as_network
from jaxrat.nets.pooling import POOLINGS
from jaxrat.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE, Options, one_of, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(Options):
    epochs: int = option(7, "Passes over the training split.", POSITIVE)
    batch_size: int = option(25, "Texts in a training batch.", POSITIVE)
    learning_rate: float = option(3e-3, "Adam's first learning rate.", POSITIVE)
    schedule: str = option(
        "cosine",
        "How the learning rate falls. `plateau` halves it when the dev loss stalls.",
        one_of(["cosine", "plateau", "constant"]),
    )
    weight_decay: float = option(1e-6, "L2 weight, added to the gradient.", NOT_NEGATIVE)
    clip_norm: float = option(5.0, "Largest global norm of a gradient. 0: any.", NOT_NEGATIVE)
    average_decay: float = option(
        0.998, "Decay of the weights' moving average, which is what predicts. 0: none.", BELOW_ONE
    )
    encoder: str = option("lstm", "The network that reads a text.", one_of(ENCODERS))
    hidden_size: int = option(
        150, "Size of the encoder's state in each direction, or its number of filters.", POSITIVE
    )
    kernel_size: int = option(5, "Words in a filter's window.", POSITIVE, needs=("encoder", "conv"))
    layer_norm: bool = option(False, "Whether to normalise the encoder's states.")
    pooling: str = option("max", "How the predictor sums up its states.", one_of(POOLINGS))
    dropout: float = option(0.5, "Dropout on word vectors and before the output.", BELOW_ONE)
    train_embeddings: bool = option(
        False, "Whether the word vectors learn too. They do with --embeddings=random."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.encoder, self.pooling) == ("conv", "final"):
            raise JaxratError("--encoder=conv has no final states. Choose another --pooling.")

    @property
    def encoding(self) -> Encoding:
        sizes = self.hidden_size, self.kernel_size
        return Encoding(self.encoder, *sizes, self.layer_norm, self.dropout)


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


def make_predictor(config: ClassifierConfig, problem: Problem) -> Network:
    return as_network(Predictor(config.encoding, problem.classes, config.pooling))


def make_optimizer(config: ClassifierConfig, problem: Problem) -> optax.GradientTransformation:
    """Adam with PyTorch's weight decay, which joins the gradient after clipping. Not AdamW."""
    rate: optax.ScalarOrSchedule = config.learning_rate
    if config.schedule == "cosine":
        steps = config.epochs * problem.steps_per_epoch
        rate = optax.cosine_decay_schedule(config.learning_rate, steps)
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.add_decayed_weights(config.weight_decay),
        optax.adam(rate),
        halve_on_plateau() if config.schedule == "plateau" else optax.identity(),
    )


def trained_players(config: ClassifierConfig, *players: str) -> tuple[str, ...]:
    return (*players, EMBEDDINGS) if config.train_embeddings else players


def blank_vectors(problem: Problem, batch: Batch) -> Float[Array, "steps lanes size"]:
    """What Flax needs to see to shape the weights."""
    return jnp.zeros((*batch.packing.sources.shape, problem.embedding_size))
