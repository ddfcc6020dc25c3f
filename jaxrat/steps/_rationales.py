"""Trainers of a selector, and of a predictor that sees only the units that it keeps."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxrat import regularizers, samplers
from jaxrat.core.batch import Units
from jaxrat.core.kernel import State
from jaxrat.core.method import Output
from jaxrat.core.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step, Valid
from jaxrat.errors import JaxratError
from jaxrat.objectives.a2r import a2r_objective
from jaxrat.objectives.bernoulli import bernoulli_objective
from jaxrat.objectives.gates import Verdict, attention_verdict, bernoulli_verdict, top_k_gate
from jaxrat.objectives.hardkuma import gated_objective, hardkuma_gate
from jaxrat.objectives.objective import (
    RATIONALE_LOSS,
    Objective,
    Outputs,
    TaskLoss,
    Terms,
    add_rationale_loss,
)
from jaxrat.objectives.rate_control import Constraint, RateControl
from jaxrat.steps._arguments import COUNT, Arrays, Function, Functions, as_rate, require
from jaxrat.steps._trainer import MoreTerms, Trainer, make_trainer, make_update, weights_of

Share = Float[Array, ""]

_GAIN = 0.05  # So the threshold rests on about the last 40 batches.
# These replace the scores of a unit that is never kept, a unit that always is, and padding.
_NEVER, _ALWAYS, _PADDING = -1, 2, 3


def hardkuma(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    selection: optax.ScalarOrSchedule,
    transitions: float | None = None,
    multiplier_rate: float = 0.01,
    damping: float = 5.0,
    rationale_weight: float = 0.0,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer for HardKuma rationales: equation 13 of Bastings et al. (2019).

    The quadratic term, a barrier that keeps gates open, and the test-time threshold are ours.

    Args:
        selector: Gives `[batch, units, 2]`. Their softplus is each gate's shapes a and b.
        predictor: Gives `[batch, classes]`. It must not let a unit whose gate is 0 through.
        optimizer: Moves both players. `optax.partition` can give each a different one.
        selection: The share of valid units to keep: a number, a traced value or a schedule.
        transitions: A ceiling on switches between kept and dropped units, for each unit. 0: none.
        multiplier_rate: The step size of the Lagrange multipliers.
        damping: The weight of the quadratic term. Scale both with the task's loss.
        rationale_weight: The weight on the cross-entropy of the scores against the gold rationales,
            which `step` takes as `marks`.
        task_loss: Gives each example's loss from logits and labels. Default: the cross-entropy.
        terms: More losses, by name. Each is a function of what the step `Computed`.
    """
    gate = hardkuma_gate()
    functions = Functions({"selector": selector, "predictor": predictor}, gate.outputs, task_loss)
    require(NOT_NEGATIVE, rationale_weight=rationale_weight)
    control = _rate_control(transitions, multiplier_rate, damping)

    def objective(rate: Share) -> Objective:
        return add_rationale_loss(gated_objective(functions, gate, control(rate)), rationale_weight)

    extra = control(jnp.ones(())).init
    return _trainer(functions, objective, gate.judge, extra, optimizer, selection, terms)


