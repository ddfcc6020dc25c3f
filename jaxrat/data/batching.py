"""Packs texts into batches of few shapes, because every new shape is compiled anew."""

import array
import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.core.batch import Batch, Packing
from jaxrat.core.examples import Example, labels_of, mask_of
from jaxrat.data.input_kinds import IMAGES, PAIRS, TEXTS, InputKind, Shape
from jaxrat.data.text.reading import read_text, room_for
from jaxrat.data.text.vocabulary import Vocabulary

_PADDING = -1
_MOST_REPEATS = 10
_MOST_IDS_IN_PLACE = 8
_ROWS_A_STEP = 2  # The fixed cost of one step of a scan, as a number of rows.
_DTYPES: dict[type, type] = {bool: bool, int: np.int32, float: np.float32}


class Encoded(NamedTuple):
    """The token ids of many texts, concatenated.

    If words have many ids each, the `lexicon` stores them once for each distinct word, and `ids`
    index its rows. `frozen` caches a frozen encoder's states: one for each step of a text's `room`,
    or one for each word if the encoder reads `by_passage`. `gold` holds the gold rationales.
    """

    ids: Int[np.ndarray, "words pieces"]
    sentences: Int[np.ndarray, " words"]
    starts: Int[np.ndarray, " texts"]
    lengths: Int[np.ndarray, " texts"]
    labels: Int[np.ndarray, " texts"] | Float[np.ndarray, "texts ratings"]
    kind: InputKind = TEXTS
    by_piece: bool = False
    answers: Float[np.ndarray, "texts classes"] | None = None
    importance: Float[np.ndarray, " words"] | None = None
    window: int = 0
    lexicon: Int[np.ndarray, "distinct pieces"] | None = None
    frozen: Sequence[Float[np.ndarray, "steps size"]] | None = None
    gold: Float[np.ndarray, " words"] | None = None
    by_passage: bool = False  # Whether an encoder reads each of the `sentences` alone.

    def pieces(self, words: Any = np.s_[:]) -> Int[np.ndarray, "words pieces"]:
        """Returns the ids of the words at that index, as a batch holds them."""
        return self.ids[words] if self.lexicon is None else self.lexicon[self.ids[words, 0]]

    def room(self) -> Int[np.ndarray, " texts"]:
        """Returns the steps that each text takes: its words, or its pieces and special tokens."""
        if not self.by_piece:
            return self.lengths
        counts = np.maximum(((self.ids if self.lexicon is None else self.lexicon) > 0).sum(-1), 1)
        counts = counts if self.lexicon is None else counts[self.ids[:, 0]]
        before = np.pad(np.cumsum(counts), (1, 0))
        pieces = before[self.starts + self.lengths] - before[self.starts]
        if self.by_passage:
            last = np.append(self.sentences, 0)[self.starts + self.lengths - 1]
            return room_for(pieces, (last + 1) * (self.lengths > 0), self.window)
        return pieces + 2 * (np.maximum(-(-pieces // (self.window - 2)), 1) if self.window else 1)

    def repeat(self, times: int) -> "Encoded":
        """Returns all the texts, `times` times over."""
        texts, words = (np.tile(np.arange(len(x)), times) for x in (self.lengths, self.ids))
        return self._take_words(words, self.lengths[texts])._replace(labels=self.labels[texts])

    def select(self, chosen: Bool[np.ndarray, " texts"]) -> "Encoded":
        """Returns the chosen texts."""
        taken = self._take_words(np.repeat(chosen, self.lengths), self.lengths[chosen])
        return taken._replace(labels=self.labels[chosen])

    def keep_words(self, kept: Bool[np.ndarray, " words"]) -> "Encoded":
        """Returns the texts with only the `kept` words. The rest of a sentence stays a sentence."""
        texts = np.repeat(np.arange(len(self.lengths)), self.lengths)[kept]
        left = self._take_words(kept, np.bincount(texts, minlength=len(self.lengths)))
        running = np.cumsum(np.diff(left.sentences, prepend=0) != 0)
        return left._replace(sentences=running - running[left.starts[texts]])

    def hide_words(self, copies: Sequence[Bool[np.ndarray, "copies units"]]) -> "Encoded":
        """Returns a copy of each text for each of its masks, with id 0 where the mask is false."""
        texts = np.repeat(np.arange(len(copies)), [len(masks) for masks in copies])
        lengths = self.lengths[texts]
        starts = np.cumsum(lengths) - lengths
        words = np.repeat(self.starts[texts] - starts, lengths) + np.arange(lengths.sum())
        whole, shown = self._take_words(words, lengths), np.concatenate([m.ravel() for m in copies])
        return whole._replace(ids=whole.ids * shown[:, None], labels=self.labels[texts])

    def _take_words(self, words: np.ndarray, lengths: Int[np.ndarray, " texts"]) -> "Encoded":
        """Returns the words at that index, grouped into texts of these lengths."""
        ids, sentences, starts = self.ids[words], self.sentences[words], lengths.cumsum() - lengths
        taken = self._replace(ids=ids, sentences=sentences, starts=starts, lengths=lengths)
        return taken._replace(frozen=None, gold=None)


def encode(examples: Sequence[Example], vocabulary: Vocabulary) -> Encoded:
    """Returns the examples' ids under the vocabulary, with their labels and sentence numbers."""
    lengths = np.array([example.size for example in examples], np.int64)
    labels = labels_of(examples)
    labels = labels.astype(
        np.float32 if labels.dtype.kind == "f" and labels.ndim == 2 else np.int32
    )
    starts = np.cumsum(lengths) - lengths
    if vocabulary.image:
        levels = np.array([example.pixels for example in examples], np.int16)
        ids: np.ndarray = 1 + levels.reshape(-1, vocabulary.image[-1])
        return Encoded(ids, np.zeros(len(ids), np.int8), starts, lengths, labels, IMAGES)
    rows, places, numbers = dict[Any, int](), array.array("i"), array.array("i")
    for example in examples:
        words, sentences = _read_example(example, vocabulary)
        places.extend([rows.setdefault(word, len(rows) + 1) for word in words])
        numbers.extend(sentences)
    lexicon: Any = np.pad(vocabulary.encode(list(rows)), [(1, 0), (0, 0)])
    ids = np.array(places, np.int32)[:, None]
    if lexicon.shape[1] <= _MOST_IDS_IN_PLACE:
        ids, lexicon = lexicon[ids[:, 0]], None
    boundaries = [example.boundary for example in examples if example.boundary is not None]
    # A pair's two empty tokens get no vector: a network's first bias stands for them.
    if boundaries:
        ids[starts] = ids[starts + boundaries] = 0
    kind = PAIRS if boundaries else TEXTS
    data = Encoded(
        ids, np.array(numbers, np.int32), starts, lengths, labels, kind, vocabulary.by_piece
    )
    by_passage = bool(vocabulary.by_piece and vocabulary.passage)
    return data._replace(window=vocabulary.window, lexicon=lexicon, by_passage=by_passage)


def gold_masks(examples: Sequence[Example]) -> Float[np.ndarray, " words"]:
    """Returns 1 for each word of a gold rationale, 0 for others, and -1 if the text has none."""
    each = (
        np.full(e.size, -1) if e.evidence is None else mask_of(e.evidence, e.size) for e in examples
    )
    return np.concatenate(list(each), dtype=np.float32)


def _read_example(example: Example, vocabulary: Vocabulary) -> tuple[list[Any], list[int]]:
    """Returns the example's words and their sentence numbers. A pair's sides count as two."""
    if example.boundary is None:
        return read_text(vocabulary, example.text, example.offsets)
    return example.tokens, [0] * example.boundary + [1] * (example.size - example.boundary)


def assemble(
    data: Encoded,
    members: Int[np.ndarray, " texts"],
    rows: Int[np.ndarray, " texts"],
    first_steps: Int[np.ndarray, " texts"],
    shape: Shape,
) -> Batch:
    """Packs the `members` into a batch, at their rows and first steps. Member -1 is padding."""
    real = members != _PADDING
    lengths = np.where(real, data.lengths[members], 0)
    valid = np.arange(shape.steps) < lengths[:, None]
    text, unit = np.nonzero(valid)
    step, row = first_steps[text] + unit, rows[text]

    def grid(size: tuple[int, ...], padding: Any, index: Any, values: Any) -> Any:
        filled: np.ndarray = np.full(size, padding, _DTYPES[type(padding)])
        filled[index] = values
        return filled

    packed = (shape.steps, shape.rows)
    packing = Packing(
        sources=grid(packed, valid.size, (step, row), text * shape.steps + unit),
        slots=grid(valid.shape, shape.steps * shape.rows, valid, step * shape.rows + row),
        starts=grid(packed, True, (step, row), unit == 0),
        ends=grid(packed, True, (step, row), unit == lengths[text] - 1),
    )
    words = data.starts[members][text] + unit
    pieces = data.pieces(words)
    ids = grid((*valid.shape, pieces.shape[1]), 0, valid, pieces)
    sentences = grid(valid.shape, 0, valid, data.sentences[words])
    labels = np.zeros((len(real), *data.labels.shape[1:]), data.labels.dtype)
    labels[real] = data.labels[members[real]]
    answers = None if data.answers is None else data.answers[members]
    importance, gold = (
        None if values is None else grid(valid.shape, 0.0, valid, values[words])
        for values in (data.importance, data.gold)
    )
    frozen = None
    if data.frozen is not None:
        frozen = np.concatenate([data.frozen[member] for member in members[real]])
        frozen = np.pad(frozen, [(0, shape.steps * shape.rows - len(frozen)), (0, 0)])
    arrays: list[Any] = [ids, valid, sentences, labels, real, packing, answers, importance]
    return Batch._make([*arrays, frozen, gold])


class TrainingBatches:
    """Yields every text once an epoch, in batches of one shape that are nearly free of padding.

    Slots are planned once, so that each batch has short and long texts and about as many words as
    any other. An epoch deals the texts at random to the slots of their size, and shuffles the
    batches. Its order depends only on the seed and the epoch.

    `slots` gives the number of slots for each class. By default each text has one. If a class has
    too few, texts of similar length share a slot, and take turns by epoch.

    Batches are padded with empty texts and rows until the `devices` can share both evenly.
    """

    def __init__(
        self,
        data: Encoded,
        batch_size: int,
        seed: int,
        slots: Mapping[int, int] | None = None,
        devices: int = 1,
    ) -> None:
        self.data, self._seed = data, seed
        self._queue, self._firsts, self._counts = _share_slots(data, seed, slots)
        lengths = np.maximum.reduceat(data.room()[self._queue], self._firsts)
        # Long texts seldom have equal lengths; rounding up lets them trade slots.
        grain = 1 if data.kind.fixed_size else max(lengths.max() // 64, 1)
        self._sizes = np.maximum(-(-lengths // grain), 1) * grain
        descending = np.sort(self._sizes)[::-1]
        self._slots = _balance_batches(descending, -(-len(descending) // batch_size))
        slot_sizes = np.where(self._slots == _PADDING, 0, descending[self._slots])
        enough_rows = int(-(-slot_sizes.sum(axis=1).max() // descending[0]))
        plans = {
            rows: _fill_rows(slot_sizes, rows) for rows in (enough_rows, max(enough_rows - 1, 1))
        }
        steps_with = {rows: int((firsts + slot_sizes).max()) for rows, (_, firsts) in plans.items()}
        row_count = min(plans, key=lambda rows: steps_with[rows] * (rows + _ROWS_A_STEP))
        (self._rows, self._first_steps), steps = plans[row_count], steps_with[row_count]
        filler = [(0, 0), (0, -self._slots.shape[1] % devices)]
        self._slots = np.pad(self._slots, filler, constant_values=_PADDING)
        self._rows = np.pad(self._rows, filler)
        self._first_steps = np.pad(self._first_steps, filler)
        self.shape = Shape(self._slots.shape[1], steps, row_count + -row_count % devices)

    def __len__(self) -> int:
        return len(self._slots)

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        rng = np.random.RandomState([self._seed, number])
        descending = np.lexsort((rng.permutation(len(self._sizes)), -self._sizes))
        texts = self._queue[self._firsts + number % self._counts]
        members = np.where(self._slots == _PADDING, _PADDING, texts[descending][self._slots])
        for i in rng.permutation(len(self))[skip:]:
            yield assemble(self.data, members[i], self._rows[i], self._first_steps[i], self.shape)


def class_quotas(labels: Int[np.ndarray, " texts"], repeating: bool = False) -> dict[int, int]:
    """Returns each class's texts per epoch: the rarest class's size, or the mean if `repeating`.

    >>> class_quotas(np.repeat([0, 1, 2], [500, 99, 1]), repeating=True)
    {0: 200, 1: 200, 2: 10}
    """
    classes, counts = np.unique(labels, return_counts=True)
    even = round(counts.mean()) if repeating else counts.min()
    quotas = np.minimum(even, _MOST_REPEATS * counts)
    return dict(zip(classes.tolist(), quotas.tolist(), strict=True))


def _share_slots(
    data: Encoded, seed: int, slots: Mapping[int, int] | None
) -> tuple[Int[np.ndarray, " texts"], Int[np.ndarray, " slots"], Int[np.ndarray, " slots"]]:
    """Assigns texts to an epoch's slots. Returns the texts, and each slot's start and count."""
    all_texts = np.arange(len(data.labels))
    if slots is None:
        return all_texts, all_texts, np.ones_like(all_texts)
    rng = np.random.RandomState(seed)
    ascending = np.lexsort((rng.permutation(all_texts), data.room()))
    parts: list[np.ndarray] = []
    for label, count in slots.items():
        texts = ascending[data.labels[ascending] == label]
        texts = np.repeat(texts, -(-count // len(texts)))
        # Even cuts give the more crowded slots to short and long texts alike.
        parts += map(rng.permutation, np.split(texts, np.arange(1, count) * len(texts) // count))
    counts = np.array([len(part) for part in parts])
    return np.concatenate(parts), np.cumsum(counts) - counts, counts


def _balance_batches(
    descending: Int[np.ndarray, " texts"], batches: int
) -> Int[np.ndarray, "batches slots"]:
    """Assigns texts to batches greedily, longest first, so that the batches' total sizes match."""
    slots = np.full((batches, -(-len(descending) // batches)), _PADDING)
    load = np.zeros(batches, np.int64)
    for slot in range(slots.shape[1]):
        ranks = np.arange(slot * batches, min((slot + 1) * batches, len(descending)))
        lightest = np.argsort(load, kind="stable")[: len(ranks)]
        slots[lightest, slot] = ranks
        load[lightest] += descending[ranks]
    return slots


def _fill_rows(
    sizes: Int[np.ndarray, "batches slots"], row_count: int
) -> tuple[Int[np.ndarray, "batches slots"], Int[np.ndarray, "batches slots"]]:
    """Returns each slot's row and first step. Slots join their batch's shortest row in turn."""
    rows, first_steps = np.zeros_like(sizes), np.zeros_like(sizes)
    filled = np.zeros((len(sizes), row_count), np.int64)
    for slot in range(sizes.shape[1]):
        rows[:, slot], first_steps[:, slot] = filled.argmin(axis=1), filled.min(axis=1)
        filled[np.arange(len(sizes)), rows[:, slot]] += sizes[:, slot]
    return rows, first_steps


def inference_batches(data: Encoded) -> Iterator[tuple[list[int], Batch]]:
    """Yields each batch with its texts' indices. A text's length alone decides its batch shape."""
    room = data.room()
    order = np.argsort(room, kind="stable").tolist()
    pays_for_padding = data.by_piece and not data.by_passage
    shapes = {size: data.kind.batch_shape(size, pays_for_padding) for size in set(room.tolist())}
    for shape, texts in itertools.groupby(order, lambda i: shapes[room[i]]):
        waiting = list(texts)
        sizes = room[waiting].tolist()
        while waiting:
            slots: list[tuple[int, int, int]] = []
            for row in range(shape.rows):
                filled = 0  # Each row takes the longest text that still fits, again and again.
                while len(slots) < shape.texts and (
                    fit := bisect.bisect(sizes, shape.steps - filled)
                ):
                    slots.append((waiting.pop(fit - 1), row, filled))
                    filled += sizes.pop(fit - 1)
            padding = [(_PADDING, 0, 0)] * (shape.texts - len(slots))
            members, rows, first_steps = np.transpose(slots + padding)
            yield members[: len(slots)].tolist(), assemble(data, members, rows, first_steps, shape)
