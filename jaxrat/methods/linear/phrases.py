"""Evidence by phrase: each phrase is read alone, and the kept ones vote. This is ours.

    v = the linear predictor's vote, if a phrase were the whole text
    z ~ HardKuma(softplus(o), softplus(-o)),  where o = g(that phrase) + vote_weight * log |v|
    logits = the linear predictor on the phrases that z keeps

A selector that reads the whole text can decide the class, and then show words to match (Bai et
al., 2021). This gate knows nothing outside its phrase, so a phrase with no kept word has no effect.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxrat import regularizers, samplers
from jaxrat.core.batch import Batch, mean_over
from jaxrat.core.groups import Groups, groups_of
from jaxrat.core.method import Method, Problem, Recipe, Stage, ThresholdRule, Update, VotedOutput
from jaxrat.core.options import (
    BELOW_ONE,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Conflict,
    Needs,
    one_of,
    option,
    rules,
    same_as,
)
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.methods.linear.predictor import (
    Kept,
    LinearConfig,
    LinearPredictor,
    States,
    pool_states,
    standardise,
)
from jaxrat.methods.rationale.options import NOT_MATCHING_GOLD, GateConfig
from jaxrat.methods.training import make_optimizer
from jaxrat.objectives.hardkuma import hardkuma_shapes
from jaxrat.objectives.objective import Terms, add_rationale_loss, as_loss
from jaxrat.objectives.rate_control import Constraint, RateControl
from jaxrat.pretrained.dropout import dropout

# Where dev chooses the share, its first try keeps about this many units of a text.
_UNITS_A_TEXT = {"phrase": 1.6, "sentence": 1.6, "word": 6.0}
_INPUT_SCALE = 10.0  # The gate's inputs have a length near 1, which Adam's steps would barely move.
# L2 penalties, in units of scikit-learn's 1 / C. Gold rationales tell a gate more than labels do.
_GATE_PENALTY, _GOLD_GATE_PENALTY, _PROBE_PENALTY = 150.0, 10.0, 1.0
_REFITTED = "kept_predictor"  # The second predictor, if there is one, which reads the kept words.
_QUIET_VOTE = 0.1  # Votes below this size all have about the same logarithm.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhraseConfig(LinearConfig):
    unit: str = option(
        "phrase",
        "Short texts keep phrases, and long ones sentences. With `rationale_weight`, or a small "
        "`selection`, they keep words.",
        one_of(_UNITS_A_TEXT),
    )
    selection: float = option(
        0.4, "Unless you give it, dev chooses the share. See `selection_cost`.", FRACTION
    )
    selection_cost: float = option(
        0.0,
        "The dev score that a shorter highlight may cost. Above 0, dev chooses the share of words "
        "to keep, up to `selection`. It is 0 if you give `selection`.",
        BELOW_ONE,
    )
    pretrain: int = option(
        5, "The epochs in which the votes learn, with every phrase kept.", POSITIVE
    )
    vote_weight: float = option(
        3.0,
        "How much a large vote opens its phrase's gate. It is 0 with `rationale_weight`, and on "
        "long texts, whose strongest sentences are often about something else. At 0, a second "
        "predictor learns from the kept words.",
        NOT_NEGATIVE,
    )
    rationale_weight: float = same_as(GateConfig, "rationale_weight")
    match_marks: bool = same_as(GateConfig, "match_marks")

    RULES = rules(
        Needs(NOT_MATCHING_GOLD, ["selection", "selection_cost"]),
        Conflict(
            lambda c: c.match_marks and not c.rationale_weight,
            "`match_marks` needs `rationale_weight`. Give `selection` instead.",
        ),
    )


def passage_of(config: PhraseConfig) -> str:
    """Returns what the encoder reads at a time. A word is read within its phrase."""
    return "sentence" if config.unit == "sentence" else "phrase"


def promised_rate(config: PhraseConfig) -> float | None:
    """Returns the share of words that the masks should keep, or None if dev chooses it."""
    return None if config.selection_cost or config.match_marks else config.selection


class Candidates(NamedTuple):
    """The units that a gate may keep. Each unit's features come from its phrase alone.

    `phrases` number the phrase that each unit is in. `loudness` is the log of its vote's size.
    """

    units: Groups
    phrases: Int[Array, " groups"]
    features: Float[Array, "groups features"]
    loudness: Float[Array, " groups"]


class PhraseModel:
    """The linear predictor, and the gate that chooses which units vote."""

    def __init__(self, config: PhraseConfig, problem: Problem) -> None:
        self._config, self._problem = config, problem
        self.predictor = LinearPredictor(config, problem, passage_of(config))
        # Whether a second predictor learns from the kept words alone. Gates that follow the votes
        # would hand it the words that the first has learnt by heart.
        self.refits = config.vote_weight == 0

    def init(self, key: Key) -> Params:
        """Returns the initial parameters of every player.

        The `selector` starts from the votes' sizes, and `probe` trains it.
        """
        size = sum(self.predictor.summaries.values())
        size = 2 * size + 3 if self._config.unit == "word" else size
        hidden = self._config.hidden_size
        selector = {
            "hidden": jax.random.normal(key, (size, hidden)) / _INPUT_SCALE,
            "output": jnp.zeros(size + 2 * hidden),
        }
        params, logits = self.predictor.init(), self._problem.logits
        params |= {_REFITTED: params["predictor"]} if self.refits else {}
        return params | {
            "phrase_scaling": params["scaling"],
            "selector": {"weights": selector, "bias": jnp.zeros(())},
            "probe": {"weights": jnp.zeros((size, logits)), "bias": jnp.zeros(logits)},
        }

    def fitted(self, params: Params, batch: Batch) -> Params:
        scaling = self.predictor.scaling_for(params, batch, self.predictor.passages(batch))
        return self.predictor.fitted(params, batch) | {"phrase_scaling": scaling}

    def candidates(self, params: Params, batch: Batch, states: States) -> Candidates:
        phrases, scaling = self.predictor.passages(batch), params["phrase_scaling"]
        params = params | {"scaling": scaling}
        pooled = pool_states(states, batch, phrases, batch.valid)
        votes, of_ngrams, of_states = self.predictor.votes(
            params, batch, phrases, batch.valid, pooled
        )
        summaries = jnp.hstack([standardise(scaling[name], pooled[name].texts) for name in pooled])
        if self._config.unit != "word":
            numbers = jnp.arange(votes.shape[0])
            return Candidates(phrases, numbers, summaries, self._loudness(votes))

        # A word whose letters lie in the previous word's pieces shares that word's gate.
        begins = (batch.ids[..., 0] > 0) | (jnp.diff(batch.sentences, prepend=-1) > 0)
        words = groups_of(batch, jnp.cumsum(begins, 1) - 1, batch.packing.sources.size)
        phrase = jnp.full(words.texts.shape, -1).at[words.cells].max(phrases.cells)
        loudness = self._loudness(words.total(of_ngrams + of_states))
        lengths = phrases.total(phrases.cells >= 0).clip(1)
        sizes = jnp.stack(
            [loudness + 1, self._loudness(votes)[phrase], jnp.log(lengths[phrase] / 8)], -1
        )
        word_features = [standardise(scaling[name], words.total(states[name])) for name in states]
        return Candidates(
            words, phrase, jnp.hstack([*word_features, summaries[phrase], 0.3 * sizes]), loudness
        )

    def _loudness(self, votes: Float[Array, "groups logits"]) -> Float[Array, " groups"]:
        """Returns the log norm of each vote. Votes on classes are centred first."""
        votes -= votes.mean(-1, keepdims=True) if self._problem.target.has_classes else 0
        return jnp.log(jnp.sqrt(jnp.sum(votes**2, -1) + 1e-12) + _QUIET_VOTE)

    def openness(
        self, params: Params, extra: Extra, candidates: Candidates, key: Key | None = None
    ) -> Float[Array, " groups"]:
        """Returns each unit's gate logit, which sets the two shape parameters of its HardKuma."""
        selector, x = params["selector"], dropout(key, candidates.features, self._config.dropout)
        hidden = jax.nn.relu(x @ selector["weights"]["hidden"])
        phrases = candidates.phrases[:, None]
        neighbours = sum(  # A word also hears from its two neighbours, if they are in its phrase.
            jnp.where(jnp.roll(phrases, by, 0) == phrases, jnp.roll(hidden, by, 0), 0)
            for by in (-1, 1)
        )
        learnt = (
            jnp.hstack([x, hidden, neighbours]) @ selector["weights"]["output"] + selector["bias"]
        )
        loudness = candidates.loudness - extra["usual_loudness"]
        return _INPUT_SCALE * learnt + self._config.vote_weight * loudness

    def select(
        self, params: Params, extra: Extra, batch: Batch, states: States
    ) -> tuple[PerUnit, Kept]:
        """Returns each word's P(z > 0), and whether it passes the threshold or is the best."""
        candidates = self.candidates(params, batch, states)
        words, openness = candidates.units.words, self.openness(params, extra, candidates)
        scores = batch.valid * _p_open(openness)[words]
        best = jnp.where(batch.valid, openness[words], -jnp.inf).argmax(-1, keepdims=True)
        is_best = words == jnp.take_along_axis(words, best, axis=1)
        return scores, batch.valid & ((scores > extra["threshold"]) | is_best)

    def explain(self, params: Params, extra: Extra, batch: Batch) -> VotedOutput:
        states = self.predictor.states(params, batch)
        scores, kept = self.select(params, extra, batch, states)
        logits, votes = self._answer(params, batch, kept, states)
        gain, shift = extra.get("gain", 1), extra.get("shift", jnp.zeros(1))[None]
        return VotedOutput(gain * logits + shift, 1.0 * kept, scores, gain * votes)

    def predict(self, params: Params, batch: Batch, gates: PerUnit | None) -> Logits:
        if gates is None:
            return self.predictor.predict(params, batch, None)
        # Only training has saved states, and only its gates are sure to keep phrases whole.
        states = None if batch.frozen is None else self.predictor.states(params, batch)
        return self._answer(params, batch, batch.valid & (gates > 0), states)[0]

    def _answer(
        self,
        params: Params,
        batch: Batch,
        kept: Kept,
        states: States | None,
        key: Key | None = None,
    ) -> tuple[Logits, Float[Array, "texts units logits"]]:
        """Returns the logits and votes.

        Whole phrases reuse `states`, and words are read again.
        """
        if states is None or self._config.unit == "word":
            states = self.predictor.states(params, batch, kept)
        params = params | {"predictor": params.get(_REFITTED, params["predictor"])}
        return self.predictor.answer(params, batch, kept, states, key)

    def refit_stage(self) -> Stage:
        def predict(params: Params, extra: Extra, batch: Batch, key: Key) -> Logits:
            states = self.predictor.states(params, batch)
            _, kept = self.select(params, extra, batch, states)
            return self._answer(params, batch, kept, states, key)[0]

        config = self._config
        stage = self.predictor.stage("refit", config.pretrain, _REFITTED, predict)
        # With words, each epoch runs the encoder, so the weaker penalties are left out.
        epochs = max(config.pretrain // 2, 1) if config.unit == "word" else config.pretrain
        return stage._replace(epochs=epochs, selection=promised_rate(config))

    def control(self, share: Array | float) -> RateControl:
        controller = regularizers.augmented_lagrangian(0.01, 5.0)
        constraints = {"selection": Constraint(share, False, controller)}
        return RateControl({} if self._config.match_marks else constraints)

    def objective(self, params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        """Returns HardKuma's Lagrangian on the loss of a probe that answers from one kept unit.

        The votes cannot judge the gates, since their n-grams have learnt the training rows by
        heart. The probe reads only the summaries, and learns with the gates.
        """
        config, target = self._config, self._problem.target
        selector_key, gate_key, probe_key = jax.random.split(key, 3)
        candidates = self.candidates(params, batch, self.predictor.states(params, batch))
        units, _, features, loudness = candidates
        # Votes grow with the number of classes, and would otherwise push every gate wide open.
        deviation = mean_over(units.texts >= 0, loudness) - extra["usual_loudness"]
        running = {"usual_loudness": extra["usual_loudness"] + deviation / (step + 1)}
        openness = self.openness(params, running, candidates, selector_key)
        z = samplers.hardkuma_sample(gate_key, *hardkuma_shapes(openness, -openness))

        probe, floor = params["probe"], 0.01  # The floor gives a text with no open gate a loss.
        unit_logits = dropout(probe_key, features, config.dropout) @ probe["weights"]
        each = target.losses(unit_logits + probe["bias"][None], batch.labels[units.texts])
        losses = units.by_text((z + floor) * each) / units.by_text(z + floor).clip(floor)

        scores = batch.valid * _p_open(openness)[units.words]
        usual = 1.25 * _UNITS_A_TEXT[config.unit] * batch.real.sum() / jnp.sum(units.texts >= 0)
        control = self.control(promised_rate(config) or jnp.minimum(usual, 0.5))
        penalty, info, extra = control.penalty(extra, {"selection": scores.sum(-1)}, batch, step)
        strength = _GOLD_GATE_PENALTY if config.rationale_weight else _GATE_PENALTY
        squares = strength * optax.tree.norm(params["selector"]["weights"], squared=True)
        squares += _PROBE_PENALTY * jnp.sum(probe["weights"] ** 2)
        penalty += squares / (2 * self._problem.steps_per_epoch * config.batch_size)
        scaled = self.predictor.loss_scale * losses
        return Terms(scaled, {"loss": losses}, None, None, scores, penalty, info, extra | running)


def _p_open(openness: Float[Array, " groups"]) -> Float[Array, " groups"]:
    """Returns P(z > 0)."""
    return 1 - samplers.hardkuma_masses(*hardkuma_shapes(openness, -openness))[0]


def _copy_predictor(params: Params, extra: Extra, key: Key) -> tuple[Params, Extra]:
    return params | {_REFITTED: params["predictor"]}, extra


def phrases(config: PhraseConfig, problem: Problem) -> Method:
    """Trains the votes first and then freezes them, so they cannot learn a code from the gates."""
    model = PhraseModel(config, problem)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        extra = {"threshold": jnp.float32(0.5), "usual_loudness": jnp.float32(0)}
        if not model.refits:  # A second predictor finds its word_features scale.
            extra |= {"gain": jnp.float32(1), "shift": jnp.zeros(problem.logits)}
        return model.init(key), {**model.control(0.5).init(), **extra}

    loss = as_loss(add_rationale_loss(model.objective, config.rationale_weight))
    factors = {"selector": 2.0, "probe": 4.0}
    update = Update(tuple(factors), loss, make_optimizer(config, problem), lambda info: factors)
    votes = model.predictor.stage("pretrain", config.pretrain)
    rate, decay = promised_rate(config), config.average_decay
    stages: tuple[Stage, ...] = (
        votes._replace(pretraining_gates=lambda batch: None),
        Stage("train", (update,), config.epochs, rate, decay, last=True),
    )
    if model.refits:
        stages = (stages[0], stages[1]._replace(enter=_copy_predictor), model.refit_stage())
    units = _UNITS_A_TEXT[config.unit]
    return Method(
        init,
        stages,
        model.explain,
        model.predict,
        calibrates=True,
        threshold=ThresholdRule(config.selection, config.selection_cost, config.match_marks, units),
        fitted=model.fitted,
        word_states=model.predictor.encoded,
    )


RECIPE = Recipe(PhraseConfig, phrases)
