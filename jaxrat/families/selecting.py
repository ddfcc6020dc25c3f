"""What all select-then-predict methods share: the two players, the test-time mask, the stages."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrat import samplers
from jaxrat.components import decoding
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import (
    EMBEDDINGS,
    Extra,
    Info,
    Logits,
    Loss,
    Method,
    Output,
    Params,
    PerUnit,
    Problem,
    Stage,
    Update,
    task_loss,
)
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.errors import JaxratError
from jaxrat.families import classifier
from jaxrat.families.mitigation import MitigatedConfig, Mitigation
from jaxrat.families.training import make_optimizer, trained_players
from jaxrat.nets.memory import Decide, Memory
from jaxrat.nets.network import as_network
from jaxrat.nets.players import ENCODERS, AttentionHead, Selector

Outputs = Float[Array, "texts units outputs"]

_COUNTED = ("text", "sentence")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectingConfig(decoding.RateConfig, classifier.ClassifierConfig, MitigatedConfig):
    unit: str = option("word", "What is selected.", one_of(["word", "sentence"]))
    budget: str = option(
        "corpus",
        "Whether `selection` holds over the `corpus` or in each `text`. `one` keeps one sentence.",
        one_of(["corpus", "text", "one"]),
    )
    switch_cost: float = option(
        0.0,
        "Decodes spans: the score that a mask pays to start or stop inside a sentence.",
        NOT_NEGATIVE,
        needs=("unit", "word"),
    )
    keep_one: bool = option(
        True,
        "Whether a text keeps its best unit if none passes the threshold. Not in `preset='paper'`.",
        needs=("budget", "corpus"),
        before=False,
    )
    selector_encoder: str | None = option(
        None, "The selector's encoder, if it is not `encoder`.", one_of(ENCODERS)
    )
    selector_rate: float = option(1.0, "Factor on the selector's learning rate.", POSITIVE)
    pretrain: int = option(
        0, "Epochs in which the predictor first learns from whole texts.", NOT_NEGATIVE
    )
    skew: int = option(
        0, "A trap: epochs in which the predictor first learns from first sentences.", NOT_NEGATIVE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget == "one" and self.unit != "sentence":
            raise JaxratError("`budget='one'` keeps one sentence, so it needs `unit='sentence'`.")
        if self.budget == "one" and not self.competes():
            raise JaxratError(
                "`budget='one'` needs gates that compete, as those of a2r, rnp and top-k do. "
                "Leave it out."
            )
        if self.budget == "corpus" and self.competes() and not self.calibrate:
            raise JaxratError(
                "Gates that compete, as those of a2r and top-k do, have no threshold of their own. "
                "Leave out `calibrate=False`, or give `budget='text'`."
            )

    def competes(self) -> bool:
        """Whether a text's units share one softmax, instead of having a gate each."""
        return False

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.selector_encoder == "conv":
            unused.pop("kernel_size", None)
        if self.selector_encoder:
            unused.pop("hidden_size", None)
        if self.budget == "corpus" and not self.calibrate:
            unused["switch_cost"] = "`calibrate`"
        if self.budget != "corpus":
            unused["calibrate"] = "`budget='corpus'`"
        if self.budget == "one":
            unused["selection"] = "`budget='corpus'` or text"
        return unused

    def uses_selection_to_decode(self) -> bool:
        return self.calibrate or self.budget == "text"

    def memory(self) -> int:
        """The size of the state through which a gate sees the earlier ones, or 0."""
        return 0

    def quota(self, units: Units) -> Int[Array, " texts"]:
        """How many units each text keeps, if each has a budget of its own."""
        return units.quota(0 if self.budget == "one" else self.selection)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DependentConfig(SelectingConfig):
    dependent: bool = option(False, "Whether each gate depends on those before it.")
    memory_size: int = option(
        30, "Size of the state that remembers the gates.", POSITIVE, needs=("dependent", True)
    )

    def memory(self) -> int:
        return self.memory_size if self.dependent and not self.competes() else 0


# A recurrent selector follows a topic across sentences. A convolutional predictor cannot, so it
# rewards a unit only for what that unit says.
BEER = classifier.LONG | {"selector_encoder": "gru", "selector_rate": 0.2}
BEER_RATING = BEER | {"budget": "text", "switch_cost": 2.0}
DEPENDENT = {
    "dependent": True,
    "encoder": "rcnn",
    "selector_encoder": None,
    "transitions": 0.03,
    "multiplier_rate": 4e-4,
    "warm_start": 1,
    "epochs": 2,
}
MOVIES = classifier.LONG | {
    "batch_size": 16,
    "kernel_size": 7,
    "dropout": 0.2,
    "learning_rate": 3e-3,
    "hidden_size": 48,
    "budget": "text",
    "switch_cost": 1.0,
}


