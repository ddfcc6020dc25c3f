"""A selector for the linear predictor, which is told how each word votes. This is ours.

The predictor learns from whole texts and is then frozen, as Bai et al. (2021) advise, so the two
cannot agree on a code. The selector can only choose words that already mean something to it.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.components import decoding
from jaxrat.components.gates import Gate
from jaxrat.components.marks import with_marks
from jaxrat.components.objective import Outputs, as_loss
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import Method, Output, Problem, Stage, ThresholdRule, Update, task_losses
from jaxrat.core.options import BELOW_ONE, option
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.errors import JaxratError
from jaxrat.families.linear import LinearConfig, LinearPredictor, Reads, averaged
from jaxrat.families.selection import DependentConfig
from jaxrat.families.training import make_optimizer
from jaxrat.losses.hardkuma import gated_objective
from jaxrat.nets.network import as_network
from jaxrat.nets.players import Selector

# Options of a selector and a predictor that learn together, and the values that switch them off.
JOINT_OPTIONS = {"unit": "word", "dependent": False, "mitigation": "none", "skew": 0}
JOINT_OPTIONS |= {"warm_start": 0, "hierarchical": False, "budget": "corpus", "calibrate": True}
_HINTS = 6
_DEVIATION = 0.4  # That of word vectors, which the networks suit.


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuidedConfig(DependentConfig, LinearConfig):
    selection_cost: float = option(
        0.0,
        "If above 0, keeps the smallest share of words, up to `selection`, that costs less than "
        "this much of dev's score. It is 0.01 under `linear`, unless you give `selection`.",
        BELOW_ONE,
        needs=("linear", True),
        before=0.0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, off in JOINT_OPTIONS.items() if self.linear else ():
            if getattr(self, name) != off:
                raise JaxratError(f"`{name}={getattr(self, name)!r}` needs `linear=False`.")
        if self.linear and not self.pretrain:
            raise JaxratError("`linear` learns only in its `pretrain` epochs. Give at least 1.")

    def promised_rate(self) -> float | None:
        return None if self.selection_cost else super().promised_rate()

    def threshold_rule(self) -> ThresholdRule:
        return super().threshold_rule()._replace(cost=self.selection_cost)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.linear:
            unused["dropout_on"] = "`linear=False`"
            for name in ("schedule", "clip_norm", "average_decay"):  # They act on the selector.
                del unused[name]
        if self.match_marks:
            unused["selection_cost"] = "`match_marks=False`"
        return unused


class GuidedPlayers:
    task_loss = staticmethod(task_losses)

    def __init__(self, config: GuidedConfig, problem: Problem, gate: Gate) -> None:
        self.predictor, self._problem = LinearPredictor(config, problem), problem
        encoding = config.encoding(problem)._replace(encoder=config.selector_encoder or "conv")
        encoding = encoding._replace(layer_norm=config.selector_norm)
        self._selector = as_network(Selector(encoding, gate.outputs), config.precision)

    def init(self, key: Key, batch: Batch) -> Params:
        blank = jnp.zeros((*batch.packing.sources.shape, self._problem.embedding_size + _HINTS))
        own = self._selector.init(key, blank, self.units(batch))
        own["head"] = jax.tree.map(
            jnp.zeros_like, own["head"]
        )  # So it starts from the votes alone.
        return {"selector": own, **self.predictor.init()}

    def units(self, batch: Batch) -> Units:
        return units_of(batch, "word")

    def select(self, params: Params, units: Units, key: Key | None = None) -> Outputs:
        batch = units.batch
        reads = self.predictor.read(params, batch)
        hints, states = (
            self._hints(params, batch, reads),
            reads.get("encoder", reads["vectors"]).words,
        )
        states *= jax.lax.rsqrt(jnp.mean(states**2, -1, keepdims=True) + 1e-12)
        seen = jnp.concatenate([_DEVIATION * states, batch.packing.pack(hints)], -1)
        # HardKuma's first output opens the gate, and its second closes it.
        start = (hints[..., :1] - 1) * jnp.array([[[1.0, -1.0]]])
        return start + self._selector.apply(params["selector"], seen, units, key)

    def predict(self, params: Params, batch: Batch, gates: PerUnit, key: Key | None) -> Logits:
        """For training. The kept words' states in the whole text stand in for a second reading."""
        whole = self.predictor.read(params, batch)
        reads = {name: averaged(read.words, batch, gates) for name, read in whole.items()}
        return self.predictor.votes(params, batch, gates, reads).logits

    def _hints(
        self, params: Params, batch: Batch, reads: Reads
    ) -> Float[Array, "texts units hints"]:
        """How far each word speaks for the whole text's answer, and how much it says at all."""
        logits, of_ngrams, of_states = self.predictor.votes(params, batch, None, reads)
        leaning = self._problem.target.leaning(logits)[:, None]
        both, lengths = of_ngrams + of_states, jnp.maximum(batch.valid.sum(-1, keepdims=True), 1)
        hints = [jnp.sum(votes * leaning, -1) for votes in (both, of_ngrams, of_states)]
        hints.append(jnp.sqrt(jnp.mean(both**2, -1)))
        usual = jnp.sqrt(jnp.sum(hints[0] ** 2, -1, keepdims=True) / lengths + 1e-6)
        margin = jnp.tanh(jnp.sum(leaning[:, 0] * logits, -1, keepdims=True) / 4)
        hints = [*(hint / usual for hint in hints), margin, jnp.log(lengths / 16)]
        return jnp.stack(jnp.broadcast_arrays(*hints), -1)


def guided(config: GuidedConfig, problem: Problem, gate: Gate) -> Method:
    """The predictor's stage, and then the selector's, on HardKuma's objective."""
    players = GuidedPlayers(config, problem, gate)
    # Where dev will choose the rate, training aims at the middle of its range.
    aim = config.selection / 2 if config.selection_cost else config.selection
    control = dataclasses.replace(config, selection=aim).rate_control(problem)
    loss = as_loss(with_marks(gated_objective(players, gate, control), config.rationale_weight))
    slower = {"selector": config.selector_rate}
    update = Update(("selector",), loss, make_optimizer(config, problem), lambda info: slower)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return players.init(key, batch), {**control.init(), "threshold": jnp.float32(0.5)}

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        units = players.units(batch)
        scores = batch.valid * gate.judge(players.select(params, units), units).scores
        if config.switch_cost:
            scores = decoding.fused(scores, batch.valid, batch.sentences, config.switch_cost)
        if config.relative:
            scores = decoding.relative(scores, batch.valid)
        kept = scores > extra["threshold"]
        # Whole gates, so that only the choice of words reaches the predictor.
        gates = 1.0 * (
            decoding.at_least_one(kept, scores, batch.valid) if config.keep_one else kept
        )
        return players.predictor.output(params, batch, batch.valid * gates, scores)

    whole = players.predictor.stage("pretrain", config.pretrain)
    stages = (
        whole._replace(pretraining_gates=lambda batch: None),
        Stage(
            "train",
            (update,),
            config.epochs,
            config.promised_rate(),
            config.average_decay,
            last=True,
        ),
    )
    method = players.predictor.method(init, stages, explain)
    return method._replace(calibrates=True, threshold=config.threshold_rule())
