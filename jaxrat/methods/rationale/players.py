"""What select-then-predict methods share: the players, the rates, the stages and the decoding."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxrat import regularizers, samplers
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import (
    LearningRateFactors,
    Method,
    Output,
    Problem,
    Recipe,
    Stage,
    ThresholdRule,
    Update,
    task_losses,
)
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.methods import classifier, presets
from jaxrat.methods.mitigation import Mitigation
from jaxrat.methods.rationale.options import (
    AIMS_AT_SELECTION,
    FIXED_WEIGHTS,
    RANKS_SCORES,
    AnyGateConfig,
    GateConfig,
    RationaleConfig,
    gates_meet_rate,
)
from jaxrat.methods.training import stage_optimizer, trained_players
from jaxrat.nets.network import as_network
from jaxrat.nets.players import AttentionHead, Memory, Selector
from jaxrat.objectives.decoding import fuse_scores, keep_at_least_one, relative_scores
from jaxrat.objectives.gates import (
    Decide,
    Gate,
    Verdict,
    gumbel_gate,
    hard_concrete_gate,
    top_k_gate,
)
from jaxrat.objectives.hardkuma import gated_objective, hardkuma_gate
from jaxrat.objectives.objective import (
    Objective,
    Outputs,
    Terms,
    add_rationale_loss,
    as_loss,
    sum_over_selectors,
    supervised_objective,
)
from jaxrat.objectives.rate_control import Constraint, RateControl, fixed_weight


class Players:
    """One predictor, and one or more selectors. An encoder that they share is a further player.

    Attributes:
        selectors: The selectors' names. All of them train, and the first explains at test time.
        predicting: The names of the players that a prediction depends on, given its gates.
        unroll: Decides dependent gates one after another. It is None for independent gates.
    """

    task_loss = staticmethod(task_losses)

    def __init__(
        self,
        config: RationaleConfig,
        problem: Problem,
        outputs: int,
        shared: bool = False,
        memory_size: int = 0,
        selectors: int = 1,
    ) -> None:
        """With a `memory_size`, each gate sees the earlier ones through a state of that size."""
        self.config, self.problem, self._outputs = config, problem, outputs
        self._shared, self._memory_size = shared, memory_size
        self.selectors = ("selector", *(f"selector_{n}" for n in range(2, selectors + 1)))
        self.predicting = trained_players(config, "predictor", *(["encoder"] if shared else []))
        self.unroll = self._unroll if memory_size else None
        self.mitigation = Mitigation(config, problem)
        self.hierarchical = getattr(config, "hierarchical", False) and config.unit == "word"

        self._encoding = classifier.make_encoding(config, problem)
        self._selector_encoding = self._encoding._replace(
            encoder=config.selector_encoder or self._encoding.encoder,
            layer_norm=config.layer_norm or config.selector_norm,
        )
        selector = Selector(self._selector_encoding, outputs, memory_size, self.hierarchical)
        self._selector = as_network(selector, config.precision)
        self._memory = as_network(Memory(memory_size))
        self._predictor = classifier.make_predictor(config, problem)
        head = AttentionHead(problem.logits, config.dropout)
        self._attention = as_network(head, config.precision)

    @property
    def copies_encoder(self) -> bool:
        """Whether the selectors can start from the transformer that the predictor has tuned."""
        config = self.config
        same_model = self.problem.pretrained and not (self._shared or config.selector_encoder)
        tuned = config.pretrain and classifier.tuned_layers(config) != 0
        return bool(same_model and tuned and config.masking == "cut")

    def init(self, key: Key, batch: Batch) -> Params:
        selector_key, predictor_key = jax.random.split(key)
        memory_key = jax.random.fold_in(key, 2)
        params = {"selector": self._init_selector(selector_key, memory_key, batch)}
        for number, name in enumerate(self.selectors[1:], 4):  # The lower numbers are taken.
            keys = jax.random.split(jax.random.fold_in(key, number))
            params[name] = self._init_selector(keys[0], keys[1], batch)
        vectors = classifier.blank_vectors(self._encoding, self.problem, batch)
        predictor = self._predictor.init(predictor_key, vectors, batch)
        if not self._shared:
            return params | {"predictor": predictor}
        return params | {"predictor": {"head": predictor.pop("head")}, "encoder": predictor}

    def _init_selector(self, key: Key, memory_key: Key, batch: Batch) -> Params:
        vectors = classifier.blank_vectors(self._selector_encoding, self.problem, batch)
        selector = self._selector.init(key, vectors, self.units(batch))
        if self._memory_size:
            features = jnp.zeros((1, 1, self._outputs + 3 * self._memory_size))
            blank = features, lambda outputs, u: u, features[..., 0]
            selector["memory"] = self._memory.init(memory_key, *blank)
        if self._shared:
            return {name: selector[name] for name in selector if name.endswith("head")}
        return selector

    def units(self, batch: Batch) -> Units:
        return units_of(batch, self.config.unit)

    def select(self, params: Params, units: Units, key: Key | None = None) -> Outputs:
        """Returns the selector's outputs for each unit. Dependent gates finish them in `unroll`."""
        vectors = self._selector_encoding.embed(params, units.batch)
        return self._selector.apply(_weights_of("selector", params), vectors, units, key)

    def _unroll(
        self, params: Params, outputs: Outputs, decide: Decide, key: Key | None = None
    ) -> tuple[PerUnit, Outputs]:
        """Returns dependent gates, each decided after those before it, and their final outputs."""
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
        """Returns the logits. If `gates` is None, all words are read. `weights` replace pooling."""
        predictor, vectors = _weights_of("predictor", params), self._encoding.embed(params, batch)
        return self._predictor.apply(predictor, vectors, batch, gates, key, weights)

    def attend(self, params: Params, head: Any, units: Units, alpha: PerUnit, key: Key) -> Logits:
        """Returns the logits of `head` on the predictor's states, weighted by `alpha`."""
        read_key, head_key = jax.random.split(key)
        predictor, batch = _weights_of("predictor", params), units.batch
        vectors = self._encoding.embed(params, batch)
        states = self._predictor.apply(predictor, vectors, batch, None, read_key, method="read")
        return self._attention.apply({"head": head}, states, units, alpha, head_key)

    def update(
        self,
        objective: Objective,
        players: tuple[str, ...],
        factors: LearningRateFactors = lambda info: {},
    ) -> Update:
        """Returns the update that moves the `players`, with `factors` on their learning rates.

        The objective is summed over the selectors, and the player "selector" stands for them all.
        """
        rates = {}
        if "selector" in players:
            rates = dict.fromkeys(self.selectors, self.config.selector_rate)
            objective = add_rationale_loss(objective, getattr(self.config, "rationale_weight", 0))
        update = self.mitigation.update(objective, players, lambda info: {**rates, **factors(info)})
        return self.for_every_selector(update)

    def for_every_selector(self, update: Update) -> Update:
        """Extends an update that is written for one selector to all of them."""
        later = self.selectors[1:] if "selector" in update.players else ()
        loss = sum_over_selectors(update.loss, self.selectors)
        return update._replace(players=(*update.players, *later), loss=loss)


