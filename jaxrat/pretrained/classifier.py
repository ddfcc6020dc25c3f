"""A Hugging Face sequence classifier, whole: its tokenizer, its encoder and its head."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.components.segments import segment_sums
from jaxrat.core.dispatch import EveryDevice
from jaxrat.core.method import Architecture
from jaxrat.core.precision import jit
from jaxrat.data.io import hub
from jaxrat.data.text.bert_tokenizer import read_json
from jaxrat.pretrained import head
from jaxrat.pretrained.encoding import PieceReader, Pieces
from jaxrat.pretrained.layers import Row, Stack
from jaxrat.pretrained.weights import (
    FAMILIES,
    layer_weights,
    outer_weights,
    read_architecture,
    read_saved,
)

GATES, BLENDS = 0, 1
LONGEST = 2048  # Pieces. The gradient of attention needs memory that grows with their square.
_ROW, _TEXTS_A_ROW = 256, 32
_STEP = 64  # Between the widths of rows, since each width is compiled anew.
_STORED = 512  # In a wider row, the gradient computes each layer again instead of storing it.
_ADVICE = "Wrap any other model in a function from texts to probabilities."


class _Packed(NamedTuple):
    """Several texts, end to end in one row."""

    ids: Int[Array, " width"]
    segments: Int[Array, " width"]
    positions: Int[Array, " width"]
    texts: Int[Array, " width"]
    firsts: Int[Array, " texts"]
    dials: Sequence[Float[Array, " width"]]


class Classifier:
    """`label_type` is "class", "multi" or "number", as the model's config says."""

    def __init__(self, model: str) -> None:
        model = hub.pinned(model)
        self.commit = hub.commit_of(model)
        config = read_json(hub.find(model, "config.json"))
        architecture = read_architecture(model, LONGEST, _ADVICE)
        head.require_classifier(model, config)
        self.reader = PieceReader(model, architecture.positions)
        saved = read_saved(model, architecture)
        table = hub.read_table(model, self.reader.rows)
        padding = self.reader.padding or config.get("pad_token_id")
        segments = saved.tensors.get(FAMILIES[architecture.family].segments or "")
        weights: dict[str, Any] = outer_weights(saved, architecture) | {
            "layers": layer_weights(saved, architecture),
            "head": head.head_weights(model, config, saved, architecture),
            "table": table,
            "padding": np.float32(table[padding or 0]),
            "segments": None if segments is None else segments - segments[0],
        }
        outputs = len(weights["head"]["output"]["bias"])
        self.labels, self.label_type = head.labels_in(config, outputs)
        self._devices = EveryDevice(weights)
        averaged = (
            architecture.family == "modernbert" and config.get("classifier_pooling") == "mean"
        )
        self._architecture = architecture._replace(pooling="mean" if averaged else "cls")

    def logits(self, texts: Sequence[Pieces]) -> Float[np.ndarray, "texts outputs"]:
        found = np.zeros((len(texts), len(self.labels)))
        for places, logits in self._devices.map(_logits, _packed_rows(texts), self._architecture):
            found[places] = logits[: len(places)]
        return found

    def slopes(
        self, texts: Sequence[Pieces], targets: Sequence[int], dial: int, rivals: bool
    ) -> list[Float[np.ndarray, " pieces"]]:
        """Of each text's target logit, in its GATES or in its BLENDS.

        With `rivals`, it is the logit's margin over the other classes, which is its log-odds.
        """
        wanted = np.array(targets, np.int32)
        rows = ((at, (row, np.resize(wanted[at], _TEXTS_A_ROW))) for at, row in _packed_rows(texts))
        found: dict[int, np.ndarray] = {}
        for places, slopes in self._devices.map(_slopes, rows, self._architecture, dial, rivals):
            ends = np.cumsum([len(texts[place].ids) for place in places])
            found |= dict(zip(places, np.split(slopes, ends), strict=False))
        return [found[place] for place in range(len(texts))]


