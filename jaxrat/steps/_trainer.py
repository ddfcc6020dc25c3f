"""Puts objectives on the kernel, as the three pure functions that a user calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat.core.kernel import State, first_state, train_step
from jaxrat.core.method import Output, Stage, Update
from jaxrat.core.types import Extra, Info, Key, Params, Step
from jaxrat.errors import JaxratError
from jaxrat.objectives.mitigation import MASK_CLASSIFIER
from jaxrat.objectives.objective import Objective, Terms, Weigh, average_terms
from jaxrat.steps._arguments import MODEL_STATE, Arrays, Functions, make_batch


class Trainer(NamedTuple):
    """Three pure functions, for `jit`, `vmap` and `lax.scan`.

    Attributes:
        init: `init(params, key, model_state=None)` gives the first `State`. `params` has a pytree
            for each player, by name. So has `model_state`, for the players that have a state,
            such as BatchNorm's. Their functions take it as a fifth argument, and return
            `(output, next_state)`. The latest is in `state.extra["model_state"]`.
        step: `step(state, inputs, valid, labels)` gives the next state, and a dict of scalars.
            `loss` is the task's loss, and `objective` is the sum of all that is minimised.
            Under a `rationale_weight`, it takes the gold rationales as `marks` too: 1 on their
            units, 0 on the others, and -1 where nobody annotated.
        explain: `explain(state, inputs, valid)` gives the deterministic `Output`.
    """

    init: Callable[..., State]
    step: Callable[..., tuple[State, Info]]
    explain: Callable[[State, Any, Bool[ArrayLike, "batch units"]], Output]


class Computed(NamedTuple):
    """What a step computed. A function in `terms` turns it into one loss, or one an example.

    Attributes:
        params: The parameters of every player.
        inputs: The batch's inputs.
        valid: False on padding.
        labels: The batch's labels.
        gates: The mask that was drawn, or the first of several. Those of `bernoulli` and `a2r`
            have no gradient.
        scores: How much the selector wants each unit, from 0 to 1. They always have a gradient.
        logits: The prediction under `gates`.
        step: The number of steps so far.
    """

    params: Params
    inputs: Any
    valid: Bool[Array, "batch units"]
    labels: Any
    gates: Float[Array, "batch units"]
    scores: Float[Array, "batch units"]
    logits: Float[Array, "batch classes"]
    step: Step


MoreTerms = Mapping[str, Callable[[Computed], ArrayLike]] | None


def make_update(
    functions: Functions,
    players: tuple[str, ...],
    objective: Objective,
    optimizer: optax.GradientTransformation,
    more: MoreTerms = None,
    weigh: Weigh | None = None,
    when: Callable[[Step], Array] | None = None,
) -> Update:
    """Returns an update of the players and their model states, at the steps that `when` picks.

    The optimizer sees every player, so that a mask or a partition of the params always fits.
    """
    if not (more is None or (isinstance(more, Mapping) and all(map(callable, more.values())))):
        raise JaxratError("`terms` must be a dict of functions, by the names to report them under.")
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise JaxratError("`optimizer` must be one of optax's, such as optax.adam(1e-3).")
    frozen = {player: 0.0 for player in functions.functions if player not in players}

    def loss(params: Params, extra: Extra, batch: Arrays, key: Key, step: Step) -> Any:
        params = params | {player: jax.lax.stop_gradient(params[player]) for player in frozen}
        terms = objective(params, extra, batch, key, step)
        total, info = average_terms(terms, params, batch, weigh)
        by_player = {player: params[player] for player in functions.functions}
        computed = Computed(by_player, *batch[:3], *_first_draw(terms), step)
        for name, term in (more or {}).items():
            if name in (*info, "objective"):
                raise JaxratError(f"`terms` has {name!r}, which a step reports already. Rename it.")
            info[name] = _mean(name, jnp.asarray(term(computed)), batch)
            total += info[name]
        before = extra[MODEL_STATE]
        after = before | _next_states(functions, players, params, computed, key)
        states = optax.tree.where(when(step), after, before) if when else after
        return total, (extra | terms.extra | {MODEL_STATE: states}, info)

    optimizer = optax.conditionally_mask(optimizer, when) if when else optimizer
    return Update(tuple(functions.functions), loss, optimizer, lambda info: frozen)


def make_trainer(
    functions: Functions,
    updates: Sequence[Update],
    explain: Callable[[Params, State, Arrays], Output],
    first_extra: Callable[[Params], Extra] = lambda params: {},
    after_step: Callable[[State, State, Arrays], Extra] = lambda before, after, batch: {},
) -> Trainer:
    """Returns the trainer. `after_step` sees the states around a step, and changes `extra`."""
    stage = Stage("train", tuple(updates), epochs=1)

    def init(params: Params, key: Key, model_state: Mapping[str, Any] | None = None) -> State:
        _check_players("params", params, functions, every=True)
        _check_players("model_state", model_state or {}, functions, every=False)
        # Copies, so that a step can donate a state whose players were given the same arrays.
        params, states = jax.tree.map(jnp.array, (dict(params), dict(model_state or {})))
        extra = {MODEL_STATE: states, **first_extra(params | {MODEL_STATE: states})}
        return first_state(stage, params, extra, jax.random.bits(key, (2,), jnp.uint32))

    def advance(state: State, batch: Arrays) -> tuple[State, Info]:
        after, info = train_step(stage, state, {MODEL_STATE: state.extra[MODEL_STATE]}, batch)
        return after._replace(extra=after.extra | after_step(state, after, batch)), info

    def step(
        state: State, inputs: Any, valid: ArrayLike, labels: Any, marks: Any = None
    ) -> tuple[State, Info]:
        _check_state(state)
        specs = jax.tree.map(lambda x: jax.typeof(x).sharding.spec, state), jax.P()
        return _run_on_mesh(advance, state, make_batch(inputs, valid, labels, marks), specs)

    def explain_batch(state: State, inputs: Any, valid: ArrayLike) -> Output:
        _check_state(state)
        batch = make_batch(inputs, valid)
        by_example = jax.P(*jax.typeof(batch.valid).sharding.spec[:1])
        return _run_on_mesh(lambda s, b: explain(weights_of(s), s, b), state, batch, by_example)

    return Trainer(init, step, explain_batch)


def weights_of(state: State) -> Params:
    """Returns the parameters, with the model states that the functions also need."""
    return state.params | {MODEL_STATE: state.extra[MODEL_STATE]}


def _run_on_mesh(function: Callable[..., Any], state: State, batch: Arrays, specs: Any) -> Any:
    """Calls the function with automatic sharding, so that no gather needs an `out_sharding`."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((batch, state)))
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(state, batch)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=specs)(state, batch)