def _weights_of(player: str, params: Params) -> Params:
    """Returns a player's parameters, joined with those of any shared encoder."""
    return params.get("encoder", {}) | params[player]


def select_then_predict(
    players: Players,
    init: Callable[[Key, Batch], tuple[Params, Extra]],
    updates: tuple[Update, ...],
    judge: Callable[[Outputs, Units], Verdict],
    warm_starts: tuple[Stage, ...] = (),
) -> Method:
    """Returns the method that trains by `updates`, and makes its test-time masks from `judge`."""
    config, quota = players.config, make_quota(players.config)
    calibrates = config.budget == "corpus" and config.calibrate and not config.GATES_BRING_MASK

    def init_all(key: Key, batch: Batch) -> tuple[Params, Extra]:
        params, extra = init(key, batch)
        params |= players.mitigation.init(jax.random.fold_in(key, 3), batch)
        later = {name: jax.tree.map(jnp.copy, extra) for name in players.selectors[1:]}
        return params, {**extra, **later, "threshold": jnp.float32(0.5)}

    def decode(verdict: Verdict, units: Units, extra: Extra) -> tuple[Array, PerUnit]:
        """Returns the units that are kept at test time, and the scores that they were chosen by."""
        kept, scores = verdict.kept, verdict.scores
        if config.GATES_BRING_MASK:
            return kept, scores
        if config.switch_cost and config.unit == "word" and RANKS_SCORES.test(config):
            scores = fuse_scores(scores, units.valid, units.batch.sentences, config.switch_cost)
        if config.budget != "corpus":
            return samplers.top_k_mask(scores, quota(units), units.valid), scores
        if calibrates:
            scores = relative_scores(scores, units.valid) if config.relative else scores
            kept = scores > extra["threshold"]
        return keep_at_least_one(kept, scores, units.valid) if config.keep_one else kept, scores

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        units = players.units(batch)

        def decide(outputs: Outputs, noise: PerUnit) -> PerUnit:
            verdict = judge(outputs, units)
            return jnp.where(verdict.kept, verdict.openings, 0)

        outputs = players.select(params, units)
        if players.unroll:
            _, outputs = players.unroll(params, outputs, decide)
        verdict = judge(outputs, units)
        kept, scores = decode(verdict, units, extra)
        gates = units.to_words(verdict.gates(kept))
        return Output(players.predict(params, batch, gates), gates, units.to_words(scores))

    def predict_from_random_mask(params: Params, batch: Batch, key: Key) -> Logits:
        (mask_key, predictor_key), units = jax.random.split(key), players.units(batch)
        even = jnp.zeros(units.valid.shape)
        mask = samplers.gumbel_top_k(mask_key, even, quota(units), units.valid)
        return players.predict(params, batch, units.to_words(mask), predictor_key)

    train = Stage("train", updates, config.epochs, promised_rate(config), config.average_decay)
    if players.copies_encoder and not any(stage.epochs for stage in warm_starts):
        train = train._replace(enter=functools.partial(_copy_encoder, players.selectors))
    stages = (
        _pretraining_stage(players, "pretrain", config.pretrain, lambda batch: batch.valid),
        _pretraining_stage(players, "skew", config.skew, lambda b: b.valid & (b.sentences == 0)),
        *players.mitigation.stages(
            (*warm_starts, train),
            players.predicting,
            supervised_objective(predict_from_random_mask, task_losses),
        ),
    )
    run = tuple(stage for stage in stages if stage.epochs)
    threshold = ThresholdRule(config.selection, marks=getattr(config, "match_marks", False))
    return Method(init_all, run, explain, players.predict, calibrates, threshold=threshold)


