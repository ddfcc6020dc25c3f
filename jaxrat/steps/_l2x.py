"""The trainer of an explainer of a black box."""

import jax
import optax
from jaxtyping import Array, Bool

from jaxrat import samplers
from jaxrat.core.kernel import State
from jaxrat.core.method import Output
from jaxrat.core.options import BELOW_ONE, POSITIVE
from jaxrat.core.types import Extra, Key, Params, PerUnit, Step
from jaxrat.errors import JaxratError
from jaxrat.objectives.l2x import concrete_max, l2x_loss, l2x_objective, random_mask_objective
from jaxrat.objectives.mitigation import MASK_CLASSIFIER, mask_neutral_weights
from jaxrat.objectives.objective import TaskLoss, Terms, Weights
from jaxrat.steps._arguments import COUNT, Arrays, Function, Functions, check_labels, require
from jaxrat.steps._trainer import MoreTerms, Trainer, make_trainer, make_update

_MITIGATIONS = ("pretrain", "weight", "none")


def l2x(
    selector: Function,
    predictor: Function,
    optimizer: optax.GradientTransformation,
    *,
    k: int,
    mitigation: str = "pretrain",
    pretrain_steps: int | None = None,
    random_masks: int = 8,
    mask_classifier: Function | None = None,
    borrowing: float = 0.5,
    temperature: float = 0.5,
    task_loss: TaskLoss | None = None,
    terms: MoreTerms = None,
) -> Trainer:
    """Returns a trainer for L2X (Chen et al., 2018), with the mitigations of Bai et al. (2021).

    The labels are a black box's answers: its classes, or its probabilities. To let the selector
    see them, as Bai et al. do, put them in `inputs` too, and do not let the predictor read them.

    Args:
        selector: The explainer. It gives `[batch, units, 1]`.
        predictor: The approximator, which learns to mimic the black box from the kept units.
        optimizer: Moves every player.
        k: The number of units that explain an example.
        mitigation: With `pretrain`, the predictor learns from random masks only. With `weight`,
            each example is weighted by P(y) / P(y | mask). With `none`, as in Chen et al., the
            two players can agree on a code, in which a mask stands for a class.
        pretrain_steps: The steps on random masks, after which the predictor freezes and the
            selector starts, as in the paper. By default, both go on side by side, which is ours.
        random_masks: The random masks drawn for each example.
        mask_classifier: For `weight`: `(params, gates, valid, key)` to `[batch, classes]`, which
            shift the logits of the batch's class shares. Its params are `"mask_classifier"`,
            and its key is None.
        borrowing: For `weight`: the share of examples that are read through another's mask, so
            that each mask meets each class. This is ours, as are the weights' cap of 10 and
            their scaling to a mean of 1.
        temperature: The temperature of the relaxed draw.
        task_loss: Gives each example's loss from logits and labels. Default: the cross-entropy.
        terms: More losses, by name. Each is a function of what the step `Computed`. With
            `pretrain`, they train only the selector.
    """
    require(COUNT, k=k, random_masks=random_masks)
    require(POSITIVE, temperature=temperature)
    require(BELOW_ONE, borrowing=borrowing)
    _check_mitigation(mitigation, mask_classifier, pretrain_steps)
    players = {"selector": selector, "predictor": predictor}
    players |= {MASK_CLASSIFIER: mask_classifier} if mask_classifier else {}
    functions = Functions(players, 1, task_loss, default_loss=l2x_loss)

    def relax(key: Key, logits: PerUnit, valid: Bool[Array, "batch units"]) -> PerUnit:
        return concrete_max(key, logits, k, temperature, valid)

    def weigh(params: Params, batch: Arrays, mask: PerUnit) -> Weights:
        mask = jax.lax.stop_gradient(mask)
        shift = functions.logits(MASK_CLASSIFIER, params, mask, batch.valid, None)
        check_labels(batch.labels, shift, "`mitigation='weight'` needs classes.")
        labels = batch.labels.argmax(-1) if batch.labels.ndim == 2 else batch.labels
        counts = 1 + batch.real @ jax.nn.one_hot(labels, shift.shape[1])  # No count may be 0.
        return mask_neutral_weights(shift, labels, counts / counts.sum(), batch)

    def on_random_masks(params: Params, extra: Extra, batch: Arrays, key: Key, step: Step) -> Terms:
        found = random_mask_objective(functions, k, random_masks)(params, extra, batch, key, step)
        return found._replace(parts={"random_mask_loss": found.losses})

    def explain(params: Params, state: State, batch: Arrays) -> Output:
        logits = functions.select(params, functions.units(batch), None)[..., 0]
        gates = samplers.top_k_mask(logits, k, batch.valid)
        scores = jax.nn.softmax(logits, where=batch.valid)
        return Output(functions.predict(params, batch, gates, None), gates, scores)

    if mitigation != "pretrain":
        objective = l2x_objective(functions, relax, borrowing if mask_classifier else 0.0)
        weights = weigh if mask_classifier else None
        update = make_update(functions, tuple(players), objective, optimizer, terms, weights)
        return make_trainer(functions, [update], explain)
    early, late = None, None
    if switch := pretrain_steps:
        early, late = (lambda step: step < switch), (lambda step: step >= switch)
    objective = l2x_objective(functions._replace(frozen=("predictor",)), relax)
    first = make_update(functions, ("predictor",), on_random_masks, optimizer, when=early)
    second = make_update(functions, ("selector",), objective, optimizer, terms, when=late)
    return make_trainer(functions, [first, second], explain)


def _check_mitigation(mitigation: str, classifier: Function | None, steps: int | None) -> None:
    if mitigation not in _MITIGATIONS:
        raise JaxratError(
            f"`mitigation` is {mitigation!r}, but must be one of: {', '.join(_MITIGATIONS)}."
        )
    if (mitigation == "weight") != (classifier is not None):
        raise JaxratError(
            "Give `mitigation='weight'` and a `mask_classifier` together, or neither."
        )
    if steps is not None:
        require(COUNT, pretrain_steps=steps)
        if mitigation != "pretrain":
            raise JaxratError("`pretrain_steps` only acts with `mitigation='pretrain'`.")
