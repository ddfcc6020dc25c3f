"""The training state, and the pure functions that start and advance it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from jaxrat.batch import Batch
from jaxrat.methods.base import EMBEDDINGS, Extra, Info, Method, Params, Stage, Update
from jaxrat.nets.precision import jit

_PRNG = "threefry2x32"  # Named, so that a saved key means the same under any JAX setting.
_RUN_ONCE = {"xla_backend_optimization_level": 0}  # Optimising would cost more than it saves.


class State(NamedTuple):
    """Everything that changes in a stage. Noise is a function of `key` and `step`."""

    params: Params
    average: Params  # The moving average of `params`; empty if the stage keeps none.
    extra: Extra
    opt: tuple[optax.OptState, ...]  # One for each update.
    step: Int[Array, ""]
    key: UInt32[Array, " 2"]
    sums: Info  # What the updates reported, summed over the epoch so far.

    @property
    def weights(self) -> Params:
        """The parameters that predict."""
        return self.average or self.params


def initial_weights(
    method: Method, seed: int, table: Float[ArrayLike, "rows size"], batch: Batch
) -> tuple[Params, Extra]:
    start = jit(functools.partial(_start, method), compiler_options=_RUN_ONCE)
    return start(_key(seed, 0), table, batch)


def weight_shapes(
    method: Method, table: Float[ArrayLike, "rows size"], batch: Batch
) -> tuple[Params, Extra]:
    """The template into which saved weights are loaded."""
    return jax.eval_shape(functools.partial(_start, method), _key(0, 0), table, batch)


def constants(method: Method, table: Float[ArrayLike, "rows size"]) -> Params:
    """A table that never learns stays out of the state, and so out of every checkpoint."""
    return {} if _trains_table(method) else {EMBEDDINGS: jnp.asarray(table)}


def enter_stage(
    stage: Stage, index: int, seed: int, params: Params, extra: Extra, fixed: Params, batch: Batch
) -> State:
    """A stage's first state, with fresh optimizers and its own stream of noise."""

    def enter(params: Params, extra: Extra, fixed: Params, batch: Batch) -> State:
        enter_key, noise_key = jax.random.split(_key(seed, 1 + index))
        if stage.enter:
            params, extra = stage.enter(params, extra, enter_key)
        opt = tuple(update.optimizer.init(_own(update, params)) for update in stage.updates)
        average = params if stage.average_decay else {}
        state = State(params, average, extra, opt, jnp.int32(0), jax.random.key_data(noise_key), {})
        return state._replace(sums=_blank_sums(stage, state, fixed, batch))

    # Copies, because a step may not be given one buffer twice.
    return jax.tree.map(jnp.copy, jit(enter)(params, extra, fixed, batch))


def make_step(stage: Stage) -> Callable[[State, Params, Batch], State]:
    """The stage's updates on one batch, compiled. It consumes the state that it is given."""

    def step(state: State, fixed: Params, batch: Batch) -> State:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl=_PRNG), state.step)
        params, extra, opt = state.params, state.extra, list(state.opt)
        info: Info = {}
        objective = jnp.float32(0)
        for i, update in enumerate(stage.updates):

            def loss(own: Params, others: Params, *rest: Any, update: Update = update) -> Any:
                return update.loss(others | own, *rest)

            own = _own(update, params)
            (value, (extra, reported)), gradient = jax.value_and_grad(loss, has_aux=True)(
                own, fixed | params, extra, batch, jax.random.fold_in(key, i), state.step
            )
            change, opt[i] = update.optimizer.update(gradient, opt[i], own)
            # After the optimizer, because Adam would undo a factor on the gradient.
            for player, factor in (update.pace(reported) if update.pace else {}).items():
                change[player] = optax.tree.scale(factor, change[player])
            params = params | optax.apply_updates(own, change)
            info |= reported
            objective += value

        average = state.average
        if stage.average_decay:
            # Until the average has seen enough steps, it forgets the random start faster.
            decay = jnp.minimum(stage.average_decay, state.step / (state.step + 9))
            average = optax.incremental_update(params, average, 1 - decay)
        sums = optax.tree.add(state.sums, info | {"objective": objective})
        return State(params, average, extra, tuple(opt), state.step + 1, state.key, sums)

    return jit(step, donate_argnums=0)


def _key(seed: int, stream: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed, impl=_PRNG), stream)


def _start(method: Method, key: Array, table: Array, batch: Batch) -> tuple[Params, Extra]:
    params, extra = method.init(key, batch)
    return (params | {EMBEDDINGS: table} if _trains_table(method) else params), extra


def _own(update: Update, params: Params) -> Params:
    return {player: params[player] for player in update.players}


def _trains_table(method: Method) -> bool:
    return any(EMBEDDINGS in update.players for stage in method.stages for update in stage.updates)


def _blank_sums(stage: Stage, state: State, fixed: Params, batch: Batch) -> Info:
    names = ["objective"]
    for update in stage.updates:
        arguments = fixed | state.params, state.extra, batch, _key(0, 0), state.step
        _, (_, info) = jax.eval_shape(update.loss, *arguments)
        names += info
    return {name: jnp.float32(0) for name in names}
