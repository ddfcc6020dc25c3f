"""Stable and explainable attention.

Hu, Liu, Liu, Huai, Sun and Wang, "SEAT: Stable and Explainable Attention", AAAI 2023. A student
starts as a copy of vanilla attention, its teacher, and minimises equation 6. Algorithm 1 of the
paper subtracts the two regularizers, which would maximise them. They are added here.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.adversarial import NORMS, pgd, top_k_surrogate
from jaxrat.components.divergences import Logits
from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    EMBEDDINGS,
    Attended,
    Extra,
    Info,
    Method,
    Params,
    PerUnit,
    Problem,
    Recipe,
    Shift,
    task_loss,
    task_losses,
)
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.errors import JaxratError
from jaxrat.families import attention
from jaxrat.families.attention import AttentionModel, PerturbedConfig, Reading

PerText = Float[Array, " texts"]

_TERMS = ("closeness", "stability", "topk", "embedding", "consistency")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeatConfig(PerturbedConfig):
    teacher: str | None = option(
        None, "A finished run of `method='attention'`. Without it, seat trains one first."
    )
    teacher_epochs: int = option(5, "Epochs of the teacher. `epochs` are the student's.", POSITIVE)
    student_rate: float = option(1.0, "Factor on the student's learning rate.", POSITIVE)
    trainable: str = option("all", "What the student may change.", one_of(["attention", "all"]))
    closeness_weight: float = option(1.0, "Weight on matching the teacher's output.", NOT_NEGATIVE)
    stability_weight: float = option(
        1.0, "lambda_1: weight on the worst change in output as attention moves.", NOT_NEGATIVE
    )
    topk_weight: float = option(
        1.0, "lambda_2: weight on matching the teacher's top-k attention.", NOT_NEGATIVE
    )
    embedding_weight: float = option(
        0.0, "Weight on the task loss under an attack on the word vectors.", NOT_NEGATIVE
    )
    consistency_weight: float = option(
        0.0, "Weight on the change in top-k attention under that attack.", NOT_NEGATIVE
    )
    embedding_radius: float = option(
        2.0, "Longest L2 length of that attack on a text, in the vectors' deviations.", POSITIVE
    )
    top_k: int = option(7, "The k of the top-k terms.", POSITIVE)
    norm: str = option("l2", "The norm in which an attack is bounded.", one_of(NORMS))
    pgd_steps: int = option(10, "Steps of an attack.", POSITIVE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.weights():
            raise JaxratError("Every weight of seat's loss is 0. Raise `closeness_weight`.")

    def weights(self) -> dict[str, float]:
        return {term: w for term in _TERMS if (w := getattr(self, f"{term}_weight"))}

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        for name, terms in {
            "radius": ["stability"],
            "embedding_radius": ["embedding", "consistency"],
            "top_k": ["topk", "consistency"],
            "norm": ["stability", "embedding", "consistency"],
            "pgd_steps": ["stability", "embedding", "consistency"],
        }.items():
            if not self.weights().keys() & terms:
                unused[name] = " or ".join(f"`{term}`_weight" for term in terms)
        return unused | {"teacher_epochs": "no `teacher`"} if self.teacher else unused


def cross_entropy(p: Logits, q: Logits) -> PerText:
    """D_1 and D_2. For two classes, it is the paper's binary cross-entropy."""
    return optax.softmax_cross_entropy(q, jax.nn.softmax(p))


def seat(config: SeatConfig, problem: Problem) -> Method:
    model, weights = AttentionModel(config, problem), config.weights()
    attack: dict[str, Any] = {"norm": config.norm, "steps": config.pgd_steps}

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        params, _ = model.init(key, batch)
        if config.train_embeddings:  # Room for the teacher's table, even if the student's is fixed.
            params |= {EMBEDDINGS: jnp.zeros((problem.rows, problem.embedding_size))}
        return params, {"teacher": params}

    def teach(params: Params, extra: Extra, batch: Batch) -> Attended:
        return model.read(params | extra["teacher"], batch).attended()

    def worst_change(student: Reading, w: PerUnit, key: PRNGKeyArray) -> PerText:
        """max D_2(y(x, w), y(x, w + delta)) over |delta| <= R, with a delta for each text."""

        def change(moved: PerUnit) -> PerText:
            return cross_entropy(student.logits(w), student.logits(moved))

        return change(w + pgd(key, change, w, config.radius, mask=student.batch.valid, **attack))

    def attacked(params: Params, batch: Batch, keys: tuple[PRNGKeyArray, ...]) -> Attended:
        """The student's output on word vectors that maximise its loss, as in the authors' code."""

        def read(shift: Shift) -> Attended:
            return model.read(params, batch, keys[0], shift).attended()

        def error(shift: Shift) -> PerText:
            return task_losses(read(shift).logits, batch)

        words = batch.valid[..., None]
        radius = jnp.full(len(words), config.embedding_radius * problem.deviation)
        if config.norm == "linf":  # The cube whose corners are that far out.
            radius *= jax.lax.rsqrt(jnp.maximum(batch.valid.sum(-1), 1.0) * problem.embedding_size)
        return read(pgd(keys[1], error, model.no_shift(batch), radius, mask=words, **attack))

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        """Equation 6 is the first three terms."""
        dropout_key, attention_key, embedding_key = jax.random.split(key, 3)
        reading = model.read(params, batch, dropout_key)
        teacher, (logits, w) = teach(params, extra, batch), reading.attended()
        terms = {
            "closeness": cross_entropy(teacher.logits, logits),
            "topk": top_k_surrogate(teacher.attention, w, config.top_k, batch.valid),
        }
        if "stability" in weights:
            terms["stability"] = worst_change(reading, w, attention_key)
        if weights.keys() & {"embedding", "consistency"}:
            shaken = attacked(params, batch, (dropout_key, embedding_key))
            terms["embedding"] = task_losses(shaken.logits, batch)
            terms["consistency"] = top_k_surrogate(w, shaken.attention, config.top_k, batch.valid)
        info = {name: batch.mean(terms[name]) for name in weights}
        total = jnp.sum(jnp.stack([weight * info[name] for name, weight in weights.items()]))
        return total, (extra, info | {"loss": task_loss(logits, batch)})

    first = dataclasses.replace(config, epochs=config.teacher_epochs)
    second = dataclasses.replace(config, learning_rate=config.student_rate * config.learning_rate)
    student = model.stage("train", loss, second, *["attention"] * (config.trainable == "attention"))
    # Dev accuracy would favour the first epoch, which is the nearest to the teacher.
    student = student._replace(enter=lambda params, *_: (params, {"teacher": params}), last=True)
    stages = [] if config.teacher else [model.stage("teacher", model.loss, first)]
    return model.method(*stages, student, init=init)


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
# The weights of the authors' README, whose top-k term is equation 5 divided by k.
_PAPER = {"trainable": "attention", "norm": "linf", "radius": 1e-3, "topk_weight": 1000 / 7}
RECIPE = Recipe(
    SeatConfig,
    seat,
    {
        key: layer | {"teacher_epochs": layer["epochs"]} | (_PAPER if key == "paper" else _DEFAULT)
        for key, layer in attention.LAYERS.items()
    }
    | {"toy": {"epochs": 2}},
    regression=False,
)