def _check_state(state: Any) -> None:
    if not isinstance(state, State):
        raise JaxratError(f"`state` is a {type(state).__name__}, but must be what `init` returned.")


def _check_players(name: str, given: Any, functions: Functions, every: bool) -> None:
    wanted = f"a dict with the keys {', '.join(map(repr, functions.functions))}"
    if not isinstance(given, Mapping):
        raise JaxratError(f"`{name}` is a {type(given).__name__}, but must be {wanted}.")
    if every and (missing := [player for player in functions.functions if player not in given]):
        raise JaxratError(f"`{name}` lacks the player {missing[0]!r}. It must be {wanted}.")
    if unknown := [player for player in given if player not in functions.functions]:
        raise JaxratError(f"`{name}` has {unknown[0]!r}, which is no player. It must be {wanted}.")


def _first_draw(terms: Terms) -> tuple[Any, Any, Any]:
    """Returns the gates, the scores and the logits of the first mask that was drawn."""
    gates, logits = (
        x[0] if x is not None and x.ndim == 3 else x for x in (terms.gates, terms.logits)
    )
    return gates, terms.scores, logits


def _mean(name: str, values: Array, batch: Arrays) -> Float[Array, ""]:
    if values.shape not in ((), batch.real.shape):
        raise JaxratError(
            f"`terms[{name!r}]` returned the shape {values.shape}, but must return a scalar or "
            f"[batch], here {batch.real.shape}."
        )
    return batch.mean(values) if values.shape else values


def _next_states(
    functions: Functions, players: tuple[str, ...], params: Params, c: Computed, key: Key
) -> dict[str, Any]:
    """Returns the model states from an extra pass, since an objective may call a player often."""
    arguments = {
        "selector": (c.inputs, c.valid),
        "predictor": (c.inputs, c.gates),
        "soft_predictor": (c.inputs, c.scores),
        MASK_CLASSIFIER: (c.gates, c.valid),
    }
    stateful = [player for player in players if player in params[MODEL_STATE]]
    return {p: functions.call(p, params, *arguments[p], key)[1] for p in stateful}
