"""Compiles the kernel for a run: its first weights, each stage's first state, and the step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from jaxrat.core.batch import Batch
from jaxrat.core.kernel import PRNG, State, first_state, train_step
from jaxrat.core.method import EMBEDDINGS, Method, Stage
from jaxrat.core.precision import jit
from jaxrat.core.types import Extra, Info, Params

_RUN_ONCE = {"xla_backend_optimization_level": 0}  # Optimising would cost more than it saves.


def initial_weights(
    method: Method, seed: int, table: Float[ArrayLike, "vocabulary size"], batch: Batch
) -> tuple[Params, Extra]:
    start = jit(functools.partial(_start, method), compiler_options=_RUN_ONCE)
    return start(_key(seed, 0), table, batch)


def weight_shapes(
    method: Method, table: Float[ArrayLike, "vocabulary size"], batch: Batch
) -> tuple[Params, Extra]:
    """Returns the template into which saved weights are loaded."""
    return jax.eval_shape(functools.partial(_start, method), _key(0, 0), table, batch)


def constants(
    method: Method, table: Float[ArrayLike, "vocabulary size"], others: Mapping[str, Any] = {}
) -> Params:
    """Returns the weights that never learn. They stay out of the state and of every checkpoint."""
    return jax.device_put({**others} if _trains_table(method) else {**others, EMBEDDINGS: table})


def enter_stage(
    stage: Stage, index: int, seed: int, params: Params, extra: Extra, fixed: Params, batch: Batch
) -> State:
    """Returns a stage's first state, with fresh optimizers and a separate stream of noise."""

    def enter(params: Params, extra: Extra, fixed: Params, batch: Batch) -> State:
        enter_key, noise_key = jax.random.split(_key(seed, 1 + index))
        if stage.enter:
            params, extra = stage.enter(params, extra, enter_key)
        state = first_state(stage, params, extra, jax.random.key_data(noise_key))
        return state._replace(sums=_blank_sums(stage, state, fixed, batch))

    # The leaves are copied, because a step may not be given one buffer twice.
    return jax.tree.map(jnp.copy, jit(enter)(params, extra, fixed, batch))


def make_step(stage: Stage) -> Callable[[State, Params, Batch], State]:
    """Compiles the stage's updates on one batch. The step consumes the state that it is given."""

    def step(state: State, fixed: Params, batch: Batch) -> State:
        state, info = train_step(stage, state, fixed, batch)
        return state._replace(sums=optax.tree.add(state.sums, info))

    return jit(step, donate_argnums=0)


def make_steps(stage: Stage) -> Callable[[State, Params, Batch, int], State]:
    """Compiles the steps on the first `count` of some stacked batches, as one dispatch.

    A dispatch allocates its working memory anew, which on a CPU can take a fifth of a step.
    """
    step = make_step(stage)

    def steps(state: State, fixed: Params, batches: Batch, count: int) -> State:
        def step_at(index: Array | int, state: State) -> State:
            return step(state, fixed, jax.tree.map(lambda each: each[index], batches))

        if len(batches.real) == 1:
            return step_at(0, state)
        return jax.lax.fori_loop(0, count, step_at, state)

    return jit(steps, donate_argnums=0)


def _key(seed: int, stream: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed, impl=PRNG), stream)


def _start(method: Method, key: Array, table: Array, batch: Batch) -> tuple[Params, Extra]:
    params, extra = method.init(key, batch)
    return (params | {EMBEDDINGS: table} if _trains_table(method) else params), extra


def _trains_table(method: Method) -> bool:
    return any(EMBEDDINGS in update.players for stage in method.stages for update in stage.updates)


def _blank_sums(stage: Stage, state: State, fixed: Params, batch: Batch) -> Info:
    names = ["objective"]
    for update in stage.updates:
        arguments = fixed | state.params, state.extra, batch, _key(0, 0), state.step
        _, (_, info) = jax.eval_shape(update.loss, *arguments)
        names += info
    return {name: jnp.float32(0) for name in names}
