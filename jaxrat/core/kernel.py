"""The training step of every method. It never looks inside a batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, UInt32

from jaxrat.core.method import Stage, Update
from jaxrat.core.types import Extra, Info, Params

PRNG = "threefry2x32"  # It is fixed, so that a saved key means the same under any JAX setting.


class State(NamedTuple):
    """Everything that changes in training, as a plain pytree.

    Attributes:
        params: The parameters of each player, by name.
        average: Their moving average, if one is kept.
        extra: State that has no gradient, such as multipliers and the test-time threshold.
        opt: The optimizer's state for each update.
        step: The number of steps so far.
        key: The data of a random key. A step's noise is a function of it and of `step`.
        sums: The reported scalars, summed over the epoch, if the loop keeps them.
    """

    params: Params
    average: Params
    extra: Extra
    opt: tuple[optax.OptState, ...]
    step: Int[Array, ""]
    key: UInt32[Array, " 2"]
    sums: Info

    @property
    def weights(self) -> Params:
        """The parameters that predict."""
        return self.average or self.params


def first_state(stage: Stage, params: Params, extra: Extra, key: UInt32[Array, " 2"]) -> State:
    opt = tuple(update.optimizer.init(_learning_params(update, params)) for update in stage.updates)
    return State(params, params if stage.average_decay else {}, extra, opt, jnp.int32(0), key, {})


def train_step(stage: Stage, state: State, fixed: Params, batch: Any) -> tuple[State, Info]:
    """Runs the stage's updates on one batch. `fixed` are parameters that are not in the state."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl=PRNG), state.step)
    params, extra, opt = state.params, state.extra, list(state.opt)
    info: Info = {"objective": jnp.float32(0)}
    for i, update in enumerate(stage.updates):

        def loss(learning: Params, others: Params, *rest: Any, update: Update = update) -> Any:
            return update.loss(others | learning, *rest)

        learning = _learning_params(update, params)
        (value, (extra, reported)), gradient = jax.value_and_grad(loss, has_aux=True)(
            learning, fixed | params, extra, batch, jax.random.fold_in(key, i), state.step
        )
        optimizer = optax.with_extra_args_support(update.optimizer)
        change, opt[i] = optimizer.update(gradient, opt[i], learning, value=value)
        # The factors come after the optimizer, because Adam would undo a factor on the gradient.
        for player, factor in update.learning_rate_factors(reported).items():
            change[player] = optax.tree.scale(factor, change[player])
        params = params | optax.apply_updates(learning, change)
        info |= reported | {"objective": info["objective"] + value}

    average = state.average
    if stage.average_decay:
        # Until the average has seen enough steps, it forgets the random start faster.
        decay = jnp.minimum(stage.average_decay, state.step / (state.step + 9))
        average = optax.incremental_update(params, average, 1 - decay)
    return State(params, average, extra, tuple(opt), state.step + 1, state.key, state.sums), info


def _learning_params(update: Update, params: Params) -> Params:
    return {player: params[player] for player in update.players}
