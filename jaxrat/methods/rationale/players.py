"""What select-then-predict methods share: the two networks, the test-time mask and the stages."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxrat import samplers
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import (
    Method,
    Output,
    Problem,
    Recipe,
    Stage,
    ThresholdRule,
    Update,
    task_losses,
)
from jaxrat.core.types import Extra, Info, Key, Logits, Params, PerUnit, Step
from jaxrat.methods import classifier, presets
from jaxrat.methods.mitigation import Mitigation
from jaxrat.methods.rationale.options import (
    RANKS_SCORES,
    AnyGateConfig,
    GateConfig,
    RationaleConfig,
)
from jaxrat.methods.rationale.rates import make_quota, promised_rate, rate_control
from jaxrat.methods.training import stage_optimizer, trained_players
from jaxrat.nets.memory import Memory
from jaxrat.nets.network import as_network
from jaxrat.nets.players import AttentionHead, Selector
from jaxrat.objectives import decoding
from jaxrat.objectives.gates import (
    Decide,
    Gate,
    Verdict,
    gumbel_gate,
    hard_concrete_gate,
    top_k_gate,
)
from jaxrat.objectives.hardkuma import gated_objective, hardkuma_gate
from jaxrat.objectives.marks import with_marks
from jaxrat.objectives.objective import Objective, Outputs, Terms, as_loss, supervised
from jaxrat.objectives.rate_control import RateControl


class Players:
    """A selector and a predictor. If they share an encoder, that is a third player."""

    task_loss = staticmethod(task_losses)

    def __init__(
        self,
        config: RationaleConfig,
        problem: Problem,
        outputs: int,
        shared: bool = False,
        memory_size: int = 0,
    ) -> None:
        """With a `memory_size`, each gate sees the earlier ones through a state of that size."""
        self._encoding = classifier.make_encoding(config, problem)
        gated = config if isinstance(config, GateConfig) else None
        self.hierarchical = bool(gated and gated.hierarchical and config.unit == "word")
        self.match_marks = bool(gated and gated.match_marks)
        self._rationale_weight = gated.rationale_weight if gated else 0.0
        self._memory_size = memory_size
        encoding = self._encoding._replace(layer_norm=config.layer_norm or config.selector_norm)
        if config.selector_encoder:
            encoding = encoding._replace(encoder=config.selector_encoder)
        self._selector_encoding = encoding
        selector = Selector(encoding, outputs, memory_size, self.hierarchical)
        self.selector = as_network(selector, config.precision)
        self._memory = as_network(Memory(memory_size))
        self.predictor = classifier.make_predictor(config, problem)
        self._attention = as_network(
            AttentionHead(problem.logits, config.dropout), config.precision
        )
        self.mitigation = Mitigation(config, problem)
        self.unroll = self._unroll if memory_size else None
        self.config, self.problem, self.outputs, self._shared = config, problem, outputs, shared
        alike = problem.pretrained and not (shared or config.selector_encoder)
        self.hands_on = (
            alike
            and config.pretrain
            and config.masking == "cut"
            and classifier.tuned_layers(config) != 0
        )
        # The players that a prediction depends on, given its gates.
        self.predicting = trained_players(config, "predictor", *["encoder"] * shared)

    def init(self, key: Key, batch: Batch) -> Params:
        selector_key, predictor_key = jax.random.split(key)
        vectors = classifier.blank_vectors(self._selector_encoding, self.problem, batch)
        selector = self.selector.init(selector_key, vectors, self.units(batch))
        vectors = classifier.blank_vectors(self._encoding, self.problem, batch)
        predictor = self.predictor.init(predictor_key, vectors, batch)
        if size := self._memory_size:
            features = jnp.zeros((1, 1, self.outputs + 3 * size))
            blank = features, lambda outputs, u: u, features[..., 0]
            selector["memory"] = self._memory.init(jax.random.fold_in(key, 2), *blank)
        if not self._shared:
            return {"selector": selector, "predictor": predictor}
        heads = {
            "selector": {name: selector[name] for name in selector if name.endswith("head")},
            "predictor": {"head": predictor.pop("head")},
        }
        return heads | {"encoder": predictor}

    def units(self, batch: Batch) -> Units:
        return units_of(batch, self.config.unit)

    def select(self, params: Params, units: Units, key: Key | None = None) -> Outputs:
        """Each unit's outputs. Those of dependent gates are not final until `unroll`."""
        own = params.get("encoder", {}) | params["selector"]
        vectors = self._selector_encoding.embed(params, units.batch)
        return self.selector.apply(own, vectors, units, key)

    def _unroll(
        self, params: Params, outputs: Outputs, decide: Decide, key: Key | None = None
    ) -> tuple[PerUnit, Outputs]:
        """Dependent gates, each decided after those before it, and their final outputs."""
        shape = outputs.shape[:2]
        noise = jnp.zeros(shape) if key is None else jax.random.uniform(key, shape)
        return self._memory.apply(params["selector"]["memory"], outputs, decide, noise)

    def predict(
        self,
        params: Params,
        batch: Batch,
        gates: PerUnit | None,
        key: Key | None = None,
        weights: PerUnit | None = None,
    ) -> Logits:
        """No `gates` show every word. A mean of the states under `weights` replaces the pooling."""
        own = params.get("encoder", {}) | params["predictor"]
        vectors = self._encoding.embed(params, batch)
        return self.predictor.apply(own, vectors, batch, gates, key, weights)

    def attend(self, params: Params, head: Any, units: Units, alpha: PerUnit, key: Key) -> Logits:
        """What `head` makes of the predictor's states for the whole text, weighted by `alpha`."""
        read_key, head_key = jax.random.split(key)
        own, batch = params.get("encoder", {}) | params["predictor"], units.batch
        vectors = self._encoding.embed(params, batch)
        states = self.predictor.apply(own, vectors, batch, None, read_key, method="read")
        return self._attention.apply({"head": head}, states, units, alpha, head_key)

    def update(
        self,
        objective: Objective,
        players: tuple[str, ...],
        factors: Callable[[Info], Mapping[str, Any]] = lambda info: {},
    ) -> Update:
        """Moves the `players`, with these `factors` on their learning rates."""
        slower = {"selector": self.config.selector_rate} if "selector" in players else {}
        if "selector" in players:
            objective = with_marks(objective, self._rationale_weight)
        return self.mitigation.update(objective, players, lambda info: {**slower, **factors(info)})


