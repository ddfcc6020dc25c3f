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
from jaxrat.training.step import make_step

# The host looks at the state this seldom, so that it can run ahead of an accelerator.
STEPS_PER_REPORT = 20


class Lockstep:
    """A stage's compiled step. `fixed` are each run's constants, and equal ones are shared."""

    def __init__(self, stage: Stage, fixed: Sequence[Params], devices: Devices) -> None:
        self._devices, self._several = devices, len(fixed) > 1
        differ = any(not jax.tree.all(jax.tree.map(np.array_equal, fixed[0], x)) for x in fixed[1:])
        self._fixed = devices.replicated(_stacked(fixed) if differ else fixed[0])
        self._step: Any = make_step(stage)
        if self._several:
            self._step = jax.vmap(self._step, (0, 0 if differ else None, 0))
        if self._several or devices.everywhere:
            self._step = jax.jit(self._step, donate_argnums=0, out_shardings=devices.everywhere)

    def run(
        self, states: Sequence[State], batches: Sequence[Iterable[Batch]]
    ) -> Iterator[list[State]]:
        """Yields each run's state now and then, and at the end. Going on consumes those states."""
        devices, several = self._devices, self._several
        state = devices.replicated(_stacked(states) if several else states[0])
        rounds = zip(*batches, strict=True)
        for first in rounds:
            for each in itertools.chain([first], itertools.islice(rounds, STEPS_PER_REPORT - 1)):
                batch = jax.tree.map(lambda *x: np.stack(x), *each) if several else each[0]
                state = self._step(state, self._fixed, devices.shared_out(batch, outer=several))
            yield _unstacked(devices.local(state)) if several else [devices.local(state)]


@jax.jit
def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit
def _unstacked(states: State) -> list[State]:
    return [jax.tree.map(lambda leaf, i=i: leaf[i], states) for i in range(len(states.step))]