def _copy_encoder(
    selectors: tuple[str, ...], params: Params, extra: Extra, key: Key
) -> tuple[Params, Extra]:
    """Starts the selectors from the predictor's transformer, which knows the task. This is ours."""
    encoder = {"encoder": params["predictor"]["encoder"]}
    return params | {name: params[name] | encoder for name in selectors}, extra


def _pretraining_stage(
    players: Players, name: str, epochs: int, shown: Callable[[Batch], Bool[Array, "texts units"]]
) -> Stage:
    """Returns a stage that trains the predictor alone, on the words that are `shown`."""

    def gates(batch: Batch) -> PerUnit:
        return shown(batch).astype(jnp.float32)

    def predict(params: Params, batch: Batch, key: Key) -> Logits:
        return players.predict(params, batch, gates(batch), key)

    schedule = "warm" if players.config.schedule == "warm" else "constant"
    optimizer = stage_optimizer(players.config, players.problem, max(epochs, 1), schedule)
    loss = as_loss(supervised_objective(predict, task_losses))
    update = Update(players.predicting, loss, optimizer)
    return Stage(name, (update,), epochs, pretraining_gates=gates)


def gated(make_gate: Callable[[Any], Gate], config: type[GateConfig] = GateConfig) -> Recipe:
    """Returns the recipe that trains a selector and a predictor through `make_gate(config)`.

    It holds `selection`, and has the default settings of the built-in gates on each task.
    """

    def build(config: GateConfig, problem: Problem) -> Method:
        return joint_method(config, problem, make_gate(config))

    return Recipe(config, build, presets.GATES)


