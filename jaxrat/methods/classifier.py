"""The options that every model of a single text shares, and the networks that they build."""

import dataclasses
import re
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, FROZEN, Problem
from jaxrat.core.options import POSITIVE, Allowed, Condition, Conflict, Needs, one_of, option, rules
from jaxrat.core.types import Params
from jaxrat.methods.training import TrainingConfig
from jaxrat.nets.layers import POOLINGS, embed
from jaxrat.nets.network import Network, as_network
from jaxrat.nets.players import ENCODERS, Encoding, Predictor
from jaxrat.pretrained.snapshots import model_name_in
from jaxrat.pretrained.transformer import blank_weights
from jaxrat.pretrained.weights import split_weights

_ENCODER = Allowed(
    lambda name: name in ENCODERS or bool(model_name_in(name)),
    f"one of: {', '.join(ENCODERS)}, hf:MODEL",
)
TUNABLE_LAYERS = Allowed(
    lambda name: bool(re.fullmatch("none|all|[0-9]{1,4}", name)), "none, all or a number of layers"
)


def pretrained_model(config: Any) -> str | None:
    """Returns the name of the Hugging Face model that the config's `encoder` is, if it is one."""
    return model_name_in(config.encoder)


def tuned_layers(config: Any) -> int | None:
    """Returns how many top layers of a pretrained encoder learn, or None if all its weights do."""
    return None if config.finetune == "all" else int(config.finetune.replace("none", "0"))


def _encoders(settings: Any) -> set[str]:
    return {settings.encoder, getattr(settings, "selector_encoder", None) or settings.encoder}


_PRETRAINED = Condition(pretrained_model, "`encoder='hf:MODEL'`")
_CONVOLUTION = Condition(lambda s: "conv" in _encoders(s), "`encoder='conv'`")
_FROM_SCRATCH = Condition(
    lambda s: _encoders(s) & set(ENCODERS), "an `encoder` that is not pretrained"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(TrainingConfig):
    encoder: str = option("lstm", "The network that reads a text.", _ENCODER)
    kernel_size: int = option(
        5, "The number of words in a convolution's window.", POSITIVE, [_CONVOLUTION]
    )
    layer_norm: bool = option(False, "Whether to normalise the encoder's states.")
    finetune: str = option(
        "all",
        "Which layers of a pretrained `encoder` learn. A number counts from the top.",
        TUNABLE_LAYERS,
        needs=[_PRETRAINED],
        before="all",
    )

    RULES = rules(Needs(_FROM_SCRATCH, ["hidden_size"]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(EncoderConfig):
    pooling: str = option(
        "max",
        "How the predictor sums up its states. With the value model, it does as the pretrained "
        "`encoder` does.",
        one_of([*POOLINGS, "model"]),
    )
    masking: str = option(
        "mask",
        "Whether a pretrained `encoder` sees a dropped word as its `mask` token, or it is `cut`.",
        one_of(["mask", "cut"]),
        needs=[_PRETRAINED],
        before="mask",
    )

    RULES = rules(
        Conflict(
            lambda c: c.pooling == "final" and c.encoder not in ("lstm", "gru", "rcnn"),
            "`encoder={config.encoder!r}` has no final states. Choose another `pooling`.",
        ),
        Conflict(
            lambda c: c.pooling == "model" and not pretrained_model(c),
            "`pooling='model'` needs `encoder='hf:MODEL'`.",
        ),
    )


def make_encoding(config: EncoderConfig, problem: Problem) -> Encoding:
    """Returns the settings of the config's encoder. Some configs lack `masking` or `dropout_on`."""
    return Encoding(
        problem.pretrained or config.encoder,
        config.hidden_size,
        config.kernel_size,
        config.layer_norm,
        config.dropout,
        tuned=tuned_layers(config),
        cuts=getattr(config, "masking", None) == "cut",
        drops_states=getattr(config, "dropout_on", None) == "states",
    )


def make_predictor(config: Any, problem: Problem) -> Network:
    """Returns the predictor of a config that has the options of `ClassifierConfig`."""
    predictor = Predictor(make_encoding(config, problem), problem.logits, config.pooling)
    return as_network(predictor, config.precision)


def blank_vectors(encoding: Encoding, problem: Problem, batch: Batch) -> Any:
    """Returns placeholder inputs, from which Flax infers the shapes of the weights."""
    params: Params = {EMBEDDINGS: jnp.zeros((1, problem.embedding_size))}
    if problem.pretrained:
        params[FROZEN] = split_weights(blank_weights(problem.pretrained), encoding.tuned)[0]
    return encoding.embed(params, batch)


def word_vectors(params: Params, batch: Batch) -> Float[Array, "texts units size"]:
    """Returns each word's vector from the run's table, and zeros for padding."""
    return batch.packing.unpack(embed(params[EMBEDDINGS], batch))
