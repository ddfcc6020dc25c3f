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
_ROWS_A_STEP = 2  # What a step of a scan costs by itself.
_KINDS: dict[type, type] = {bool: bool, int: np.int32, float: np.float32}


class Encoded(NamedTuple):
    """The ids of many texts, end to end.

    A word with many ids has them once, in the `lexicon`, and its own id is then its row there.
    `frozen` has a row for each step of a text's `room`, or for each word if it is `by_passage`.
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
    marks: Float[np.ndarray, " words"] | None = None
    by_passage: bool = False  # Whether an encoder reads each of the `sentences` alone.

    def pieces(self, words: Any = np.s_[:]) -> Int[np.ndarray, "words pieces"]:
        """The ids that a batch has for the words at that index."""
        return self.ids[words] if self.lexicon is None else self.lexicon[self.ids[words, 0]]

    def room(self) -> Int[np.ndarray, " texts"]:
        """The steps of a row that each text needs: its words, or its pieces and their marks."""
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

    def repeated(self, times: int) -> "Encoded":
        """All the texts, and then all of them again."""
        texts, words = (np.tile(np.arange(len(x)), times) for x in (self.lengths, self.ids))
        return self._taking(words, self.lengths[texts])._replace(labels=self.labels[texts])

    def only(self, chosen: Bool[np.ndarray, " texts"]) -> "Encoded":
        """The chosen texts alone."""
        taken = self._taking(np.repeat(chosen, self.lengths), self.lengths[chosen])
        return taken._replace(labels=self.labels[chosen])

    def keeping(self, kept: Bool[np.ndarray, " words"]) -> "Encoded":
        """The same texts with the other words deleted. What is left of a sentence stays one."""
        texts = np.repeat(np.arange(len(self.lengths)), self.lengths)[kept]
        left = self._taking(kept, np.bincount(texts, minlength=len(self.lengths)))
        running = np.cumsum(np.diff(left.sentences, prepend=0) != 0)
        return left._replace(sentences=running - running[left.starts[texts]])

    def hiding(self, copies: Sequence[Bool[np.ndarray, "copies units"]]) -> "Encoded":
        """Each text once for each of its masks, with an id of 0 where the mask is false."""
        texts = np.repeat(np.arange(len(copies)), [len(masks) for masks in copies])
        lengths = self.lengths[texts]
        starts = np.cumsum(lengths) - lengths
        words = np.repeat(self.starts[texts] - starts, lengths) + np.arange(lengths.sum())
        whole, shown = self._taking(words, lengths), np.concatenate([m.ravel() for m in copies])
        return whole._replace(ids=whole.ids * shown[:, None], labels=self.labels[texts])

    def _taking(self, words: np.ndarray, lengths: Int[np.ndarray, " texts"]) -> "Encoded":
        """The words at that index, as texts of these lengths."""
        ids, sentences, starts = self.ids[words], self.sentences[words], lengths.cumsum() - lengths
        taken = self._replace(ids=ids, sentences=sentences, starts=starts, lengths=lengths)
        return taken._replace(frozen=None, marks=None)


def encode(examples: Sequence[Example], vocabulary: Vocabulary) -> Encoded:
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
        words, sentences = _read(example, vocabulary)
        places.extend([rows.setdefault(word, len(rows) + 1) for word in words])
        numbers.extend(sentences)
    lexicon: Any = np.pad(vocabulary.encode(list(rows)), [(1, 0), (0, 0)])
    ids = np.array(places, np.int32)[:, None]
    if lexicon.shape[1] <= _MOST_IDS_IN_PLACE:
        ids, lexicon = lexicon[ids[:, 0]], None
    boundaries = [example.boundary for example in examples if example.boundary is not None]
    if boundaries:  # The empty tokens get no vector. A network's first bias stands for them.
        ids[starts] = ids[starts + boundaries] = 0
    kind = PAIRS if boundaries else TEXTS
    data = Encoded(
        ids, np.array(numbers, np.int32), starts, lengths, labels, kind, vocabulary.by_piece
    )
    by_passage = bool(vocabulary.by_piece and vocabulary.passage)
    return data._replace(window=vocabulary.window, lexicon=lexicon, by_passage=by_passage)


def marks_of(examples: Sequence[Example]) -> Float[np.ndarray, " words"]:
    """As `Batch.marks` has them."""
    each = (
        np.full(e.size, -1) if e.evidence is None else mask_of(e.evidence, e.size) for e in examples
    )
    return np.concatenate(list(each), dtype=np.float32)


def _read(example: Example, vocabulary: Vocabulary) -> tuple[list[Any], list[int]]:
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
    """A batch with each member in its row from its first step on. A member of -1 is padding."""
    real = members != _PADDING
    lengths = np.where(real, data.lengths[members], 0)
    valid = np.arange(shape.steps) < lengths[:, None]
    text, unit = np.nonzero(valid)
    step, row = first_steps[text] + unit, rows[text]

    def grid(size: tuple[int, ...], padding: Any, index: Any, values: Any) -> Any:
        filled: np.ndarray = np.full(size, padding, _KINDS[type(padding)])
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
    importance, marks = (
        None if values is None else grid(valid.shape, 0.0, valid, values[words])
        for values in (data.importance, data.marks)
    )
    frozen = None
    if data.frozen is not None:
        frozen = np.concatenate([data.frozen[member] for member in members[real]])
        frozen = np.pad(frozen, [(0, shape.steps * shape.rows - len(frozen)), (0, 0)])
    arrays: list[Any] = [ids, valid, sentences, labels, real, packing, answers, importance]
    return Batch._make([*arrays, frozen, marks])


class TrainingBatches:
    """Every text once an epoch, in batches of one shape that are nearly free of padding.

    Slots are planned once, so that each batch has short and long texts and about as many words
    as any other. An epoch deals the texts at random to the slots of their size, and shuffles the
    batches. Its order depends on the seed and the epoch alone.

    `slots` are those of each class, if it is not to have one for each text. With too few, texts
    of about one length share a slot, and take it in turns, an epoch each.

    Empty texts and rows follow the others, until the `devices` can share both evenly.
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
        plenty = int(-(-slot_sizes.sum(axis=1).max() // descending[0]))
        plans = {rows: _fill_rows(slot_sizes, rows) for rows in (plenty, max(plenty - 1, 1))}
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
    """As many for each class as the rarest has texts, or the mean class if `repeating` them.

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
    """The texts in a queue, where each slot's part of it starts, and how long that part is."""
    everyone = np.arange(len(data.labels))
    if slots is None:
        return everyone, everyone, np.ones_like(everyone)
    rng = np.random.RandomState(seed)
    ascending = np.lexsort((rng.permutation(everyone), data.room()))
    parts: list[np.ndarray] = []
    for label, count in slots.items():
        texts = ascending[data.labels[ascending] == label]
        texts = np.repeat(texts, -(-count // len(texts)))
        # Spread evenly, the longer turns fall on short and long texts alike.
        parts += map(rng.permutation, np.split(texts, np.arange(1, count) * len(texts) // count))
    counts = np.array([len(part) for part in parts])
    return np.concatenate(parts), np.cumsum(counts) - counts, counts


def _balance_batches(
    descending: Int[np.ndarray, " texts"], batches: int
) -> Int[np.ndarray, "batches slots"]:
    """Deals the sizes in rounds, the largest of each round to the lightest batch."""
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
    """Each slot's row and first step: in turn, they join their batch's shortest row."""
    rows, first_steps = np.zeros_like(sizes), np.zeros_like(sizes)
    filled = np.zeros((len(sizes), row_count), np.int64)
    for slot in range(sizes.shape[1]):
        rows[:, slot], first_steps[:, slot] = filled.argmin(axis=1), filled.min(axis=1)
        filled[np.arange(len(sizes)), rows[:, slot]] += sizes[:, slot]
    return rows, first_steps


def inference_batches(data: Encoded) -> Iterator[tuple[list[int], Batch]]:
    """Batches with the indices of their texts. A text's shape depends on its own length alone."""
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