class Verdict(NamedTuple):
    """What a selector makes of each unit at test time.

    `scores` are in [0, 1]. `kept` is the method's own rule, for when nothing calibrates it.
    `openings` are the gates of the units that are kept.
    """

    scores: PerUnit
    kept: Bool[Array, "texts units"]
    openings: PerUnit | float = 1.0


class Players:
    """A selector and a predictor. If they share an encoder, that is a third player."""

    def __init__(
        self, config: SelectingConfig, problem: Problem, outputs: int, shared: bool = False
    ) -> None:
        self._encoding = encoding = config.encoding(problem)
        if config.selector_encoder:
            encoding = encoding._replace(encoder=config.selector_encoder)
        self._selector_encoding = encoding
        self.selector = as_network(Selector(encoding, outputs, config.memory()), config.precision)
        self._memory = as_network(Memory(config.memory()))
        self.predictor = classifier.make_predictor(config, problem)
        self._attention = as_network(
            AttentionHead(problem.logits, config.dropout), config.precision
        )
        self.mitigation = Mitigation(config, problem)
        self.config, self.problem, self.outputs, self._shared = config, problem, outputs, shared
        # The players that a prediction depends on, given its gates.
        self.predicting = trained_players(config, "predictor", *["encoder"] * shared)

    def init(self, key: PRNGKeyArray, batch: Batch) -> Params:
        selector_key, predictor_key = jax.random.split(key)
        vectors = classifier.blank_vectors(self._selector_encoding, self.problem, batch)
        selector = self.selector.init(selector_key, vectors, self.units(batch))
        vectors = classifier.blank_vectors(self._encoding, self.problem, batch)
        predictor = self.predictor.init(predictor_key, vectors, batch)
        if size := self.config.memory():
            features = jnp.zeros((1, 1, self.outputs + 3 * size))
            blank = features, lambda outputs, u: u, features[..., 0]
            selector["memory"] = self._memory.init(jax.random.fold_in(key, 2), *blank)
        if not self._shared:
            return {"selector": selector, "predictor": predictor}
        heads = {
            "selector": {"head": selector["head"]},
            "predictor": {"head": predictor.pop("head")},
        }
        return heads | {"encoder": predictor}

    def units(self, batch: Batch) -> Units:
        return units_of(batch, self.config.unit)

    def select(self, params: Params, units: Units, key: PRNGKeyArray | None = None) -> Outputs:
        """Each unit's outputs. Those of dependent gates are not final until `unroll`."""
        own = params.get("encoder", {}) | params["selector"]
        vectors = self._selector_encoding.embed(params[EMBEDDINGS], units.batch)
        return self.selector.apply(own, vectors, units, key)

    def unroll(
        self, params: Params, outputs: Outputs, decide: Decide, key: PRNGKeyArray | None = None
    ) -> tuple[PerUnit, Outputs]:
        """Dependent gates, each decided after those before it, and their final outputs."""
        shape = outputs.shape[:2]
        noise = jnp.zeros(shape) if key is None else jax.random.uniform(key, shape)
        return self._memory.apply(params["selector"]["memory"], outputs, decide, noise)

    def predict(
        self, params: Params, batch: Batch, gates: PerUnit | None, key: PRNGKeyArray | None = None
    ) -> Logits:
        """`gates` has one column a word. None shows every word."""
        own = params.get("encoder", {}) | params["predictor"]
        vectors = self._encoding.embed(params[EMBEDDINGS], batch)
        return self.predictor.apply(own, vectors, batch, gates, key)

    def weigh(
        self,
        params: Params,
        batch: Batch,
        gates: PerUnit | None,
        weights: PerUnit,
        key: PRNGKeyArray | None = None,
    ) -> Logits:
        """As `predict`, but the states' mean under `weights` stands in for the pooling."""
        own = params.get("encoder", {}) | params["predictor"]
        vectors = self._encoding.embed(params[EMBEDDINGS], batch)
        return self.predictor.apply(own, vectors, batch, gates, key, weights)

    def attend(
        self, params: Params, head: Any, units: Units, logits: PerUnit, key: PRNGKeyArray
    ) -> Logits:
        """What `head` makes of the predictor's states for the whole text, weighted by a softmax."""
        read_key, head_key = jax.random.split(key)
        own, batch = params.get("encoder", {}) | params["predictor"], units.batch
        vectors = self._encoding.embed(params[EMBEDDINGS], batch)
        states = self.predictor.apply(own, vectors, batch, None, read_key, method="read")
        alpha = jax.nn.softmax(logits, where=units.valid)
        return self._attention.apply({"head": head}, states, units, alpha, head_key)

    def update(
        self,
        players: tuple[str, ...],
        loss: Loss,
        learning_rate_factors: Callable[[Info], Mapping[str, Any]] = lambda info: {},
    ) -> Update:
        slower = {"selector": self.config.selector_rate} if "selector" in players else {}
        optimizer = make_optimizer(self.config, self.problem)
        update = Update(
            players, loss, optimizer, lambda info: {**slower, **learning_rate_factors(info)}
        )
        return self.mitigation.with_classifier(update)


