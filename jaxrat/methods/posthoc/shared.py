"""What the explainers of a black box share: they keep the k units that they score highest.

L2X, VIBI and AIL also share an approximator, which mimics the black box from the kept units.
"""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrat import samplers
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.functions import FUNCTION
from jaxrat.core.method import EMBEDDINGS, Attribute, Method, Output, Problem
from jaxrat.core.options import (
    POSITIVE,
    Condition,
    Needs,
    check_config,
    never,
    one_of,
    option,
    rules,
)
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.data.input_kinds import IMAGES
from jaxrat.methods.rationale.options import temperature_option
from jaxrat.methods.training import TrainingConfig
from jaxrat.nets.network import Network, as_network
from jaxrat.nets.posthoc import (
    BagOfWords,
    ImageCNN,
    PixelConvolutions,
    PixelPerceptron,
    PixelSlopes,
    TextCNN,
    TextExplainer,
)
from jaxrat.objectives.l2x import concrete_max, l2x_loss
from jaxrat.objectives.objective import Outputs
from jaxrat.pretrained.snapshots import model_name_in

IN_MEMORY = "<function>"


def is_pretrained(black_box: object) -> bool:
    return model_name_in(black_box) is not None


def is_function(black_box: str | None) -> bool:
    """Returns whether a run only calls the black box, and keeps no copy. Hub models count."""
    named = bool(black_box and FUNCTION.fullmatch(black_box))
    return named or black_box == IN_MEMORY or is_pretrained(black_box)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PosthocConfig:
    black_box: str | None = option(
        None,
        "The model to explain: a finished run's folder, MODULE:FUNCTION, or hf:MODEL. With "
        "hf:MODEL, your file needs no labels. Without this option, the paper's CNN is trained "
        "once for the task.",
    )
    black_box_classes: str | None = option(
        None,
        "The classes in the order of a black-box function's columns, as in spam,ham. "
        "Without it, the function's `classes_` give the order, or else the task does.",
        needs=[Condition(lambda s: is_function(s.black_box), "a `black_box` that is a function")],
        before=None,
    )
    k: int = option(5, "The number of words or pixels that an explainer keeps.", POSITIVE)

    RULES = rules(
        Needs(never("a method that makes its own predictions"), ["faithfulness_examples", "ignore"])
    )

    def __post_init__(self) -> None:
        check_config(self)


