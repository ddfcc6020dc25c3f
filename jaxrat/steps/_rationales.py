"""Trainers of a selector, and of a predictor that sees only the units that it keeps."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxrat import regularizers
from jaxrat.core.batch import Units
from jaxrat.core.kernel import State
from jaxrat.core.method import Output
from jaxrat.core.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.errors import JaxratError
from jaxrat.objectives.a2r import a2r_objective
from jaxrat.objectives.bernoulli import bernoulli_objective
from jaxrat.objectives.gates import Verdict, attention_verdict, bernoulli_verdict, top_k_gate
from jaxrat.objectives.hardkuma import gated_objective, hardkuma_gate
from jaxrat.objectives.marks import MARKS_LOSS, with_marks
from jaxrat.objectives.objective import Objective, Outputs, TaskLoss, Terms
from jaxrat.objectives.rate_control import Constraint, RateControl
from jaxrat.steps._arguments import COUNT, as_rate, require
from jaxrat.steps._players import Arrays, Function, Functions
from jaxrat.steps._threshold import bounded, follow
from jaxrat.steps._trainer import MoreTerms, Trainer, make_trainer, make_update, weights_of

Share = Float[Array, ""]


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
    """HardKuma rationales: equation 13 of Bastings et al. (2019).

    The quadratic term, a barrier that keeps gates open, and the test-time threshold are ours.

    Args:
        selector: Gives `[batch, units, 2]`. Their softplus is each gate's shapes a and b.
        predictor: Gives `[batch, classes]`. It must not let a unit whose gate is 0 through.
        optimizer: Moves both players. `optax.partition` can give each its own.
        selection: The share of valid units to keep: a number, a traced value or a schedule.
        transitions: A ceiling on switches between kept and dropped units, for each unit. 0: none.
        multiplier_rate: The step size of the Lagrange multipliers.
        damping: The weight of the quadratic term. Scale both with the task's loss.
        rationale_weight: The weight on the cross-entropy of the scores against the `marks` that
            `step` is given.
        task_loss: From logits and labels to a loss for each example. Default: the cross-entropy.
        terms: More losses, by name. Each is a function of what the step `Computed`.
    """
    gate = hardkuma_gate()
    functions = Functions({"selector": selector, "predictor": predictor}, gate.outputs, task_loss)
    require(NOT_NEGATIVE, rationale_weight=rationale_weight)
    control = _rate_control(transitions, multiplier_rate, damping)

    def objective(rate: Share) -> Objective:
        return with_marks(gated_objective(functions, gate, control(rate)), rationale_weight)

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
    """Bernoulli gates trained by REINFORCE (Lei et al., 2016), held at a rate as `hardkuma` is.

    The selector gives one logit a unit. A mask earns exp(-loss), where Lei's earns -loss. The other
    arguments are those of `hardkuma`.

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
        own = bernoulli_objective(functions, control(rate), samples, exploration, "probability")
        return with_marks(own, rationale_weight)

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
    """The same share of every example, drawn by Gumbel top-k (Kool et al., 2019).

    The selector gives one logit a unit. The other arguments are those of `hardkuma`.

    Args:
        temperature: That of `samplers.relaxed_top_k`, whose gradient the draw takes.
    """
    require(POSITIVE, temperature=temperature)
    functions = Functions({"selector": selector, "predictor": predictor}, 1, task_loss)
    control = _rate_control(transitions, multiplier_rate, damping)(None)

    def objective(rate: Share) -> Objective:
        gate = top_k_gate(temperature, lambda units: units.quota(rate))
        return gated_objective(functions, gate, control)

    arguments = optimizer, selection, terms
    return _trainer(functions, objective, attention_verdict, control.init, *arguments, each=True)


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
    """Attention to rationale (Yu et al., 2021). Its params also hold `"soft_predictor"`.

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
    return _trainer(functions, objective, attention_verdict, dict, *arguments, each=True)


def _rate_control(
    transitions: float | None, multiplier_rate: float, damping: float
) -> Callable[[Share | None], RateControl]:
    """From the share to keep, or from None if the gates meet it by themselves."""
    require(POSITIVE, multiplier_rate=multiplier_rate)
    require(NOT_NEGATIVE, damping=damping)

    def held(target: Any, at_most: bool) -> Constraint:
        controller = regularizers.augmented_lagrangian(multiplier_rate, damping, at_most=at_most)
        return Constraint(target, at_most, controller)

    ceiling = {}
    if transitions is not None:
        require(BELOW_ONE, transitions=transitions)
        # As for the commands, 0 means none. No mask reaches a ceiling of 1.
        ceiling = {"transitions": held(jnp.where(transitions > 0, transitions, 1.0), at_most=True)}

    def control(rate: Share | None) -> RateControl:
        share = {} if rate is None else {"selection": held(rate, at_most=False)}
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
    each: bool = False,
) -> Trainer:
    """With `each`, every example keeps its own share, and the threshold only rounds that."""
    rate = as_rate(selection)

    def objective(params: Params, extra: Extra, batch: Arrays, key: Key, step: Step) -> Terms:
        terms = objective_at(rate(step))(params, extra, batch, key, step)
        assert terms.gates is not None
        if batch.marks is not None and MARKS_LOSS not in terms.info:
            raise JaxratError(
                "`marks` need a `rationale_weight`, which hardkuma and bernoulli take."
            )
        selected = jnp.sum(terms.gates > 0) / jnp.maximum(batch.valid.sum(), 1)
        draws = terms.gates.size // batch.valid.size
        return terms._replace(info=terms.info | {"selected": selected / draws})

    def decode(state: State, batch: Arrays) -> tuple[Verdict, PerUnit]:
        """The selector's verdict, and the scores that the threshold applies to."""
        units = functions.units(batch)
        verdict = judge(functions.select(weights_of(state), units, None), units)
        return verdict, bounded(verdict.scores, batch.valid, rate(state.step) if each else None)

    def after_step(before: State, after: State, batch: Arrays) -> Extra:
        scores = jnp.stack([decode(state, batch)[1] for state in (before, after)])
        shares, last = jnp.stack([rate(before.step), rate(after.step)]), before.extra["threshold"]
        return {"threshold": follow(last, scores, shares, batch.valid, before.step)}

    def explain(params: Params, state: State, batch: Arrays) -> Output:
        verdict, ranked = decode(state, batch)
        gates = verdict.gates(batch.valid & (ranked > state.extra["threshold"]))
        logits = functions.predict(params, batch, gates, None)
        return Output(logits, gates, jnp.where(batch.valid, verdict.scores, 0))

    def first_extra(params: Params) -> Extra:
        return extra() | {"threshold": jnp.float32(0.5)}

    update = make_update(functions, tuple(functions.functions), objective, optimizer, more)
    return make_trainer(functions, [update], explain, first_extra, after_step)
