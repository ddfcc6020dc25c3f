"""Runs a function on a stream of inputs, so that no device waits for the host or for another."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrat.core.precision import jit

Tag = TypeVar("Tag")

_AXIS = "inputs"


def in_turn(
    function: Callable[[Any], Any], inputs: Iterable[tuple[Tag, Any]]
) -> Iterator[tuple[Tag, Any]]:
    """Yields each input's tag and result. It dispatches the next input before it fetches."""
    started = ((tag, function(each)) for tag, each in inputs)
    for (tag, pending), _ in itertools.pairwise(itertools.chain[Any](started, [None])):
        yield tag, jax.device_get(pending)


class EveryDevice:
    """A copy of the weights on each of this host's devices, which take one input each."""

    def __init__(self, weights: Any) -> None:
        self._mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
        everywhere = NamedSharding(self._mesh, PartitionSpec()) if self._mesh.size > 1 else None
        self._weights = jax.device_put(weights, everywhere)
        self._sharded = functools.cache(functools.partial(_shard, self._mesh))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the weights alone, since another process may have other devices."""
        return EveryDevice, (jax.device_get(self._weights),)

    def map(
        self, function: Callable[..., Any], inputs: Iterable[tuple[Tag, Any]], *static: Any
    ) -> Iterator[tuple[Tag, Any]]:
        """Yields each input's tag, and the compiled `function(weights, input, *static)`."""
        if self._mesh.size == 1:
            return in_turn(lambda each: function(self._weights, each, *static), inputs)
        sharded = functools.partial(self._sharded(function, *static), self._weights)
        return (
            (tag, jax.tree.map(lambda x, place=place: x[place], results))
            for tags, results in in_turn(sharded, _stacks(inputs, self._mesh.size))
            for place, tag in enumerate(tags)
        )


def _shard(mesh: Mesh, function: Callable[..., Any], *static: Any) -> Callable[[Any, Any], Any]:
    """Returns one program for all devices. Given one device at a time, JAX compiles for each."""

    def on_one_device(weights: Any, stack: Any) -> Any:
        result = function(weights, jax.tree.map(lambda x: x[0], stack), *static)
        return jax.tree.map(lambda x: x[None], result)

    whole, split = PartitionSpec(), PartitionSpec(_AXIS)
    specs: dict[str, Any] = {"in_specs": (whole, split), "out_specs": split, "check_vma": False}
    return jit(jax.shard_map(on_one_device, mesh=mesh, **specs))


def _stacks(inputs: Iterable[tuple[Tag, Any]], height: int) -> Iterator[tuple[list[Tag], Any]]:
    """Stacks consecutive inputs of one shape, and repeats an input to fill a short stack."""
    for _, same_shape in itertools.groupby(inputs, lambda each: jax.tree.map(np.shape, each[1])):
        while chunk := list(itertools.islice(same_shape, height)):
            tags, trees = map(list, zip(*chunk, strict=True))
            trees += trees[:1] * (height - len(trees))
            yield tags, jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
