"""Learning to explain: an explainer picks k units, from which an approximator mimics a black box.

Chen, Song, Wainwright and Jordan, ICML 2018, with the query and the mitigations of Bai et al.
(2021), section 5.2.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrat import samplers
from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    EMBEDDINGS,
    Extra,
    Info,
    Logits,
    Method,
    Params,
    PerUnit,
    Problem,
    Recipe,
    Stage,
    Update,
)
from jaxrat.core.options import POSITIVE, one_of, option
from jaxrat.families import posthoc
from jaxrat.families.mitigation import BorrowingConfig, Mitigation
from jaxrat.families.posthoc import Explainer, ExplainerConfig
from jaxrat.families.training import make_optimizer, trained_players
from jaxrat.nets.classifiers import BagOfWords, PixelPerceptron
from jaxrat.nets.network import as_network


@dataclasses.dataclass(frozen=True, kw_only=True)
class ApproximatingConfig(ExplainerConfig):
    temperature: float = option(1.0, "Temperature of the gate's relaxation.", POSITIVE)
    relaxation: str = option(
        "max",
        "`max` is L2X's, over k Gumbel-softmax draws. `sum` is samplers.relaxed_top_k.",
        one_of(["max", "sum"]),
    )
    approximator: str = option(
        "simple",
        "What mimics the black box: one `simple` layer over the kept units, or its own `cnn`.",
        one_of(["simple", "cnn"]),
    )
    approximator_size: int = option(64, "Size of the approximator's layers.", POSITIVE)
    target: str = option(
        "class",
        "What the approximator learns: the black box's `class`, or its `probabilities`.",
        one_of(["class", "probabilities"]),
    )
    softening: float = option(
        1.0,
        "Divides the approximator's logits in the explainer's loss, which then goes on asking for "
        "evidence once the approximator is sure.",
        POSITIVE,
    )

    def targets(self, batch: Batch) -> Float[Array, "texts classes"]:
        assert batch.answers is not None
        classes = jax.nn.one_hot(batch.labels, batch.answers.shape[-1])
        return classes if self.target == "class" else batch.answers

    def relaxed(self, key: PRNGKeyArray, logits: PerUnit, batch: Batch) -> PerUnit:
        relax = concrete_max if self.relaxation == "max" else samplers.relaxed_top_k
        return relax(key, logits, self.k, self.temperature, batch.valid)


@dataclasses.dataclass(frozen=True, kw_only=True)
class L2XConfig(ApproximatingConfig, BorrowingConfig):
    query_prediction: bool = option(
        True, "Whether l2x's explainer sees the black box's answer. The original's does not."
    )
    random_masks: int = option(
        8, "Random masks drawn for each example.", POSITIVE, needs=("mitigation", "pretrain")
    )
    word_slopes: bool = option(
        False,
        "Whether a word's score has a product of its vector and the explainer's query.",
        needs=("mitigation", "pretrain"),
    )


def concrete_max(
    key: PRNGKeyArray,
    logits: PerUnit,
    k: int,
    temperature: float,
    valid: Bool[Array, "texts units"],
) -> PerUnit:
    """m_i = max_j softmax_i((s + g_j) / tau). Draws can collide, so it sums to at most k."""
    noisy = logits[:, None] + jax.random.gumbel(key, (len(logits), k, logits.shape[1]))
    return jax.nn.softmax(noisy / temperature, where=valid[:, None]).max(1)


class Approximator:
    """Predicts the black box's answer from masked input. If word vectors learn, it has its own."""

    def __init__(self, config: ApproximatingConfig, problem: Problem) -> None:
        size, classes = config.approximator_size, problem.logits
        if config.approximator == "cnn":
            # Dropout would spoil its calibration.
            self._network = posthoc.make_cnn(size, 0.0, problem, config.precision)
        elif problem.image:
            self._network = as_network(PixelPerceptron(size, classes), config.precision)
        else:
            self._network = as_network(BagOfWords(size, classes, config.k), config.precision)
        self._config, self._problem = config, problem

    def init(self, key: PRNGKeyArray, batch: Batch) -> Params:
        (network_key, table_key), table = jax.random.split(key), posthoc.blank_table(self._problem)
        own = {"network": self._network.init(network_key, table, batch, batch.valid * 1.0)}
        if self._config.train_embeddings:
            own["table"] = 0.05 * jax.random.normal(table_key, table.shape)
        return own

    def logits(self, params: Params, player: str, batch: Batch, mask: PerUnit) -> Logits:
        table = params[player].get("table", params[EMBEDDINGS])
        return self._network.apply(params[player]["network"], table, batch, mask)

    def errors(self, params: Params, batch: Batch, mask: PerUnit) -> Float[Array, " texts"]:
        """The cross-entropy. The gradient that reaches the mask is that of the softened logits."""

        def error(params: Params, mask: PerUnit, softening: float) -> Float[Array, " texts"]:
            logits = self.logits(params, "approximator", batch, mask) / softening
            return optax.softmax_cross_entropy(logits, self._config.targets(batch))

        if self._config.softening == 1:
            return error(params, mask, 1)
        softened = error(stop_gradient(params), mask, self._config.softening)
        return error(params, stop_gradient(mask), 1) + softened - stop_gradient(softened)