def chosen_gate(config: AnyGateConfig) -> Gate:
    """Returns the gate that the option `gate` names."""
    return {
        "gumbel": gumbel_gate(config.temperature),
        "hardkuma": hardkuma_gate(),
        "hard_concrete": hard_concrete_gate(config.temperature),
        "topk": top_k_gate(config.temperature, make_quota(config)),
    }[config.gate]


def joint_method(
    config: GateConfig,
    problem: Problem,
    gate: Gate,
    shared: bool = False,
    factors: LearningRateFactors = lambda info: {},
) -> Method:
    """Returns the method in which one update on `gated_objective` moves both players."""
    players, control = Players(config, problem, gate.outputs, shared), rate_control(config, problem)
    objective = gated_objective(players, gate, control)
    update = players.update(objective, ("selector", *players.predicting), factors)
    return gated_method(config, players, gate, control, update)


def gated_method(
    config: GateConfig, players: Players, gate: Gate, control: RateControl, *updates: Update
) -> Method:
    """Returns the method that runs any warm start, and then the `updates`."""

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), control.init()

    warm = warm_start(config, players, gate)
    return select_then_predict(players, init, updates, gate.judge, (warm,))


def warm_start(config: GateConfig, players: Players, gate: Gate) -> Stage:
    """Returns the first stage, in which the selector learns as soft attention. This is ours.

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
    return Stage("warm_start", (players.for_every_selector(update),), config.warm_start)


def make_quota(config: RationaleConfig) -> Callable[[Units], Int[Array, " texts"]]:
    """Returns a function for the number of units that each text keeps, under a budget per text."""
    share = 0 if config.budget == "one" else config.selection
    return lambda units: units.quota(share)


def promised_rate(config: RationaleConfig) -> float | None:
    """Returns the share of words that the masks should keep, or None if they promise none."""
    counts_sentences = config.unit == "sentence" and config.budget != "corpus"
    has_no_target = isinstance(config, GateConfig) and (
        config.match_marks or not AIMS_AT_SELECTION.test(config)
    )
    return None if counts_sentences or has_no_target else config.selection


def rate_control(config: GateConfig, problem: Problem, warm_start: bool = False) -> RateControl:
    """Returns the penalties on the share of kept units, and on switches between them."""
    constraints = {}
    if not (gates_meet_rate(config) or config.match_marks):
        constraints["selection"] = _selection_constraint(config)
    if FIXED_WEIGHTS.test(config):
        constraints["transitions"] = _constraint(config, None, config.continuity_weight, True)
    elif config.transitions and not warm_start:  # A ceiling would flatten a warm start's attention.
        constraints["transitions"] = _constraint(config, config.transitions, 0.0, True)
    return _control(config, constraints, 0 if warm_start else problem.steps_per_epoch)


def selection_control(config: Any, problem: Problem) -> RateControl:
    """Returns the penalty on the share of kept units, for a config with `RATE_CONTROL_OPTIONS`."""
    return _control(config, {"selection": _selection_constraint(config)}, problem.steps_per_epoch)


def _control(config: Any, constraints: dict[str, Constraint], steps_per_epoch: int) -> RateControl:
    on_counts = config.controller == "counts"
    warmup_steps = 0.0 if on_counts else config.warmup * config.epochs * steps_per_epoch
    barrier, drawn = config.controller == "augmented", config.controller == "drawn"
    return RateControl(constraints, warmup_steps, barrier, on_counts, drawn)


def _selection_constraint(config: Any) -> Constraint:
    return _constraint(config, config.selection, config.sparsity_weight, at_most=False)


def _constraint(config: Any, target: float | None, weight: float, at_most: bool) -> Constraint:
    rate = config.multiplier_rate
    if config.controller == "geco":
        geco = regularizers.geco(rate, config.multiplier_decay, config.multiplier_start)
        return Constraint(target, True, geco)
    if config.controller == "counts":
        return Constraint(None, True, fixed_weight(weight, at_most=True))
    if FIXED_WEIGHTS.test(config):
        return Constraint(target, at_most, fixed_weight(weight, at_most))
    augmented = regularizers.augmented_lagrangian(rate, config.damping, at_most=at_most)
    return Constraint(target, at_most, augmented)