def sample_option() -> Any:
    description = "The number of examples that cxplain learns from, or that lime is scored on."
    return option(1000, description, POSITIVE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainerConfig(PosthocConfig, TrainingConfig):
    pixel_scorer: str = option(
        "slopes",
        "What scores an image: two `slopes` for each pixel, or the paper's `convolutions`.",
        one_of(["slopes", "convolutions"]),
        needs=[Condition(lambda s: s.dataset.input_kind is IMAGES, "a `task` of images")],
    )

    RULES = rules(Needs(never("a method that trains its own classifier"), ["dropout"]))


def make_cnn(size: int, dropout: float, problem: Problem, precision: str) -> Network:
    if problem.image:
        return as_network(ImageCNN(size, problem.logits, dropout, problem.image), precision)
    return as_network(TextCNN(size, problem.logits, dropout), precision)


def blank_table(problem: Problem) -> Float[Array, "vocabulary size"]:
    """Returns a placeholder table, from which Flax infers the shapes of the weights."""
    return jnp.zeros((problem.rows, problem.embedding_size))


class ExplainerPlayer:
    """The player that gives each unit a logit."""

    def __init__(
        self,
        config: ExplainerConfig,
        problem: Problem,
        query_prediction: bool,
        word_slopes: bool = False,
    ) -> None:
        module: nn.Module
        if not problem.image:
            module = TextExplainer(config.hidden_size, word_slopes)
        elif config.pixel_scorer == "slopes":
            module = PixelSlopes(config.hidden_size)
        else:
            module = PixelConvolutions(config.hidden_size, problem.image)
        self._network = as_network(module, config.precision)
        self._k, self._problem, self._queries = config.k, problem, query_prediction

    def init(self, key: Key, batch: Batch) -> Params:
        answers = jnp.zeros((len(batch.real), self._problem.logits)) if self._queries else None
        return {"explainer": self._network.init(key, blank_table(self._problem), batch, answers)}

    def logits(self, params: Params, batch: Batch) -> PerUnit:
        answers = batch.answers if self._queries else None
        return self._network.apply(params["explainer"], params[EMBEDDINGS], batch, answers)

    def explain(self, params: Params, extra: Extra, batch: Batch) -> Output:
        logits = self.logits(params, batch)
        scores = jax.nn.softmax(logits, where=batch.valid)
        return Output(
            _black_box_logits(batch), samplers.top_k_mask(logits, self._k, batch.valid), scores
        )


def untrained_method(config: PosthocConfig, attribute: Attribute) -> Method:
    """Returns a method that learns nothing, and asks the black box about each example anew."""

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        assert batch.importance is not None
        low = jnp.min(batch.importance, -1, keepdims=True, where=batch.valid, initial=0)
        above = jnp.where(batch.valid, batch.importance - low, 0)
        scores = above / jnp.maximum(above.max(-1, keepdims=True), 1e-30)
        # A unit that does nothing for the answer explains nothing, even if fewer than k are left.
        mask = samplers.top_k_mask(batch.importance, config.k, batch.valid & (batch.importance > 0))
        return Output(_black_box_logits(batch), mask, scores)

    return Method(lambda key, batch: ({}, {}), (), explain, attribute=attribute)


def _black_box_logits(batch: Batch) -> Float[Array, "texts classes"]:
    assert batch.answers is not None
    return jnp.log(jnp.maximum(batch.answers, 1e-30))


# L2X's table: 50 numbers for each of the 5,000 commonest words, learnt from scratch.
L2X_VECTORS: dict[str, Any] = {
    "embeddings": "random",
    "embedding_size": 50,
    "vocabulary_size": 5000,
}
OVERRIDES: dict[str, dict[str, Any]] = {
    "": L2X_VECTORS | {"average_decay": 0.0, "weight_decay": 0.0},
    "default texts": {"hidden_size": 32, "batch_size": 40, "epochs": 3, "learning_rate": 5e-3},
    "default images": {"hidden_size": 8, "batch_size": 64, "epochs": 4, "learning_rate": 3e-3},
    # Bai et al. give no settings. These are from L2X and AIL, which use RMSprop and Adadelta.
    "paper": {"learning_rate": 1e-3, "schedule": "constant", "pixel_scorer": "convolutions"},
    "paper texts": {"hidden_size": 100, "batch_size": 40, "epochs": 5},
    "paper images": {"hidden_size": 32, "batch_size": 128, "epochs": 12},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ApproximatorConfig(ExplainerConfig):
    temperature: float = temperature_option()
    relaxation: str = option(
        "max",
        "The relaxed mask: L2X's `max` of k Gumbel-softmax draws, or one whose `sum` is k.",
        one_of(["max", "sum"]),
    )
    approximator: str = option(
        "simple",
        "What mimics the black box: one `simple` layer over the kept units, or a `cnn`.",
        one_of(["simple", "cnn"]),
    )
    approximator_size: int = option(64, "The size of the approximator's layers.", POSITIVE)
    target: str = option(
        "class",
        "What the approximator learns: the black box's `class`, or its `probabilities`.",
        one_of(["class", "probabilities"]),
    )
    softening: float = option(
        1.0,
        "A temperature on the approximator's logits in the explainer's loss. Above 1, the "
        "explainer goes on learning when the approximator is already confident.",
        POSITIVE,
    )


class ExplainerAndApproximator:
    """The explainer in the role of the selector, and the approximator in that of the predictor.

    If the word vectors learn, the approximator has a separate table of them.
    """

    units = staticmethod(functools.partial(units_of, unit="word"))

    def __init__(
        self, config: ApproximatorConfig, problem: Problem, queries: bool, slopes: bool = False
    ) -> None:
        self.explainer = ExplainerPlayer(config, problem, queries, slopes)
        size, classes = config.approximator_size, problem.logits
        if config.approximator == "cnn":
            # Dropout would spoil the approximator's calibration.
            self._network = make_cnn(size, 0.0, problem, config.precision)
        elif problem.image:
            self._network = as_network(PixelPerceptron(size, classes), config.precision)
        else:
            self._network = as_network(BagOfWords(size, classes, config.k), config.precision)
        self._config, self._problem = config, problem

    def init_approximator(self, key: Key, batch: Batch) -> Params:
        (network_key, table_key), table = jax.random.split(key), blank_table(self._problem)
        params = {"network": self._network.init(network_key, table, batch, batch.valid * 1.0)}
        if self._config.train_embeddings:
            params["table"] = 0.05 * jax.random.normal(table_key, table.shape)
        return params

    def relax(self, key: Key, logits: PerUnit, valid: Bool[Array, "texts units"]) -> PerUnit:
        """Draws a relaxed mask of k units."""
        relax = concrete_max if self._config.relaxation == "max" else samplers.relaxed_top_k
        return relax(key, logits, self._config.k, self._config.temperature, valid)

    def select(self, params: Params, units: Units, key: Key | None = None) -> Outputs:
        return self.explainer.logits(params, units.batch)[..., None]

    def predict(
        self, params: Params, batch: Batch, gates: PerUnit, key: Key | None = None
    ) -> Logits:
        approximator = params["approximator"]
        table = approximator.get("table", params[EMBEDDINGS])
        return self._network.apply(approximator["network"], table, batch, gates)

    def targets(self, batch: Batch) -> Float[Array, "texts classes"]:
        assert batch.answers is not None
        classes = jax.nn.one_hot(batch.labels, batch.answers.shape[-1])
        return classes if self._config.target == "class" else batch.answers

    def task_loss(self, logits: Logits, batch: Batch) -> Float[Array, " texts"]:
        return l2x_loss(logits, self.targets(batch))


L2X_OVERRIDES = OVERRIDES | {
    "": OVERRIDES[""] | {"temperature": 0.5},
    "paper": OVERRIDES["paper"] | {"approximator_size": 250, "target": "probabilities"},
    "default images": OVERRIDES["default images"]
    | {"relaxation": "sum", "temperature": 2.0, "softening": 4.0},
}
