"""HardKuma rationales.

Bastings, Aziz and Titov, "Interpretable Neural Predictions with Differentiable Binary
Variables", ACL 2019. The model is section 5 and the objective is equation 13.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat import regularizers, samplers
from jaxrat.batch import Batch
from jaxrat.methods import classifier
from jaxrat.methods.base import (
    EMBEDDINGS,
    GAP,
    Extra,
    Info,
    Method,
    Output,
    Params,
    Problem,
    Recipe,
    Stage,
    Update,
    cross_entropy,
)
from jaxrat.methods.calibration import threshold_for_rate
from jaxrat.nets.embedding import embed
from jaxrat.nets.players import Selector, as_network
from jaxrat.options import BELOW_ONE, FRACTION, NOT_NEGATIVE, POSITIVE, one_of, option

Units = Float[Array, "texts units"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class HardKumaConfig(classifier.ClassifierConfig):
    selection: float = option(0.4, "The share of words to keep. Each task has a default.", FRACTION)
    transitions: float = option(
        0.0,
        "Ceiling on switches between kept and dropped words, per word (fused lasso). 0: none.",
        BELOW_ONE,
    )
    warmup: float = option(
        0.2, "The share of training over which the targets fall from 1.", BELOW_ONE
    )
    controller: str = option(
        "augmented", "The rule that moves the multipliers.", one_of(["augmented", "geco"])
    )
    multiplier_rate: float = option(0.01, "The multipliers' step size.", POSITIVE)
    damping: float = option(
        5.0,
        "Weight of the quadratic term.",
        NOT_NEGATIVE,
        needs=("controller", "augmented"),
    )
    multiplier_start: float = option(
        1e-4, "The multipliers' first value.", POSITIVE, needs=("controller", "geco")
    )
    multiplier_decay: float = option(
        0.99, "Decay of the violations' moving average.", BELOW_ONE, needs=("controller", "geco")
    )
    calibrate: bool = option(
        True, "Whether to set the test-time threshold on dev, so that masks meet --selection."
    )


def hardkuma(config: HardKumaConfig, problem: Problem) -> Method:
    selector = as_network(Selector(config.encoder, config.hidden_size, 2, config.dropout))
    predictor = classifier.make_predictor(config, problem)
    constraints = _constraints(config)
    warmup_steps = config.warmup * config.epochs * problem.steps_per_epoch

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        selector_key, predictor_key = jax.random.split(key)
        vectors = classifier.blank_vectors(problem, batch)
        params = {
            "selector": selector.init(selector_key, vectors, batch.packing),
            "predictor": predictor.init(predictor_key, vectors, batch.packing),
        }
        multipliers = {name: rule.controller.init() for name, rule in constraints.items()}
        return params, {"multipliers": multipliers, "threshold": jnp.float32(0.5)}

    def shapes(
        params: Params, vectors: Array, batch: Batch, key: PRNGKeyArray | None = None
    ) -> tuple[Units, Units]:
        """a, b = g(x; phi)."""
        outputs = selector.apply(params["selector"], vectors, batch.packing, key)
        positive = jnp.clip(jax.nn.softplus(outputs), 1e-6, 100.0)
        return positive[..., 0], positive[..., 1]

    def predict(params: Params, batch: Batch, z: Units) -> Float[Array, "texts classes"]:
        """f(x * z; theta)."""
        vectors = embed(params[EMBEDDINGS], batch)
        return predictor.apply(params["predictor"], vectors, batch.packing, z)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """-E(phi, theta) + lambda (R(phi) - r), with one sample for E: equations 13 and 15."""
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        vectors = embed(params[EMBEDDINGS], batch)
        a, b = shapes(params, vectors, batch, selector_key)
        z = samplers.hardkuma_sample(gate_key, a, b)
        logits = predictor.apply(params["predictor"], vectors, batch.packing, z, predictor_key)
        total = cross_entropy(logits, batch)

        p_zero, _, _ = samplers.hardkuma_masses(a, b)
        rates = {
            "selection": batch.rate(regularizers.expected_l0(p_zero, batch.valid)),
            "transitions": batch.rate(regularizers.expected_transitions(p_zero, batch.valid)),
        }
        info = {"loss": total, **rates}
        slack = jnp.maximum(1 - step / warmup_steps, 0) if warmup_steps else 0.0
        multipliers = {}
        for name, (target, at_most, controller) in constraints.items():
            violation = rates[name] - (target + slack * (1 - target))
            penalty, multipliers[name] = controller.update(extra["multipliers"][name], violation)
            total += penalty
            info[f"{name}_multiplier"] = multipliers[name].value
            info[name + GAP] = jnp.maximum(rates[name] - target, 0 if at_most else -1)
        return total, ({**extra, "multipliers": multipliers}, info)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        """A word's score is P(z > 0)."""
        a, b = shapes(params, embed(params[EMBEDDINGS], batch), batch)
        p_zero, p_one, p_between = samplers.hardkuma_masses(a, b)
        scores = 1 - p_zero
        if config.calibrate:
            # The paper's rule, except that a threshold decides which gates are 0.
            opening = jnp.where(p_between > p_one, samplers.kumaraswamy_mean(a, b), 1.0)
            z = jnp.where(scores > extra["threshold"], jnp.maximum(opening, 1e-6), 0.0)
        else:
            z = samplers.hardkuma_deterministic(a, b)
        z *= batch.valid
        return Output(predict(params, batch, z), z, scores * batch.valid)

    def calibrate(extra: Extra, scores: Float[np.ndarray, " units"]) -> Extra:
        return {**extra, "threshold": threshold_for_rate(scores, config.selection)}

    players = classifier.trained_players(config, "selector", "predictor")
    update = Update(players, loss, classifier.make_optimizer(config, problem))
    stage = Stage("train", (update,), config.epochs, config.selection, config.average_decay)
    return Method(init, (stage,), explain, predict, calibrate if config.calibrate else None)


class _Constraint(NamedTuple):
    target: float
    at_most: bool
    controller: regularizers.Controller


def _constraints(config: HardKumaConfig) -> dict[str, _Constraint]:
    def constraint(target: float, at_most: bool) -> _Constraint:
        rate = config.multiplier_rate
        if config.controller == "geco":
            geco = regularizers.geco(rate, config.multiplier_decay, config.multiplier_start)
            return _Constraint(target, True, geco)
        augmented = regularizers.augmented_lagrangian(rate, config.damping, at_most=at_most)
        return _Constraint(target, at_most, augmented)

    constraints = {"selection": constraint(config.selection, at_most=False)}
    if config.transitions:
        constraints["transitions"] = constraint(config.transitions, at_most=True)
    return constraints


_PAPER = {"warmup": 0.0, "controller": "geco", "multiplier_rate": 0.01, "calibrate": False}
RECIPE = Recipe(
    HardKumaConfig,
    hardkuma,
    presets={"paper": classifier.PAPER | _PAPER},
    tasks={"toy": classifier.TOY | {"transitions": 0.07, "warmup": 0.25, "damping": 3.0}},
)
