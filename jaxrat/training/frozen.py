"""Runs the frozen layers of an encoder over each text once, before training."""

import contextlib
import contextvars
import functools
import hashlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jaxtyping import Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, FROZEN, Architecture, Method
from jaxrat.core.precision import jit
from jaxrat.core.types import Params
from jaxrat.data.batching import Encoded, inference_batches
from jaxrat.pretrained.transformer import SharedWeights, frozen_states

States = Float[np.ndarray, "steps size"]

_MOST_BYTES = 1_000_000_000  # The states that outlast a run take at most this much.

_remembered: dict[bytes, States] = {}  # The least recently used states come first.
_remembering = contextvars.ContextVar("remembering", default=False)


@contextlib.contextmanager
def sharing_states() -> Iterator[None]:
    """Lets the runs in such blocks share the states of the texts that they have in common."""
    token = _remembering.set(True)
    try:
        yield
    finally:
        _remembering.reset(token)


def state_reader(
    method: Method, architecture: Architecture, precision: str
) -> Callable[[Params, Encoded, type], Encoded]:
    """Returns a function that caches the frozen layers' states in an `Encoded`, if they fit."""
    read = jit(functools.partial(_states_of_batch, method, architecture))

    def with_states(fixed: Params, data: Encoded, dtype: type) -> Encoded:
        sizes = data.lengths if data.by_passage else data.room() * (data.lengths > 0)
        shape = sizes.sum(), architecture.size
        if np.prod(shape) * np.dtype(dtype).itemsize > psutil.virtual_memory().total / 2:
            return data
        states = np.split(np.empty(shape, dtype), sizes.cumsum()[:-1])
        keys = _keys(fixed, data, (architecture, precision)) if _remembering.get() else []
        unread = np.ones(len(sizes), bool)
        for text, key in enumerate(keys):
            if (known := _remembered.pop(key, None)) is not None:
                states[text][:], _remembered[key], unread[text] = known, known, False
        places, room = np.flatnonzero(unread), _MOST_BYTES
        for rows, batch in inference_batches(data.select(unread)) if len(places) else ():
            found = np.split(np.asarray(read(fixed, batch)), sizes[places[rows]].cumsum())
            for text, each in zip(places[rows], found, strict=False):
                states[text][:] = each
                if keys and (room := room - each.nbytes) > 0:
                    _remembered[keys[text]] = each.copy()
        _forget_the_oldest()
        return data._replace(frozen=states)

    return with_states


def _states_of_batch(method: Method, architecture: Any, fixed: Params, batch: Batch) -> jax.Array:
    if method.word_states:
        size = batch.packing.sources.size
        (words,) = jnp.nonzero(batch.valid.ravel(), size=size)
        states = method.word_states(fixed, batch).reshape(size, -1)
        return states[batch.packing.slots.ravel()[words]]
    return frozen_states(architecture, SharedWeights(fixed[EMBEDDINGS], fixed[FROZEN]), batch)


def _keys(fixed: Params, data: Encoded, settings: Any) -> list[bytes]:
    """Returns, for each text, a digest of all that its states depend on."""
    weights = [
        zlib.crc32(np.asarray(x).data) for x in jax.tree.leaves([fixed[EMBEDDINGS], fixed[FROZEN]])
    ]
    encoder = repr([settings, weights, data.by_passage, data.window]).encode()
    words = map(slice, data.starts, data.starts + data.lengths)
    return [
        hashlib.sha256(encoder + data.pieces(at).tobytes() + data.sentences[at].tobytes()).digest()
        for at in words
    ]


def _forget_the_oldest() -> None:
    size = sum(each.nbytes for each in _remembered.values())
    while size > _MOST_BYTES:
        size -= _remembered.pop(next(iter(_remembered))).nbytes