def select_then_predict(
    players: Players,
    init: Callable[[Key, Batch], tuple[Params, Extra]],
    updates: tuple[Update, ...],
    judge: Callable[[Outputs, Units], Verdict],
    warm_starts: tuple[Stage, ...] = (),
) -> Method:
    """The method that trains by `updates`, and makes its test-time masks from `judge`."""
    config, quota = players.config, make_quota(players.config)
    calibrates = config.budget == "corpus" and config.calibrate

    def init_all(key: Key, batch: Batch) -> tuple[Params, Extra]:
        params, extra = init(key, batch)
        params |= players.mitigation.init(jax.random.fold_in(key, 3), batch)
        return params, {**extra, "threshold": jnp.float32(0.5)}

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        units = players.units(batch)

        def by_own_rule(outputs: Outputs, _: PerUnit) -> PerUnit:
            verdict = judge(outputs, units)
            return jnp.where(verdict.kept, verdict.openings, 0)

        outputs = players.select(params, units)
        if players.unroll:
            _, outputs = players.unroll(params, outputs, by_own_rule)
        verdict = judge(outputs, units)
        scores = verdict.scores
        if config.switch_cost and config.unit == "word" and RANKS_SCORES.test(config):
            scores = decoding.fused(scores, units.valid, batch.sentences, config.switch_cost)
        if config.relative and calibrates:
            scores = decoding.relative(scores, units.valid)
        if config.budget != "corpus":
            kept = samplers.top_k_mask(scores, quota(units), units.valid)
        else:
            kept = scores > extra["threshold"] if calibrates else verdict.kept
            if config.keep_one:
                kept = decoding.at_least_one(kept, scores, units.valid)
        gates = units.to_words(verdict.gates(kept))
        return Output(players.predict(params, batch, gates), gates, units.to_words(scores))

    def at_random(params: Params, batch: Batch, key: Key) -> Logits:
        (mask_key, predictor_key), units = jax.random.split(key), players.units(batch)
        even = jnp.zeros(units.valid.shape)
        mask = samplers.gumbel_top_k(mask_key, even, quota(units), units.valid)
        return players.predict(params, batch, units.to_words(mask), predictor_key)

    train = Stage("train", updates, config.epochs, promised_rate(config), config.average_decay)
    if players.hands_on and not any(stage.epochs for stage in warm_starts):
        train = train._replace(enter=_from_predictor)
    stages = (
        _pretraining(players, "pretrain", config.pretrain, lambda batch: batch.valid),
        _pretraining(players, "skew", config.skew, lambda b: b.valid & (b.sentences == 0)),
        *players.mitigation.stages(
            (*warm_starts, train), players.predicting, supervised(at_random, task_losses)
        ),
    )
    run = tuple(stage for stage in stages if stage.epochs)
    threshold = ThresholdRule(config.selection, marks=players.match_marks)
    return Method(init_all, run, explain, players.predict, calibrates, threshold=threshold)


