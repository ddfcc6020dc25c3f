"""Checks a user's keywords, arrays and functions, and adapts them to the objectives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat.core.batch import Units, mean_over
from jaxrat.core.options import FRACTION, Allowed
from jaxrat.core.types import Key, Logits, Params, PerUnit, Step
from jaxrat.errors import JaxratError
from jaxrat.objectives.divergences import cross_entropy
from jaxrat.objectives.objective import Outputs, TaskLoss

Rate = Callable[[Step], Float[Array, ""]]

COUNT = Allowed(lambda n: n.dtype.kind in "iu" and n > 0, "a whole number above 0")
_END = Allowed(lambda value: 0 <= value <= 1, FRACTION.words)  # A decay may round to 0.

Function = Callable[..., Any]
# The entry of `extra`, and of the parameters that an objective sees, that holds the model states.
MODEL_STATE = "model_state"


def require(allowed: Allowed, **values: Any) -> None:
    """Refuses any value outside the allowed range. A traced scalar cannot be checked."""
    for name, value in values.items():
        if isinstance(value, jax.core.Tracer) and not value.shape and allowed is not COUNT:
            continue
        number = np.asarray(None if isinstance(value, jax.core.Tracer) else value)
        if number.shape or number.dtype.kind in "bOSU" or not allowed.test(number):
            raise JaxratError(f"`{name}` is {value}, but must be {allowed.words}.")


def as_rate(selection: optax.ScalarOrSchedule) -> Rate:
    """Returns a function from the step to the share of units to keep."""
    if callable(selection):
        with jax.ensure_compile_time_eval():
            first, last = (selection(jnp.int32(step)) for step in (0, 2**30))
        require(FRACTION, **{"selection(0)": first})
        require(_END, **{"selection(2**30)": last})
    else:
        require(FRACTION, selection=selection)
    schedule = selection if callable(selection) else optax.constant_schedule(selection)
    return lambda step: jnp.clip(jnp.asarray(schedule(step), jnp.float32), 1e-6, 1)


class Arrays(NamedTuple):
    """A batch. An example with no valid unit only fills its shape, and counts nowhere."""

    inputs: Any
    valid: Bool[Array, "batch units"]
    labels: Any
    marks: Any = None

    @property
    def real(self) -> Bool[Array, " batch"]:
        return self.valid.any(-1)

    def mean(self, values: Float[Array, " batch"]) -> Float[Array, ""]:
        return mean_over(self.real, values)


def make_batch(inputs: Any, valid: ArrayLike, labels: Any = None, marks: Any = None) -> Arrays:
    valid = jnp.asarray(valid, bool)
    if valid.ndim != 2 or not valid.size:
        raise JaxratError(f"`valid` has the shape {valid.shape}, but must be [batch, units].")
    for name, tree in {"inputs": inputs, "labels": labels}.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            if jnp.shape(leaf)[:1] != valid.shape[:1]:
                raise JaxratError(
                    f"`{name}{jax.tree_util.keystr(path)}` has the shape {jnp.shape(leaf)}, but "
                    f"must be an array whose first axis is the batch of {len(valid)} in `valid`."
                )
    if marks is not None and jnp.shape(marks) != valid.shape:
        raise JaxratError(
            f"`marks` has the shape {jnp.shape(marks)}, but must have the shape of `valid`, "
            f"{valid.shape}."
        )
    # NumPy's arrays cannot be indexed by a tracer, as JAX's can.
    return jax.tree.map(jnp.asarray, Arrays(inputs, valid, labels, marks))


class Functions(NamedTuple):
    """Each player's function. The `frozen` players always run as at test time.

    With `compares`, the objective has a divergence between two predictions' softmaxes.
    """

    functions: Mapping[str, Function]
    outputs: int
    loss: TaskLoss | None
    frozen: tuple[str, ...] = ()
    compares: bool = False
    default_loss: TaskLoss = cross_entropy

    def call(
        self, player: str, params: Params, first: Any, second: Array, key: Key | None
    ) -> tuple[Array, Any]:
        """Returns the player's result, and its next state if it has one."""
        arguments = params[player], first, second, None if player in self.frozen else key
        if player in params[MODEL_STATE]:
            result = self.functions[player](*arguments, params[MODEL_STATE][player])
            if not (isinstance(result, tuple) and len(result) == 2):
                raise JaxratError(f"`{player}` has a model state, so must return (output, state).")
        else:
            result = self.functions[player](*arguments), None
        if not hasattr(result[0], "shape"):
            raise JaxratError(
                f"`{player}` returned a {type(result[0]).__name__}, but must return an array. "
                "If it has a state, give that to `init` as `model_state`."
            )
        # Samplers, losses and multipliers need single precision at least.
        return jnp.asarray(result[0], jnp.result_type(jnp.float32, result[0])), result[1]

    def logits(
        self, player: str, params: Params, first: Any, second: Array, key: Key | None
    ) -> Logits:
        logits, _ = self.call(player, params, first, second, key)
        if logits.ndim != 2 or len(logits) != len(second):
            raise _wrong_shape(player, logits, f"[batch, classes], with a batch of {len(second)}")
        if logits.shape[1] == 1 and (self.compares or self.loss is None):
            advice = "" if self.compares else " For regression, give a `task_loss`."
            raise JaxratError(
                f"`{player}` returned one logit, over which a softmax learns nothing. Return one "
                f"for each class: a sigmoid's logit x is the two logits 0 and x.{advice}"
            )
        return logits

    def units(self, batch: Arrays) -> Units:
        return Units(batch.valid, batch)

    def select(self, params: Params, units: Units, key: Key | None) -> Outputs:
        outputs, _ = self.call("selector", params, units.batch.inputs, units.valid, key)
        if outputs.shape != (wanted := (*units.valid.shape, self.outputs)):
            raise _wrong_shape(
                "selector", outputs, f"[batch, units, {self.outputs}], here {wanted}"
            )
        return jnp.where(units.valid[..., None], outputs, 0)

    def predict(self, params: Params, batch: Arrays, gates: PerUnit, key: Key | None) -> Logits:
        return self.logits("predictor", params, batch.inputs, gates, key)

    def task_loss(self, logits: Logits, batch: Arrays) -> Float[Array, " batch"]:
        if self.loss is None:
            check_labels(batch.labels, logits, "For others, give a `task_loss`.")
        losses = jnp.asarray((self.loss or self.default_loss)(logits, batch.labels))
        if losses.shape != logits.shape[:1]:
            raise _wrong_shape("task_loss", losses, f"[batch], here {logits.shape[:1]}")
        return losses


def check_labels(labels: Any, logits: Logits, advice: str) -> None:
    shape = getattr(labels, "shape", None)
    kinds = {logits.shape[:1]: jnp.integer, logits.shape: jnp.floating}
    if shape not in kinds or not jnp.issubdtype(labels.dtype, kinds[shape]):
        found = f"{labels.dtype} of the shape {shape}" if shape else f"a {type(labels).__name__}"
        raise JaxratError(
            f"`labels` are {found}, but must be integers of the shape {logits.shape[:1]} or "
            f"probabilities of the shape {logits.shape}. {advice}"
        )


def _wrong_shape(name: str, result: Array, wanted: str) -> JaxratError:
    return JaxratError(f"`{name}` returned the shape {result.shape}, but must return {wanted}.")
