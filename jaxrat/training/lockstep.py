"""Advances one run, or several seeds' runs in one `vmap`, on any number of devices."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.core.batch import Batch
from jaxrat.core.kernel import State
from jaxrat.core.method import Stage
from jaxrat.core.types import Params
from jaxrat.training.devices import Devices
from jaxrat.training.step import make_steps

# The host looks at the state this seldom, so that it can run ahead of an accelerator.
STEPS_PER_REPORT = 20
_BYTES_PER_DISPATCH = 2**25


class Lockstep:
    """A stage's compiled step. `fixed` are each run's constants, and equal ones are shared."""

    def __init__(self, stage: Stage, fixed: Sequence[Params], devices: Devices) -> None:
        self._devices, self._several = devices, len(fixed) > 1
        differ = any(not jax.tree.all(jax.tree.map(np.array_equal, fixed[0], x)) for x in fixed[1:])
        self._fixed = devices.replicated(_stacked(fixed) if differ else fixed[0])
        self._steps: Any = make_steps(stage)
        if self._several:
            self._steps = jax.vmap(self._steps, (0, 0 if differ else None, 1, None))
        if self._several or devices.everywhere:
            self._steps = jax.jit(self._steps, donate_argnums=0, out_shardings=devices.everywhere)

    def run(
        self, states: Sequence[State], batches: Sequence[Iterable[Batch]]
    ) -> Iterator[list[State]]:
        """Yields each run's state now and then, and at the end. Going on consumes those states."""
        devices, several = self._devices, self._several
        state = devices.replicated(_stacked(states) if several else states[0])
        rounds = zip(*batches, strict=True)
        stacks = _stacks(map(_stack, rounds) if several else (batch for (batch,) in rounds))
        waiting = next(stacks, None)
        while waiting:
            stack, count = waiting
            state = self._steps(state, self._fixed, devices.shared_out(stack, 1 + several), count)
            waiting = next(stacks, None)  # While the device works.
            yield _unstacked(devices.local(state)) if several else [devices.local(state)]


def _stacks(batches: Iterator[Batch]) -> Iterator[tuple[Batch, int]]:
    """Stacks of one height, and how many batches of each are new. Repeats fill up the last."""
    for first in batches:
        size = sum(array.nbytes for array in jax.tree.leaves(first))
        height = min(max(_BYTES_PER_DISPATCH // size, 1), STEPS_PER_REPORT)
        some = [first, *itertools.islice(batches, height - 1)]
        yield _stack(some + [first] * (height - len(some))), len(some)


def _stack(batches: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *each: np.stack(each), *batches)


@jax.jit
def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit
def _unstacked(states: State) -> list[State]:
    return [jax.tree.map(lambda leaf, i=i: leaf[i], states) for i in range(len(states.step))]
