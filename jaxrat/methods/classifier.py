"""The hyperparameters that every model of a single text shares, and what they build."""

import dataclasses
import re
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, FROZEN, Problem
from jaxrat.core.options import POSITIVE, Allowed, one_of, option
from jaxrat.core.types import Params
from jaxrat.errors import JaxratError
from jaxrat.methods.training import TrainingConfig
from jaxrat.nets.embedding import embed
from jaxrat.nets.network import Network, as_network
from jaxrat.nets.players import ENCODERS, Encoding, Predictor
from jaxrat.nets.pooling import POOLINGS
from jaxrat.pretrained.transformer import blank_weights
from jaxrat.pretrained.weights import split_weights

_ENCODER = Allowed(
    lambda name: name in ENCODERS or (name.startswith("hf:") and name != "hf:"),
    f"one of: {', '.join(ENCODERS)}, hf:MODEL",
)
LAYERS = Allowed(
    lambda name: bool(re.fullmatch("none|all|[0-9]{1,4}", name)), "none, all or a number of layers"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(TrainingConfig):
    encoder: str = option("lstm", "The network that reads a text.", _ENCODER)
    kernel_size: int = option(5, "Words in a filter's window.", POSITIVE, needs=("encoder", "conv"))
    layer_norm: bool = option(False, "Whether to normalise the encoder's states.")
    finetune: str = option(
        "all",
        "Which layers of a pretrained `encoder` learn: none, all, or a number of the top ones.",
        LAYERS,
        before="all",
    )

    def tuned(self) -> int | None:
        return None if self.finetune == "all" else int(self.finetune.replace("none", "0"))

    def pretrained(self) -> str | None:
        return self.encoder.removeprefix("hf:") if self.encoder.startswith("hf:") else None

    def unused_options(self) -> dict[str, str]:
        sized = {"hidden_size": "an `encoder` that is not pretrained"}
        own = dict.fromkeys(("finetune", "masking"), "`encoder='hf:MODEL'`")
        return super().unused_options() | (sized if self.pretrained() else own)

    def encoding(self, problem: Problem) -> Encoding:
        sizes = self.hidden_size, self.kernel_size
        own = Encoding(problem.pretrained or self.encoder, *sizes, self.layer_norm, self.dropout)
        return own._replace(tuned=self.tuned())


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(EncoderConfig):
    pooling: str = option(
        "max",
        "How the predictor sums up its states. The value model copies a pretrained `encoder`.",
        one_of([*POOLINGS, "model"]),
    )
    masking: str = option(
        "mask",
        "Whether a pretrained `encoder` sees a dropped word as its `mask` token, or it is `cut`.",
        one_of(["mask", "cut"]),
        before="mask",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling == "final" and self.encoder not in ("lstm", "gru", "rcnn"):
            raise JaxratError(
                f"`encoder={self.encoder!r}` has no final states. Choose another `pooling`."
            )
        if self.pooling == "model" and not self.pretrained():
            raise JaxratError("`pooling='model'` needs `encoder='hf:MODEL'`.")

    def encoding(self, problem: Problem) -> Encoding:
        return super().encoding(problem)._replace(cuts=self.masking == "cut")


def make_predictor(config: ClassifierConfig, problem: Problem) -> Network:
    return as_network(
        Predictor(config.encoding(problem), problem.logits, config.pooling), config.precision
    )


def blank_vectors(encoding: Encoding, problem: Problem, batch: Batch) -> Any:
    """What Flax needs to see to shape the weights."""
    params: Params = {EMBEDDINGS: jnp.zeros((1, problem.embedding_size))}
    if problem.pretrained:
        params[FROZEN] = split_weights(blank_weights(problem.pretrained), encoding.tuned)[0]
    return encoding.embed(params, batch)


def word_vectors(params: Params, batch: Batch) -> Float[Array, "texts units size"]:
    """Each word's vector from the run's table, and zeros for padding."""
    return batch.packing.unpack(embed(params[EMBEDDINGS], batch))