def select_then_predict(
    players: Players,
    init: Callable[[PRNGKeyArray, Batch], tuple[Params, Extra]],
    updates: tuple[Update, ...],
    judge: Callable[[Outputs, Units], Verdict],
    warm_starts: tuple[Stage, ...] = (),
) -> Method:
    config = players.config
    calibrated = config.budget == "corpus" and config.calibrate

    def init_all(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        params, extra = init(key, batch)
        params |= players.mitigation.init(jax.random.fold_in(key, 3), batch)
        return params, {**extra, "threshold": jnp.float32(0.5)}

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        units = players.units(batch)

        def by_own_rule(outputs: Outputs, _: PerUnit) -> PerUnit:
            verdict = judge(outputs, units)
            return jnp.where(verdict.kept, verdict.openings, 0)

        outputs = players.select(params, units)
        if config.memory():
            _, outputs = players.unroll(params, outputs, by_own_rule)
        verdict = judge(outputs, units)
        scores = verdict.scores
        if config.switch_cost and "switch_cost" not in config.unused_options():
            scores = decoding.fused(scores, units.valid, batch.sentences, config.switch_cost)
        if config.budget != "corpus":
            kept = samplers.top_k_mask(scores, config.quota(units), units.valid)
        else:
            kept = scores > extra["threshold"] if calibrated else verdict.kept
            if config.keep_one:
                best = jnp.where(units.valid, scores, -jnp.inf).argmax(-1, keepdims=True)
                none = ~jnp.any(kept, -1, keepdims=True, where=units.valid)
                kept = jnp.where(none, jnp.arange(scores.shape[1])[None] == best, kept)
        gates = units.to_words(kept * jnp.maximum(verdict.openings, 1e-6))
        return Output(players.predict(params, batch, gates), gates, units.to_words(scores))

    def random_loss(params: Params, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        (mask_key, predictor_key), units = jax.random.split(key), players.units(batch)
        even = jnp.zeros(units.valid.shape)
        mask = samplers.gumbel_top_k(mask_key, even, config.quota(units), units.valid)
        return task_loss(players.predict(params, batch, units.to_words(mask), predictor_key), batch)

    # A count of sentences promises no share of words.
    promised = (
        "selection" not in config.unused_options() and (config.budget, config.unit) != _COUNTED
    )
    rate = config.selection if promised else None
    selecting = *warm_starts, Stage("train", updates, config.epochs, rate, config.average_decay)
    stages = (
        _rehearsal(players, "pretrain", config.pretrain, lambda batch: batch.valid),
        _rehearsal(
            players, "skew", config.skew, lambda batch: batch.valid & (batch.sentences == 0)
        ),
        *players.mitigation.stages(selecting, players.predicting, random_loss),
    )
    stages_run = tuple(stage for stage in stages if stage.epochs)
    return Method(init_all, stages_run, explain, players.predict, calibrated)


def attention_verdict(outputs: Outputs, units: Units) -> Verdict:
    """For units that compete within a text. One with an even share of the softmax scores 1/2.

    The best sentence scores 1, so that no threshold leaves a text without one.
    """
    log_share = jax.nn.log_softmax(outputs[..., 0], where=units.valid)
    count = jnp.maximum(units.valid.sum(-1, keepdims=True), 1)
    scores = jnp.where(units.valid, jax.nn.sigmoid(log_share + jnp.log(count)), 0)
    if units.by_sentence:
        scores = jnp.maximum(scores, jax.nn.one_hot(scores.argmax(-1), scores.shape[-1]))
    return Verdict(scores, scores > 0.5)


def _rehearsal(
    players: Players, name: str, epochs: int, shown: Callable[[Batch], Bool[Array, "texts units"]]
) -> Stage:
    """Trains the predictor alone, on the words that are `shown`."""

    def gates(batch: Batch) -> PerUnit:
        return shown(batch).astype(jnp.float32)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        error = task_loss(players.predict(params, batch, gates(batch), key), batch)
        return error, (extra, {"loss": error})

    steady = dataclasses.replace(players.config, schedule="constant")
    update = Update(players.predicting, loss, make_optimizer(steady, players.problem))
    return Stage(name, (update,), epochs, pretraining_gates=gates)
