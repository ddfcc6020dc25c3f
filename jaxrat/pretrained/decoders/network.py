"""Runs a decoder on one row of tokens, with a key-value cache and a gate on each token.

Each layer is compiled alone and called from Python. So a new length compiles in a moment however
deep the model is, and a gradient copies no weight. Memory grows only linearly with the length.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.precision import jit
from jaxrat.pretrained.decoders.weights import FAMILIES, DecoderSizes
from jaxrat.pretrained.family import Heads, States, dense
from jaxrat.pretrained.layers import feed_forward, join_heads, log_gates, split_heads
from jaxrat.pretrained.rotary import rotate

Ids = Int[np.ndarray, " tokens"]
KeysAndValues = tuple[Heads, Heads]
Bias = tuple[Float[Array, "rows capacity"], Int[Array, " width"]]  # As `Gates`, in logarithms.

_BLOCK = 64  # In a long row, this many tokens attend, or get logits, at a time.
_PARTS = 4  # Each of these parts of a row skips the keys that come after it.
_SHORT_ROW = 1024
_MOST_STORED = 250_000_000  # A gradient that would store more numbers recomputes its layers.


class Reading(NamedTuple):
    """A decoder's last `states` for the tokens from `start` on, and its cache for all the `ids`."""

    ids: Ids
    start: int
    states: States
    cache: list[KeysAndValues]


class Gates(NamedTuple):
    """Rows of gates on the tokens, and the row by which each token attends to earlier ones.

    With several rows, one gradient tells apart the attention that several parts of a text pay.
    """

    values: Float[Array, "rows padded"]
    rows: Int[np.ndarray, " tokens"]


class Decoder(NamedTuple):
    """A decoder's sizes, and its weights on the device."""

    sizes: DecoderSizes
    weights: Any

    def read(
        self,
        ids: Ids,
        first: int,
        past: Reading | None = None,
        gates: Gates | None = None,
    ) -> Reading:
        """Reads the tokens, and gives the states of at least those from index `first` on.

        Earlier tokens come from the cache of `past`, as far as it read the same ones. So the
        `gates` act only on the attention that the later tokens pay.
        """
        start = count_shared(ids[:first], past.ids) if past else 0
        row = pad(ids[start:], 0)
        end = start + len(row)
        capacity = padded_size(_round_up(end, _PARTS * _BLOCK)) if start else end
        cache = past.cache if past and start else self._empty_cache()
        if cache[0][0].shape[1] != capacity:
            cache = _resize_cache(cache, capacity)
        bias = np.zeros((1, capacity), np.float32), np.zeros(len(row), np.int32)
        if gates:
            bias = _log_gates(gates.values, capacity), pad(gates.rows[start : len(ids)], 0)
        sizes, outside = self.sizes, {k: self.weights.get(k) for k in ("table", "positions")}
        stored = sizes.layers * len(row) * (2 * sizes.inner_size + 5 * sizes.size)
        layer = _lean_layer if gates and stored > _MOST_STORED else _quick_layer
        x, updated = _embed(outside, row, start, bias[0][0, :1], sizes), []
        for weights, entries in zip(self.weights["layers"], cache, strict=True):
            x, entries = layer(weights, x, entries, start, bias, sizes)
            updated.append(entries)
        return Reading(ids, start, _finish(self.weights["norm"], x, sizes), updated)

    def log_probabilities(
        self, reading: Reading, places: Ids, tokens: Ids
    ) -> Float[Array, " padded"]:
        """Returns the log-probability that each token follows its place. Padding comes last."""
        cells = pad(places - reading.start, 0)
        return _log_probabilities(self.weights["head"], reading.states, cells, pad(tokens, 0))

    def likeliest(self, reading: Reading, places: Ids) -> Ids:
        """Returns the likeliest token after each of the places."""
        found = _likeliest(self.weights["head"], reading.states, pad(places - reading.start, 0))
        return np.asarray(found)[: len(places)]

    def write(self, reading: Reading) -> Iterator[int]:
        """Yields the likeliest next token, again and again. Only that token is read each time."""
        while True:
            [token] = self.likeliest(reading, np.array([len(reading.ids) - 1])).tolist()
            yield token
            reading = self.read(np.append(reading.ids, token), len(reading.ids), reading)

    def _empty_cache(self) -> list[KeysAndValues]:
        empty = jnp.zeros((self.sizes.key_heads, 0, self.sizes.head_size))
        return [(empty, empty)] * self.sizes.layers


