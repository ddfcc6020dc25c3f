"""Advances one run, or several seeds' runs in one `vmap`, on any number of devices."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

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
    """A stage's compiled step. `fixed` has each run's constants, which are shared if all equal."""

    def __init__(self, stage: Stage, fixed: Sequence[Params], devices: Devices) -> None:
        self._devices, self._several = devices, len(fixed) > 1
        differ = any(not jax.tree.all(jax.tree.map(np.array_equal, fixed[0], x)) for x in fixed[1:])
        self._fixed = devices.replicate(_stack_trees(fixed) if differ else fixed[0])
        self._steps: Any = make_steps(stage)
        self._height = 0  # Until there is a batch to find it from.
        if self._several:
            self._steps = jax.vmap(self._steps, (0, 0 if differ else None, 1, None))
        if self._several or devices.everywhere:
            self._steps = jax.jit(self._steps, donate_argnums=0, out_shardings=devices.everywhere)

    def run(
        self, states: Sequence[State], batches: Sequence[Iterable[Batch]]
    ) -> Iterator[list[State]]:
        """Yields each run's state now and then, and at the end. The next step consumes them."""
        devices, several = self._devices, self._several
        state = devices.replicate(_stack_trees(states) if several else states[0])
        rounds = (_stack(each) if several else each[0] for each in zip(*batches, strict=True))
        unreported = 0
        for first in rounds:
            self._height = self._height or self._height_for(state, first)
            some = [first, *itertools.islice(rounds, self._height - 1)]
            stack = self._place(some, self._height)
            # Only now, so that the device worked while the host made those batches.
            if unreported >= STEPS_PER_REPORT:
                yield self._each_run(state)
                unreported = 0
            state = self._steps(state, self._fixed, stack, len(some))
            unreported += len(some)
        if unreported:
            yield self._each_run(state)

    def _height_for(self, state: State, batch: Batch) -> int:
        """Returns how many batches go in one dispatch."""
        traced = self._steps.trace(state, self._fixed, self._place([batch], 1), 1)
        if _types(traced.out_info) != _types(state):  # No loop can carry such a state.
            return 1
        # Inside a loop, XLA takes over ten times as long for a convolution's gradient on a CPU.
        if jax.default_backend() == "cpu" and _convolves(traced.jaxpr.jaxpr):
            return 1
        size = sum(array.nbytes for array in jax.tree.leaves(batch))
        return int(np.clip(_BYTES_PER_DISPATCH // size, 1, STEPS_PER_REPORT))

    def _place(self, batches: Sequence[Batch], height: int) -> Batch:
        """Stacks and shards the batches, padded to `height` with repeats to avoid recompiling."""
        stack = _stack([*batches, *[batches[0]] * (height - len(batches))])
        return self._devices.shard(stack, outer=1 + self._several)

    def _each_run(self, state: State) -> list[State]:
        local = self._devices.local(state)
        return _unstack_states(local) if self._several else [local]


def _types(state: State) -> Any:
    return jax.tree.map(lambda x: (x.shape, x.dtype), state)


def _convolves(jaxpr: Jaxpr) -> bool:
    here = any(equation.primitive is jax.lax.conv_general_dilated_p for equation in jaxpr.eqns)
    return here or any(map(_convolves, subjaxprs(jaxpr)))


def _stack(batches: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *each: np.stack(each), *batches)


@jax.jit
def _stack_trees(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit
def _unstack_states(states: State) -> list[State]:
    return [jax.tree.map(lambda leaf, i=i: leaf[i], states) for i in range(len(states.step))]