def _from_predictor(params: Params, extra: Extra, key: Key) -> tuple[Params, Extra]:
    """The selector starts from the predictor's transformer, which knows the task. This is ours."""
    selector = params["selector"] | {"encoder": params["predictor"]["encoder"]}
    return params | {"selector": selector}, extra


def _pretraining(
    players: Players, name: str, epochs: int, shown: Callable[[Batch], Bool[Array, "texts units"]]
) -> Stage:
    """Trains the predictor alone, on the words that are `shown`."""

    def gates(batch: Batch) -> PerUnit:
        return shown(batch).astype(jnp.float32)

    def predict(params: Params, batch: Batch, key: Key) -> Logits:
        return players.predict(params, batch, gates(batch), key)

    schedule = "warm" if players.config.schedule == "warm" else "constant"
    optimizer = stage_optimizer(players.config, players.problem, max(epochs, 1), schedule)
    loss = as_loss(supervised(predict, task_losses))
    update = Update(players.predicting, loss, optimizer)
    return Stage(name, (update,), epochs, pretraining_gates=gates)


def gated(make_gate: Callable[[Any], Gate], config: type[GateConfig] = GateConfig) -> Recipe:
    """The recipe that trains a selector and a predictor through the gate `make_gate(config)`.

    It holds `selection`, and has the default settings of the built-in gates on each task.
    """

    def build(config: GateConfig, problem: Problem) -> Method:
        return jointly(config, problem, make_gate(config))

    return Recipe(config, build, presets.GATES)


def chosen_gate(config: AnyGateConfig) -> Gate:
    """Returns the gate that the option `gate` names."""
    return {
        "gumbel": gumbel_gate(config.temperature),
        "hardkuma": hardkuma_gate(),
        "hard_concrete": hard_concrete_gate(config.temperature),
        "topk": top_k_gate(config.temperature, make_quota(config)),
    }[config.gate]


def jointly(
    config: GateConfig,
    problem: Problem,
    gate: Gate,
    shared: bool = False,
    factors: Callable[[Info], Mapping[str, Any]] = lambda info: {},
) -> Method:
    """The method in which one update on `gated_objective` moves both players."""
    players, control = Players(config, problem, gate.outputs, shared), rate_control(config, problem)
    objective = gated_objective(players, gate, control)
    update = players.update(objective, ("selector", *players.predicting), factors)
    return gated_method(config, players, gate, control, update)


def gated_method(
    config: GateConfig, players: Players, gate: Gate, control: RateControl, *updates: Update
) -> Method:
    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), control.init()

    warm = warm_start(config, players, gate)
    return select_then_predict(players, init, updates, gate.judge, (warm,))


def warm_start(config: GateConfig, players: Players, gate: Gate) -> Stage:
    """First epochs in which the selector learns as soft attention. This is ours.

    Attention reaches every unit with a gradient, where a closed gate gives its unit none.
    """
    control = rate_control(config, players.problem, warm_start=True)

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        units = units_of(batch, "sentence" if players.hierarchical else config.unit)
        outputs = players.select(params, units, selector_key)[..., : gate.outputs]
        # HardKuma's first output opens the gate, and its second closes it.
        alpha = jax.nn.softmax(outputs[..., 0] - outputs[..., 1:].sum(-1), where=units.valid)
        logits = players.attend(params, params["predictor"]["head"], units, alpha, predictor_key)
        losses = task_losses(logits, batch)
        # A softmax ignores the outputs' level, so the constraints are free to set it.
        counts = control.counts(*gate.draw(gate_key, outputs, units), units)
        penalty, info, moved = control.penalty(extra, counts, batch, step)
        return Terms(losses, {"loss": losses}, penalty=penalty, info=info, extra=moved)

    optimizer = stage_optimizer(config, players.problem, config.warm_start, "constant")
    update = Update(("selector", *players.predicting), as_loss(objective), optimizer)
    return Stage("warm_start", (update,), config.warm_start)