def bernoulli(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    selection: optax.ScalarOrSchedule,
    transitions: float | None = None,
    samples: int = 4,
    exploration: float = 0.05,
    multiplier_rate: float = 0.01,
    damping: float = 5.0,
    rationale_weight: float = 0.0,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer for Bernoulli gates (Lei et al., 2016), held at a rate as in `hardkuma`.

    The selector gives one logit a unit, and learns by REINFORCE. A mask's reward is exp(-loss),
    where Lei et al. use -loss. The other arguments are as in `hardkuma`.

    Args:
        samples: The masks drawn for each example.
        exploration: The share of gates that a fair coin decides in training.
    """
    require(COUNT, samples=samples)
    require(BELOW_ONE, exploration=exploration)
    functions = Functions({"selector": selector, "predictor": predictor}, 1, task_loss)
    require(NOT_NEGATIVE, rationale_weight=rationale_weight)
    control = _rate_control(transitions, multiplier_rate, damping)

    def objective(rate: Share) -> Objective:
        reinforce = bernoulli_objective(
            functions, control(rate), samples, exploration, "probability"
        )
        return add_rationale_loss(reinforce, rationale_weight)

    def extra() -> Extra:
        return {"baseline": jnp.float32(0), **control(jnp.ones(())).init()}

    return _trainer(functions, objective, bernoulli_verdict, extra, optimizer, selection, terms)


def gumbel_topk(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    selection: optax.ScalarOrSchedule,
    transitions: float | None = None,
    temperature: float = 1.0,
    multiplier_rate: float = 0.01,
    damping: float = 5.0,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer that keeps each example's share by Gumbel top-k (Kool et al., 2019).

    The selector gives one logit a unit. The other arguments are those of `hardkuma`.

    Args:
        temperature: The temperature of `samplers.relaxed_top_k`, whose gradient the draw takes.
    """
    require(POSITIVE, temperature=temperature)
    functions = Functions({"selector": selector, "predictor": predictor}, 1, task_loss)
    control = _rate_control(transitions, multiplier_rate, damping)(None)

    def objective(rate: Share) -> Objective:
        gate = top_k_gate(temperature, lambda units: units.quota(rate))
        return gated_objective(functions, gate, control)

    arguments = optimizer, selection, terms
    return _trainer(
        functions, objective, attention_verdict, control.init, *arguments, per_example=True
    )


def a2r(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    selection: optax.ScalarOrSchedule,
    soft_predictor: Function | None = None,
    js_weight: float = 1.0,
    exploration: float = 0.05,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer for A2R (Yu et al., 2021). Its params also hold `"soft_predictor"`.

    The selector gives one logit a unit, and their softmax is the attention. The predictor sees the
    top `selection` of each example. The other arguments are those of `hardkuma`.

    Args:
        soft_predictor: Like `predictor`, but its gates are the attention, which sums to 1. The
            paper's encodes the whole input, and then pools by it. Default: `predictor`.
        js_weight: The weight on the Jensen-Shannon divergence between the two predictions.
        exploration: The share of examples whose training mask is random.
    """
    require(NOT_NEGATIVE, js_weight=js_weight)
    require(BELOW_ONE, exploration=exploration)
    soft = soft_predictor or predictor
    players = {"selector": selector, "predictor": predictor, "soft_predictor": soft}
    functions = Functions(players, 1, task_loss, compares=True)

    def f_a(params: Params, units: Units, alpha: PerUnit, key: Key) -> Logits:
        return functions.logits("soft_predictor", params, units.batch.inputs, alpha, key)

    def objective(rate: Share) -> Objective:
        return a2r_objective(functions, f_a, lambda u: u.quota(rate), js_weight, exploration)

    arguments = optimizer, selection, terms
    return _trainer(functions, objective, attention_verdict, dict, *arguments, per_example=True)


def _rate_control(
    transitions: float | None, multiplier_rate: float, damping: float
) -> Callable[[Share | None], RateControl]:
    """Returns a function that builds the `RateControl` for a share to keep, or for no share."""
    require(POSITIVE, multiplier_rate=multiplier_rate)
    require(NOT_NEGATIVE, damping=damping)

    def constraint(target: Any, at_most: bool) -> Constraint:
        controller = regularizers.augmented_lagrangian(multiplier_rate, damping, at_most=at_most)
        return Constraint(target, at_most, controller)

    ceiling = {}
    if transitions is not None:
        require(BELOW_ONE, transitions=transitions)
        # As for the commands, 0 means none. No mask reaches a ceiling of 1.
        ceiling = {
            "transitions": constraint(jnp.where(transitions > 0, transitions, 1.0), at_most=True)
        }

    def control(rate: Share | None) -> RateControl:
        share = {} if rate is None else {"selection": constraint(rate, at_most=False)}
        return RateControl(share | ceiling, barrier=True)

    return control


def _trainer(
    functions: Functions,
    objective_at: Callable[[Share], Objective],
    judge: Callable[[Outputs, Units], Verdict],
    extra: Callable[[], Extra],
    optimizer: optax.GradientTransformation,
    selection: optax.ScalarOrSchedule,
    more: MoreTerms,
    per_example: bool = False,
) -> Trainer:
    """Returns a trainer that updates its test-time threshold at each step, to meet `selection`.

    With `per_example`, every example keeps the share, and the threshold only rounds its count.
    """
    rate = as_rate(selection)

    def objective(params: Params, extra: Extra, batch: Arrays, key: Key, step: Step) -> Terms:
        terms = objective_at(rate(step))(params, extra, batch, key, step)
        assert terms.gates is not None
        if batch.marks is not None and RATIONALE_LOSS not in terms.info:
            raise JaxratError(
                "`marks` need a `rationale_weight`, which hardkuma and bernoulli take."
            )
        selected = jnp.sum(terms.gates > 0) / jnp.maximum(batch.valid.sum(), 1)
        draws = terms.gates.size // batch.valid.size
        return terms._replace(info=terms.info | {"selected": selected / draws})

    def decode(state: State, batch: Arrays) -> tuple[Verdict, PerUnit]:
        """Returns the selector's verdict, and the scores that the threshold applies to."""
        units = functions.units(batch)
        verdict = judge(functions.select(weights_of(state), units, None), units)
        return verdict, bound_scores(
            verdict.scores, batch.valid, rate(state.step) if per_example else None
        )

    def after_step(before: State, after: State, batch: Arrays) -> Extra:
        scores = jnp.stack([decode(state, batch)[1] for state in (before, after)])
        shares, last = jnp.stack([rate(before.step), rate(after.step)]), before.extra["threshold"]
        return {"threshold": next_threshold(last, scores, shares, batch.valid, before.step)}

    def explain(params: Params, state: State, batch: Arrays) -> Output:
        verdict, ranked = decode(state, batch)
        gates = verdict.gates(batch.valid & (ranked > state.extra["threshold"]))
        logits = functions.predict(params, batch, gates, None)
        return Output(logits, gates, jnp.where(batch.valid, verdict.scores, 0))

    def first_extra(params: Params) -> Extra:
        return extra() | {"threshold": jnp.float32(0.5)}

    update = make_update(functions, tuple(functions.functions), objective, optimizer, more)
    return make_trainer(functions, [update], explain, first_extra, after_step)


def bound_scores(scores: PerUnit, valid: Valid, share: Float[Array, ""] | None) -> PerUnit:
    """Changes scores from 0 to 1 so that any threshold keeps each row's best unit.

    With a `share`, any threshold keeps that share of each row, rounded up or down.
    """
    if share is None:
        best = jnp.where(valid, scores, _NEVER).argmax(-1, keepdims=True)
        return jnp.where(jnp.arange(valid.shape[1])[None] == best, _ALWAYS, scores)
    exact = share * valid.sum(-1)  # The margins absorb the rounding of one that should be whole.
    counts = jnp.stack([jnp.floor(exact + 1e-3), jnp.ceil(exact - 1e-3)]).clip(1)
    fewest, most = samplers.top_k_mask(scores, counts, valid) > 0
    return jnp.where(fewest, _ALWAYS, jnp.where(most, scores, _NEVER))


def next_threshold(
    threshold: Float[Array, ""],
    scores: Float[Array, "2 batch units"],
    shares: Float[Array, " 2"],
    valid: Valid,
    step: Step,
) -> Float[Array, ""]:
    """Returns the next threshold, from the scores and the share before and after an update.

    One batch's quantile is noisy, and an average of quantiles lags behind the scores. So the
    threshold keeps its rank in the batch through the update, and only that rank is averaged.
    """
    before, after = jnp.where(valid[None], scores, _PADDING).reshape(2, -1)
    wanted = (1 - shares) * valid.sum()
    nearest = jnp.max(before, where=before <= threshold, initial=before.min())
    error = jnp.interp(threshold, *_neighbouring_ranks(nearest, before)) - wanted[0]
    rank = wanted[1] + (1 - jnp.maximum(_GAIN, 1 / (step + 1))) * error
    lower = samplers.top_k_mask(-after, jnp.maximum(rank + 1, 1)) > 0
    values, ranks = _neighbouring_ranks(jnp.max(after, where=lower, initial=_NEVER), after)
    moved = jnp.where(shares[1] < 1, jnp.interp(rank, ranks, values), _NEVER)
    moved = moved.clip(_NEVER + 0.5, _ALWAYS - 0.5)
    return jnp.where(valid.any(), moved, threshold).astype(threshold.dtype)


def _neighbouring_ranks(
    score: Float[Array, ""], scores: Float[Array, " n"]
) -> tuple[Float[Array, " 3"], Float[Array, " 3"]]:
    """Returns `score` with the next lower and higher scores, and their ranks, without a slow sort.

    Equal scores share the middle rank. With the last rank, the threshold would creep upwards.
    """
    below = jnp.max(scores, where=scores < score, initial=scores.min())
    above = jnp.min(scores, where=scores > score, initial=scores.max())
    values = jnp.stack([below, score, above])
    return values, (len(scores) + jnp.sign(values[:, None] - scores[None]).sum(-1)) / 2
