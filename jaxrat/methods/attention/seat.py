"""Stable and explainable attention (SEAT).

Hu, Liu, Liu, Huai, Sun and Wang, "SEAT: Stable and Explainable Attention", AAAI 2023. A student
starts as a copy of vanilla attention, its teacher. Its training is in four files:

- This file has the stages, the attack on word vectors, and the presets.
- `objectives/seat.py` has equation 6.
- `adversarial.py` has the attack, and the top-k term of equation 5.
- `methods/attention/shared.py` has the model: the attention w(x) and the output y(x, w).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.adversarial import NORMS, pgd, top_k_surrogate
from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Attended, Method, Problem, Recipe, Update, task_losses
from jaxrat.core.options import (
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    Conflict,
    Needs,
    one_of,
    option,
    rules,
)
from jaxrat.core.types import Extra, Key, Params, PerUnit, Shift, Step
from jaxrat.methods.attention import shared as attention
from jaxrat.methods.attention.shared import AttentionModel, PerturbedConfig
from jaxrat.methods.training import stage_optimizer, train_stage
from jaxrat.objectives.objective import Terms, as_loss, supervised_objective
from jaxrat.objectives.seat import seat_objective

_TERMS = ("closeness", "stability", "topk", "embedding", "consistency")


def term_weights(config: Any) -> dict[str, float]:
    """Returns the weight of each term of the loss that has one above 0."""
    return {term: weight for term in _TERMS if (weight := getattr(config, f"{term}_weight"))}


def _any_term(*terms: str) -> Condition:
    words = " or ".join(f"`{term}_weight`" for term in terms)
    return Condition(lambda settings: term_weights(settings).keys() & terms, words)


_ATTACK = _any_term("stability", "embedding", "consistency")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeatConfig(PerturbedConfig):
    teacher: str | None = option(
        None, "A finished run of `method='attention'`. Without it, seat trains one first."
    )
    teacher_epochs: int = option(
        5,
        "The epochs for which seat trains its teacher. The student trains for `epochs`.",
        POSITIVE,
        needs=[Condition(lambda s: not s.teacher, "no `teacher`")],
    )
    student_rate: float = option(1.0, "A factor on the student's learning rate.", POSITIVE)
    trainable: str = option(
        "all", "Which of the student's weights learn.", one_of(["attention", "all"])
    )
    closeness_weight: float = option(
        1.0, "The weight on matching the teacher's output.", NOT_NEGATIVE
    )
    stability_weight: float = option(
        1.0,
        "SEAT's lambda_1: the weight on the worst change in output as attention moves.",
        NOT_NEGATIVE,
    )
    topk_weight: float = option(
        1.0, "SEAT's lambda_2: the weight on matching the teacher's top-k attention.", NOT_NEGATIVE
    )
    embedding_weight: float = option(
        0.0, "The weight on the task loss under an attack on the word vectors.", NOT_NEGATIVE
    )
    consistency_weight: float = option(
        0.0,
        "The weight on the change in top-k attention under an attack on the word vectors.",
        NOT_NEGATIVE,
    )
    embedding_radius: float = option(
        2.0,
        "The L2 radius of the attack on a text's word vectors, in their standard deviations.",
        POSITIVE,
        needs=[_any_term("embedding", "consistency")],
    )
    top_k: int = option(
        7, "The k of seat's top-k terms.", POSITIVE, [_any_term("topk", "consistency")]
    )
    norm: str = option("l2", "The norm in which an attack is bounded.", one_of(NORMS), [_ATTACK])
    pgd_steps: int = option(10, "The number of gradient steps in an attack.", POSITIVE, [_ATTACK])

    RULES = rules(
        Needs(_any_term("stability"), ["radius"]),
        Conflict(
            lambda c: not term_weights(c),
            "Every weight of seat's loss is 0. Raise `closeness_weight`.",
        ),
    )


def seat(config: SeatConfig, problem: Problem) -> Method:
    model, weights = AttentionModel(config, problem), term_weights(config)
    attack: dict[str, Any] = {"norm": config.norm, "steps": config.pgd_steps}

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        params, _ = model.init(key, batch)
        if config.train_embeddings:  # The teacher needs a table, even if the student's stays fixed.
            params |= {EMBEDDINGS: jnp.zeros((problem.rows, problem.embedding_size))}
        return params, {"teacher": params}

    def read(params: Params, batch: Batch, key: Key | None) -> tuple[PerUnit, Callable]:
        words = model.read(params, batch, key)
        return words.attention(), words.logits

    papers_objective = seat_objective(
        read, task_losses, weights, config.top_k, config.radius, **attack
    )

    def attack_vectors(params: Params, batch: Batch, dropout_key: Key, attack_key: Key) -> Attended:
        """Returns the student's output on vectors that maximise its loss, as the authors do."""

        def attend_shifted(shift: Shift) -> Attended:
            return model.read(params, batch, dropout_key, shift).attended()

        def error(shift: Shift) -> Float[Array, " texts"]:
            return task_losses(attend_shifted(shift).logits, batch)

        words = batch.valid[..., None]
        radius = jnp.full(len(words), config.embedding_radius * problem.deviation)
        if config.norm == "linf":  # The cube's corners then lie at the L2 radius.
            radius *= jax.lax.rsqrt(jnp.maximum(batch.valid.sum(-1), 1.0) * problem.embedding_size)
        return attend_shifted(
            pgd(attack_key, error, model.no_shift(batch), radius, mask=words, **attack)
        )

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        """Returns equation 6, plus two further terms under an attack on the word vectors."""
        terms = papers_objective(params, extra, batch, key, step)
        if not weights.keys() & {"embedding", "consistency"}:
            return terms
        dropout_key, _, embedding_key = jax.random.split(key, 3)
        logits, moved = attack_vectors(params, batch, dropout_key, embedding_key)
        assert terms.gates is not None
        more = {
            "embedding": task_losses(logits, batch),
            "consistency": top_k_surrogate(terms.gates, moved, config.top_k, batch.valid),
        }
        more = {name: term for name, term in more.items() if name in weights}
        losses = sum((weights[name] * term for name, term in more.items()), terms.losses)
        return Terms(losses, {**terms.parts, **more})

    optimizer = stage_optimizer(config, problem, config.teacher_epochs, config.schedule)
    loss = as_loss(supervised_objective(model.predict, task_losses))
    teacher = train_stage(config, Update(model.players, loss, optimizer))
    optimizer = stage_optimizer(
        config, problem, config.epochs, config.schedule, config.student_rate
    )
    learning = ("attention",) if config.trainable == "attention" else model.players
    student = train_stage(config, Update(learning, as_loss(objective), optimizer))
    # Dev accuracy would favour the first epoch, which is the nearest to the teacher.
    student = student._replace(enter=lambda params, *_: (params, {"teacher": params}), last=True)
    teacher = teacher._replace(name="teacher", epochs=config.teacher_epochs)
    stages = (student,) if config.teacher else (teacher, student)
    return model.method(*stages)._replace(init=init)


_DEFAULT = {
    "epochs": 6,
    "student_rate": 1.5,
    "radius": 0.1,
    "stability_weight": 0.1,
    "topk_weight": 10.0,
    "embedding_weight": 3.0,
    "consistency_weight": 40.0,
    "embedding_radius": 2.25,
    "pgd_steps": 1,
}
# The paper gives no weights, and its code's README has weights for another objective. These did
# best on SST-2's dev, of six settings. A top-k weight of 1 or less made attention less stable.
_PAPER = {"trainable": "attention", "norm": "linf", "radius": 0.01, "topk_weight": 10.0}
RECIPE = Recipe(
    SeatConfig,
    seat,
    {
        key: values
        | {"teacher_epochs": values["epochs"]}
        | (_PAPER if key == "paper" else _DEFAULT)
        for key, values in attention.OVERRIDES.items()
    }
    | {"toy": {"epochs": 2}},
    regression=False,
)
