"""Shares out each batch's texts and rows among the devices. Every device has the whole state.

The step is written for the global batch, and the compiler adds what the devices must exchange.
"""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrat.core.batch import Batch, Packing
from jaxrat.data.tables.table import format_count

Tree = TypeVar("Tree")

_AXIS = "devices"
_TEXTS, _ROWS = (_AXIS,), (None, _AXIS)


def hardware() -> str:
    """Describes what JAX computes on, as in "2 CPU cores" or "8 x NVIDIA H100 on 2 hosts"."""
    count, hosts = jax.device_count(), jax.process_count()
    if count > 1 or jax.default_backend() != "cpu":
        where = f" on {hosts} hosts" if hosts > 1 else ""
        return f"{count} x {jax.devices()[0].device_kind}{where}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return format_count(cores or 1, "CPU core")


class Devices:
    """The devices that train, on any number of hosts. The default is this host's first device."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.local_devices()[:1]
        self.count, self.hosts = len(devices), len({device.process_index for device in devices})
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        # None leaves a lone device's arrays to JAX's quickest path.
        self.everywhere = NamedSharding(self._mesh, PartitionSpec()) if self.count > 1 else None

    def replicate(self, tree: Tree) -> Tree:
        return jax.tree.map(self._place, tree) if self.everywhere else tree

    def shard(self, batch: Batch, outer: int = 0) -> Batch:
        """Shards a batch over the devices. `outer` axes come before the batch's axes."""
        if not self.everywhere:
            return batch
        axes: Any = _ROWS, _TEXTS, _ROWS, _ROWS
        split = jax.tree.map(lambda _: _TEXTS, batch)._replace(packing=Packing(*axes))
        if batch.frozen is not None:  # Its texts lie end to end, so every device needs them all.
            split = split._replace(frozen=(None,))
        return jax.tree.map(lambda x, spec: self._place(x, *[None] * outer, *spec), batch, split)

    def local(self, tree: Tree) -> Tree:
        """Returns this host's copy of a replicated tree, on one device."""
        return jax.tree.map(lambda x: x.addressable_data(0), tree) if self.everywhere else tree

    def _place(self, array: Any, *axes: str | None) -> jax.Array:
        array, sharding = np.asarray(array), NamedSharding(self._mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part].copy())
