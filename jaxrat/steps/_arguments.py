"""Checks of the keywords that a trainer is made with. A traced value cannot be checked."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxrat.core.options import FRACTION, Allowed
from jaxrat.core.types import Step
from jaxrat.errors import JaxratError

Rate = Callable[[Step], Float[Array, ""]]

COUNT = Allowed(lambda n: n.dtype.kind in "iu" and n > 0, "a whole number above 0")
_END = Allowed(lambda value: 0 <= value <= 1, FRACTION.words)  # A decay may round to 0.


def require(allowed: Allowed, **values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, jax.core.Tracer) and not value.shape and allowed is not COUNT:
            continue
        number = np.asarray(None if isinstance(value, jax.core.Tracer) else value)
        if number.shape or number.dtype.kind in "bOSU" or not allowed.test(number):
            raise JaxratError(f"`{name}` is {value}, but must be {allowed.words}.")


def as_rate(selection: optax.ScalarOrSchedule) -> Rate:
    """The share to keep at each step."""
    if callable(selection):
        with jax.ensure_compile_time_eval():
            first, last = (selection(jnp.int32(step)) for step in (0, 2**30))
        require(FRACTION, **{"selection(0)": first})
        require(_END, **{"selection(2**30)": last})
    else:
        require(FRACTION, selection=selection)
    schedule = selection if callable(selection) else optax.constant_schedule(selection)
    return lambda step: jnp.clip(jnp.asarray(schedule(step), jnp.float32), 1e-6, 1)
