"""`attention` and `hardkuma` on pairs: decomposable attention, with softmax or HardKuma cells.

They follow section 6.3 and appendix B.3 of Bastings et al. (2019). See `nets/alignment.py`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Method, Output, Problem, Recipe, task_losses
from jaxrat.core.options import Needs, option, rules, same_as
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods.rationale.options import AIMS_AT_SELECTION, GateConfig, no_drawn_controller
from jaxrat.methods.rationale.players import selection_control
from jaxrat.methods.training import TrainingConfig, make_stage, trained_players
from jaxrat.nets.alignment import (
    Alignment,
    DecomposableAttention,
    links,
    total_by_pair,
    unpack_grid,
)
from jaxrat.nets.layers import embed
from jaxrat.nets.network import as_network
from jaxrat.objectives.objective import Terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlignmentConfig(TrainingConfig):
    unit_vectors: bool = option(False, "Whether a pair's word vectors are scaled to length 1.")
    matching: bool = option(True, "Whether a link's score includes the cosine of its two words.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseAlignmentConfig(AlignmentConfig):
    """The options of HardKuma links, whose share is held at `selection`."""

    selection: float = same_as(GateConfig, "selection")
    calibrate: bool = same_as(GateConfig, "calibrate")
    controller: str = same_as(GateConfig, "controller")
    warmup: float = same_as(GateConfig, "warmup")
    multiplier_rate: float = same_as(GateConfig, "multiplier_rate")
    damping: float = same_as(GateConfig, "damping")
    multiplier_start: float = same_as(GateConfig, "multiplier_start")
    multiplier_decay: float = same_as(GateConfig, "multiplier_decay")
    sparsity_weight: float = same_as(GateConfig, "sparsity_weight")

    RULES = rules(
        Needs(AIMS_AT_SELECTION, ["selection"]), no_drawn_controller("is for single texts")
    )


def alignment(config: AlignmentConfig, problem: Problem) -> Method:
    sparse = config if isinstance(config, SparseAlignmentConfig) else None
    control = selection_control(sparse, problem) if sparse else None
    module = DecomposableAttention(
        config.hidden_size, problem.logits, config.dropout, sparse is not None, config.matching
    )
    network, calibrate = as_network(module, config.precision), bool(sparse and sparse.calibrate)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        blank = jnp.zeros((*batch.packing.sources.shape, problem.embedding_size))
        params = network.init(key, blank, batch, True)
        extra = {**control.init(), "threshold": jnp.float32(0.5)} if control else {}
        return {"predictor": params}, extra

    def align(params: Params, batch: Batch, *arguments: Any, **options: Any) -> Alignment:
        vectors = embed(params[EMBEDDINGS], batch)
        if config.unit_vectors:
            vectors *= jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-12)
        return Alignment(*network.apply(params["predictor"], vectors, batch, *arguments, **options))

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        rngs = dict(zip(("dropout", "gates"), jax.random.split(key), strict=True))
        logits, _, p_open = align(params, batch, False, rngs=rngs)
        losses = task_losses(logits, batch)
        if not control:
            return Terms(losses, {"loss": losses})
        l0, cells = total_by_pair(p_open, batch), total_by_pair(links(batch), batch)
        penalty, info, moved = control.penalty(extra, {"selection": l0}, batch, step, cells)
        return Terms(losses, {"loss": losses}, penalty=penalty, info=info, extra=moved)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        logits, *grids = align(
            params, batch, True, threshold=extra["threshold"] if calibrate else None
        )
        return Output(logits, *(unpack_grid(grid, batch) for grid in grids))

    stage = make_stage(config, problem, objective, trained_players(config, "predictor"))
    rate = sparse.selection if sparse and AIMS_AT_SELECTION.test(sparse) else None
    return Method(init, (stage._replace(selection=rate),), explain, calibrates=calibrate)


_DEFAULT = {
    "epochs": 6,
    "batch_size": 64,
    "learning_rate": 2e-3,
    "hidden_size": 100,
    "dropout": 0.1,
}
# These are from table 6. The weight decay and the multiplier come from the authors' code.
_PAPER = {
    "epochs": 100,
    "batch_size": 64,
    "learning_rate": 1e-4,
    "schedule": "constant",
    "average_decay": 0.0,
    "hidden_size": 200,
    "dropout": 0.2,
    "normalize_embeddings": False,
    "unit_vectors": True,
    "matching": False,
}
_PAPER_SPARSE = {"controller": "geco", "multiplier_start": 1e-5, "warmup": 0.0, "calibrate": False}
SOFTMAX_RECIPE = Recipe(AlignmentConfig, alignment, {"default": _DEFAULT, "paper": _PAPER})
HARDKUMA_RECIPE = Recipe(
    SparseAlignmentConfig, alignment, {"default": _DEFAULT, "paper": _PAPER | _PAPER_SPARSE}
)
