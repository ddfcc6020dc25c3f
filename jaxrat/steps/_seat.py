"""The trainer of SEAT's student."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrat import samplers
from jaxrat.adversarial import NORMS
from jaxrat.core.kernel import State
from jaxrat.core.method import Output
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.errors import JaxratError
from jaxrat.objectives.objective import TaskLoss
from jaxrat.objectives.seat import seat_objective
from jaxrat.steps._arguments import COUNT, Arrays, Function, Functions, as_rate, require
from jaxrat.steps._trainer import MoreTerms, Trainer, make_trainer, make_update


def seat(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    selection: optax.ScalarOrSchedule | None = None,
    top_k: int = 7,
    radius: float = 0.1,
    norm: str = "l2",
    pgd_steps: int = 10,
    stability_weight: float = 1.0,
    topk_weight: float = 1.0,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer for SEAT's student: equation 6 of Hu et al. (2023).

    Give `init` the params of an attention model that you have trained. They are kept as the
    teacher, and the student starts from them. Only its selector learns. The labels are used only
    to report `loss`. In `explain`, the scores are the attention, and the logits rest on all of it.

    Args:
        selector: Gives `[batch, units, 1]`, whose softmax is the attention w.
        predictor: Gives y(x, w) as `[batch, classes]`. Its gates are w. It is frozen, so its key
            is always None. Under attack, w may be negative, and need not sum to 1.
        optimizer: It sees the params of both players, and moves the selector's.
        selection: The share of each example that `explain` keeps. Default: its `top_k` units.
        top_k: The k of equation 5, which holds the student's top units near the teacher's.
        radius: R, the largest change that the attack makes to w.
        norm: `l2` or `linf`, in which that is measured.
        pgd_steps: The steps of the attack.
        stability_weight: lambda_1, on the change in the prediction under that attack.
        topk_weight: lambda_2, on equation 5.
        task_loss: Gives each example's loss from logits and labels. Default: the cross-entropy.
        terms: More losses, by name. Each is a function of what the step `Computed`.
    """
    require(COUNT, top_k=top_k, pgd_steps=pgd_steps)
    require(POSITIVE, radius=radius)
    require(NOT_NEGATIVE, stability_weight=stability_weight, topk_weight=topk_weight)
    if norm not in NORMS:
        raise JaxratError(f"`norm` is {norm!r}, but must be one of: {', '.join(NORMS)}.")
    rate = None if selection is None else as_rate(selection)
    players = {"selector": selector, "predictor": predictor}
    functions = Functions(players, 1, task_loss, frozen=("predictor",), compares=True)

    def read(
        params: Params, batch: Arrays, key: Key | None
    ) -> tuple[PerUnit, Callable[..., Logits]]:
        scores = functions.select(params, functions.units(batch), key)[..., 0]
        attention = jax.nn.softmax(scores, where=batch.valid)
        return attention, lambda w: functions.predict(params, batch, w, None)

    def explain(params: Params, state: State, batch: Arrays) -> Output:
        w, y = read(params, batch, None)
        k = functions.units(batch).quota(rate(state.step)) if rate else top_k
        return Output(y(w), samplers.top_k_mask(w, k, batch.valid), w)

    def first_extra(params: Params) -> Extra:
        return {"teacher": jax.tree.map(jnp.copy, params)}  # A buffer cannot be donated twice.

    weights = {"closeness": 1.0, "stability": stability_weight, "topk": topk_weight}
    attack = {"norm": norm, "steps": pgd_steps}
    objective = seat_objective(read, functions.task_loss, weights, top_k, radius, **attack)
    update = make_update(functions, ("selector",), objective, optimizer, terms)
    return make_trainer(functions, [update], explain, first_extra)