def outputs_of(
    logits: Float[np.ndarray, "texts outputs"], label_type: str
) -> Float[np.ndarray, "texts outputs"]:
    """The softmax, each logit's sigmoid, or the numbers themselves."""
    if label_type == "number":
        return logits
    if label_type == "multi":
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def _width(pieces: int) -> int:
    step = _STEP if pieces <= _STORED else 4 * _STEP
    return -(-pieces // step) * step


def _rows(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The texts of each row. It takes the longest that is left, again and again, while any fits.

    >>> list(_rows([200, 300, 100, 50, 20]))
    [[1, 4], [0, 3], [2]]
    """
    order = np.argsort(lengths, kind="stable").tolist()
    while order:
        places, room = list[int](), max(_width(lengths[order[-1]]), _ROW)
        while order and len(places) < _TEXTS_A_ROW and lengths[order[0]] <= room:
            places.append(order.pop(bisect.bisect(order, room, key=lengths.__getitem__) - 1))
            room -= lengths[places[-1]]
        yield places


def _packed_rows(texts: Sequence[Pieces]) -> Iterator[tuple[list[int], _Packed]]:
    for places in _rows([len(text.ids) for text in texts]):
        yield places, _packed([texts[place] for place in places])


def _packed(texts: Sequence[Pieces]) -> _Packed:
    lengths = [len(text.ids) for text in texts]
    spare = _width(sum(lengths)) - sum(lengths)

    def joined(parts: Iterable[np.ndarray], filler: int, dtype: type = np.int32) -> Any:
        return np.concatenate([*parts, np.full(spare, filler)]).astype(dtype)

    ids, segments, *_, dials, _ = zip(*texts, strict=True)
    texts_of = joined(map(np.full, lengths, range(len(texts))), -1)
    firsts = np.resize(np.cumsum([0, *lengths[:-1]]), _TEXTS_A_ROW).astype(np.int32)
    both = [joined(each, 1, np.float32) for each in zip(*dials, strict=True)]
    cells = (joined(each, 0) for each in (ids, segments, map(np.arange, lengths)))
    return _Packed._make([*cells, texts_of, firsts, both])


@functools.partial(jit, static_argnums=2)
def _logits(weights: Any, packed: _Packed, sizes: Architecture) -> Float[Array, "texts outputs"]:
    """The layers are unrolled: under a scan, the gradient takes over twice as long on a CPU."""
    (gates, blends), padding = packed.dials, weights["padding"][None]
    x = padding + blends[:, None] * (weights["table"][packed.ids] - padding)
    if (segments := weights["segments"]) is not None:
        x += segments[jnp.minimum(packed.segments, len(segments) - 1)]
    stack = Stack(FAMILIES[sizes.family], sizes, weights, None)
    row = Row(packed.positions, packed.texts, gates)
    x = stack.begin(x, row)
    for number, own in enumerate(weights["layers"]):
        only_firsts = number == sizes.layers - 1 and sizes.pooling == "cls"
        layer = functools.partial(stack.layer, wanted=packed.firsts if only_firsts else np.s_[:])
        x = (jax.checkpoint(layer) if len(x) > _STORED else layer)(x, row, own, jnp.int32(number))
    x = stack.end(x)
    if sizes.pooling == "mean":
        shares = gates[:, None]
        totals, counts = (segment_sums(y, row.texts, _TEXTS_A_ROW) for y in (shares * x, shares))
        x = totals / jnp.where(counts > 0, counts, 1)
    return head.logits_from(sizes, weights["head"], x)


@functools.partial(jit, static_argnums=(2, 3, 4))
def _slopes(
    weights: Any,
    row: tuple[_Packed, Int[Array, " texts"]],
    sizes: Architecture,
    dial: int,
    rivals: bool,
) -> Float[Array, " width"]:
    packed, targets = row

    def total(turned: Float[Array, " width"]) -> Float[Array, ""]:
        dials = [turned if place == dial else each for place, each in enumerate(packed.dials)]
        logits = _logits(weights, packed._replace(dials=dials), sizes)
        own = jax.nn.one_hot(targets, logits.shape[-1], dtype=bool)
        margins = logits.sum(-1, where=own)
        if rivals:
            margins -= jax.nn.logsumexp(logits, -1, where=~own)
        return margins.sum(where=jnp.arange(_TEXTS_A_ROW) <= packed.texts.max())

    return jax.grad(total)(packed.dials[dial])