def padded_size(count: int) -> int:
    """Returns the length to which a row is padded, since each length is compiled anew.

    >>> [padded_size(count) for count in (1, 2, 40, 65, 1000, 1025, 4000)]
    [1, 32, 64, 128, 1024, 1280, 4096]
    """
    if count <= _BLOCK:
        return _round_up(count, _BLOCK // 2) if count > 1 else 1
    step = _BLOCK if count <= _SHORT_ROW else max(_PARTS * _BLOCK, 2 ** (count.bit_length() - 4))
    return _round_up(count, step)


def pad(values: Sequence[Any] | np.ndarray, filler: float) -> Any:
    """Pads along the first axis. The result is int32 if the `filler` is an int, or else float32."""
    found = np.asarray(values, np.int32 if isinstance(filler, int) else np.float32)
    spare = np.full((padded_size(len(found)) - len(found), *found.shape[1:]), filler, found.dtype)
    return np.concatenate([found, spare])


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def count_shared(ids: Ids, others: Ids) -> int:
    length = min(len(ids), len(others))
    return int(np.append(ids[:length] != others[:length], True).argmax())


def _layer(
    weights: Any,
    x: States,
    cache: KeysAndValues,
    start: Int[Array, ""],
    bias: Bias,
    sizes: DecoderSizes,
) -> tuple[States, KeysAndValues]:
    """Runs a pre-norm layer on the tokens from `start` on, and writes them to its cache."""
    family, positions = FAMILIES[sizes.family], start + jnp.arange(len(x))

    def norm(name: str, x: States) -> States:
        return family.norm(weights[name], x, sizes.epsilon) if name in weights else x

    def project(name: str, heads: int) -> Heads:
        found = split_heads(dense(weights[name], normed), heads)
        found = jax.vmap(functools.partial(norm, f"{name}_norm"))(found)
        turns = name != "value" and "frequencies" in weights
        return rotate(found, positions, weights["frequencies"]) if turns else found

    normed = norm("merge_norm", x)
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, project(name, sizes.key_heads), start, 1)
        for name, old in zip(("key", "value"), cache, strict=True)
    )
    queries = weights["scale"] * project("query", sizes.heads)
    attended = _attend(queries, (keys, values), positions, bias, weights["window"])
    x += norm("merged_norm", dense(weights["merge"], attended))
    fed = feed_forward(weights, norm("shrink_norm", x), sizes.activation, family.gated)
    return x + norm("shrunk_norm", fed), (keys, values)


# For a gradient, the quick layer stores its products with weights, and the lean one only its input.
_quick_layer, _lean_layer = (
    jit(jax.checkpoint(_layer, static_argnums=(5,), policy=policy), static_argnums=5)
    for policy in (jax.checkpoint_policies.dots_with_no_batch_dims_saveable, None)
)


def _attend(
    queries: Heads,
    cache: KeysAndValues,
    positions: Int[Array, " width"],
    bias: Bias,
    window: Int[Array, ""],
) -> States:
    """Returns causal attention's result, with the `bias` added to each key's scores."""
    (heads, width, size), (groups, capacity, _) = queries.shape, cache[0].shape

    def attend_block(seen: int, block: tuple[Heads, Array, Array]) -> States:
        (queries, positions, rows), (keys, values) = block, (each[:, :seen] for each in cache)
        distances = positions[:, None] - jnp.arange(seen)[None]
        mask = jnp.where((distances >= 0) & (distances < window), bias[0][rows, :seen], -jnp.inf)
        scores = (queries.reshape(groups, -1, size) @ keys.mT).reshape(heads, -1, seen)
        attention = jax.nn.softmax(scores + mask[None]).reshape(groups, -1, seen)
        return join_heads((attention @ values).reshape(heads, -1, size))

    def attend_part(first: int, end: int) -> States:
        attend = functools.partial(attend_block, capacity - width + end)
        part = queries[:, first:end], positions[first:end], bias[1][first:end]
        if width <= _SHORT_ROW:
            return attend(part)
        by_block = part[0].reshape(heads, -1, _BLOCK, size).swapaxes(0, 1)
        blocks = by_block, *(each.reshape(-1, _BLOCK) for each in part[1:])
        return jax.lax.map(jax.checkpoint(attend), blocks).reshape(end - first, -1)

    edges = range(0, width + 1, width // _PARTS if width >= _PARTS * _BLOCK else width)
    return jnp.concatenate(list(itertools.starmap(attend_part, itertools.pairwise(edges))))


@functools.partial(jit, static_argnums=4)
def _embed(
    weights: Any,
    ids: Int[Array, " width"],
    start: Int[Array, ""],
    bias: Float[Array, " 1"],
    sizes: DecoderSizes,
) -> States:
    """Adds 0 times the `bias`, so that the first layer shares the later ones' compiled gradient."""
    x = sizes.table_scale * weights["table"][ids].astype(jnp.float32) + 0 * bias[None]
    if weights["positions"] is None:
        return x
    return x + weights["positions"][start + jnp.arange(len(ids))]


@functools.partial(jit, static_argnums=2)
def _finish(weights: Any, x: States, sizes: DecoderSizes) -> States:
    return FAMILIES[sizes.family].norm(weights, x, sizes.epsilon)


@functools.partial(jit, static_argnums=1)
def _log_gates(gates: Float[Array, "rows padded"], capacity: int) -> Float[Array, "rows capacity"]:
    return jnp.pad(log_gates(gates), ((0, 0), (0, capacity)))[:, :capacity]


def _resize_cache(cache: list[KeysAndValues], capacity: int) -> list[KeysAndValues]:
    return jax.tree.map(lambda heads: _resize_heads(heads, capacity), cache)


@functools.partial(jit, static_argnums=1)
def _resize_heads(heads: Heads, capacity: int) -> Heads:
    return jnp.pad(heads, ((0, 0), (0, capacity), (0, 0)))[:, :capacity]


@jit
def _log_probabilities(
    head: Any, states: States, cells: Int[Array, " count"], tokens: Int[Array, " count"]
) -> Float[Array, " count"]:
    def of_token(each: tuple[Float[Array, " size"], Int[Array, ""]]) -> Float[Array, ""]:
        return jax.nn.log_softmax(dense(head, each[0][None])[0])[each[1]]

    if len(cells) <= _BLOCK:
        return jax.vmap(of_token)((states[cells], tokens))
    return jax.lax.map(jax.checkpoint(of_token), (states[cells], tokens), batch_size=_BLOCK)


@jit
def _likeliest(head: Any, states: States, cells: Int[Array, " count"]) -> Int[Array, " count"]:
    at_once = min(_BLOCK, len(cells))
    return jax.lax.map(lambda x: dense(head, x[None]).argmax(), states[cells], batch_size=at_once)