def l2x(config: L2XConfig, problem: Problem) -> Method:
    # Beside an approximator that is still learning, slopes would quickly agree on a code with it.
    slopes = config.word_slopes and config.mitigation == "pretrain"
    explainer = Explainer(config, problem, config.query_prediction, slopes)
    approximator, mitigation = Approximator(config, problem), Mitigation(config, problem)

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        keys = jax.random.split(key, 3)
        params = explainer.init(keys[0], batch) | mitigation.init(keys[1], batch)
        return params | {"approximator": approximator.init(keys[2], batch)}, {}

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        drawing, borrowing = jax.random.split(key)
        mask = config.relaxed(drawing, explainer.logits(params, batch), batch)
        mask = config.borrowed(borrowing, batch, mask)
        weights, mask_loss, info = mitigation.weigh(params, batch, mask)
        error = batch.mean(weights * approximator.errors(params, batch, mask))
        return error + mask_loss, (extra, {"loss": error, **info})

    def random_loss(params: Params, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        def at_random(key: PRNGKeyArray) -> Float[Array, " texts"]:
            return approximator.errors(params, batch, random_mask(key, config.k, batch.valid))

        return batch.mean(jax.vmap(at_random)(jax.random.split(key, config.random_masks)).mean(0))

    players = trained_players(config, "explainer", "approximator")
    update = mitigation.with_classifier(Update(players, loss, make_optimizer(config, problem)))
    stage = Stage("train", (update,), config.epochs, average_decay=config.average_decay)
    stages = mitigation.stages((stage,), ("approximator",), random_loss)
    return Method(init, stages, explainer.explain)


def random_mask(key: PRNGKeyArray, k: int, valid: Bool[Array, "texts units"]) -> PerUnit:
    """`concrete_max` of equal logits at a temperature of 0, from k numbers a text."""
    places = jax.random.randint(key, (len(valid), k), 0, valid.sum(-1, keepdims=True))
    return jnp.zeros(valid.shape).at[jnp.arange(len(valid))[:, None], places].set(1) * valid


LAYERS = posthoc.LAYERS | {
    "": posthoc.LAYERS[""] | {"temperature": 0.5},
    "paper": posthoc.LAYERS["paper"] | {"approximator_size": 250, "target": "probabilities"},
    "default images": posthoc.LAYERS["default images"]
    | {"relaxation": "sum", "temperature": 2.0, "softening": 4.0},
}
_DEFAULT = {"mitigation": "pretrain", "borrowing": 0.5, "word_slopes": True}
RECIPE = Recipe(L2XConfig, l2x, LAYERS | {"default": _DEFAULT}, regression=False)
