"""A model that jaxrat has exported. It needs what the requirements.txt beside it lists.

`explain(texts)` gives a dict for each text, with the fields of `jaxrat explain`. An explainer of a
black box is called as `explain(texts, probabilities)`, with that model's answers.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.export  # An old JAX needs this import to reach the error about its version.
import numpy as np

from jaxrat.data.text.ignoring import cut_phrases, map_to_original
from jaxrat.data.text.reading import read_text, room_for
from jaxrat.data.text.token_pattern import TOKEN, join_letters
from jaxrat.data.text.vocabulary import (
    NgramVocabulary,
    Vocabulary,
    WordVocabulary,
    vocabulary_from_json,
)
from jaxrat.export.spans import direction_of, highlight_fields

# At most one unknown word in this many passes for a known one. Longer digests would let a search
# through all strings recover the words.
_MISTAKEN_ONCE_IN = 2**16

DATA_FILES = ("model.json", "vocabulary.json", "explain.jax")
_CELLS_AT_ONCE = 8192
_FIRST_JAX = "0.10.2"  # Exports that name no JAX version were written with this one.

Words = tuple[tuple[str, ...], list[list[tuple[int, int]]]]  # Each side, and its offsets.


class DigestVocabulary(WordVocabulary):
    """A vocabulary that holds each word's digest, so it can look a word up but not list them.

    In older exports, some digests are None.
    """

    def __init__(self, digests: Sequence[Any], size: int, buckets: int) -> None:
        super().__init__(digests, buckets)
        self._size = size

    @classmethod
    def of(cls, words: Sequence[str], buckets: int) -> "DigestVocabulary":
        known = set(words)
        size = (len(known) * _MISTAKEN_ONCE_IN).bit_length() // 8 + 1
        while len({_digest(word, size) for word in known}) < len(known):
            size += 1
        return cls([_digest(word, size) for word in words], size, buckets)

    def _find(self, spelling: str) -> int | None:
        return self._index.get(_digest(spelling, self._size))

    def whole_words(self) -> dict[str, int]:
        return {}

    def to_json(self) -> dict[str, Any]:
        return {"digests": self._words, "size": self._size, "buckets": self._buckets}


class ExportError(RuntimeError):
    """The export is damaged, or needs another JAX."""


class Package(NamedTuple):
    folder: Path
    function: jax.export.Exported
    vocabulary: Vocabulary
    facts: dict[str, Any]


class _Input(NamedTuple):
    """An encoded text, which has one side, or a pair, which has two."""

    sides: tuple[str, ...]
    offsets: list[list[tuple[int, int]]]
    ids: np.ndarray
    sentences: list[int]


def explain(texts: Iterable[Any], probabilities: Any = None) -> list[dict[str, Any]]:
    """Returns a result for each text, in order. A model of pairs takes (premise, hypothesis)."""
    if isinstance(texts, str | dict) or hasattr(texts, "columns"):
        raise TypeError("explain takes a list of texts. For one text, pass [text].")
    model, warn = _this_package(), functools.partial(warnings.warn, stacklevel=4)
    return explain_with(model, [_split(model, text) for text in texts], warn, probabilities)


def explain_with(
    model: Package, texts: Iterable[Words], warn: Callable[[str], None], probabilities: Any = None
) -> list[dict[str, Any]]:
    """Explains texts that are split into words already, leaving out any ignored phrases."""
    if not (ignored := model.facts.get("ignored")):
        return _explain_whole(model, texts, warn, probabilities)
    given = [(sides[0], offsets[0]) for sides, offsets in texts]
    shortened = [cut_phrases(ignored, *each) for each in given]
    read = (((each.text,), [list(each.offsets)]) for each in shortened)
    results = zip(_explain_whole(model, read, warn, probabilities), shortened, given, strict=True)
    return [fields | map_to_original(fields, short, *whole) for fields, short, whole in results]


def read_package(folder: Path) -> Package:
    """Reads the export in a folder. Only its data is read, and none of its Python is run."""
    data = {name: (folder / name).read_bytes() for name in DATA_FILES}
    facts = json.loads(data["model.json"])
    for name, expected in facts.get("sha256", {}).items():
        if hashlib.sha256(data[name]).hexdigest() != expected:
            raise ExportError(f"{folder / name} is damaged (its checksum is wrong). Copy it again.")
    with _explain_version_errors(folder, facts):
        function = jax.export.deserialize(bytearray(data["explain.jax"]))
    saved = json.loads(data["vocabulary.json"])
    ngrams, passage = saved.pop("ngrams", False), saved.pop("passage", None)
    vocabulary = DigestVocabulary(**saved) if "digests" in saved else vocabulary_from_json(saved)
    vocabulary = NgramVocabulary(vocabulary, passage) if ngrams else vocabulary
    return Package(folder, function, vocabulary, facts)


def _digest(word: str, size: int) -> str:
    return hashlib.shake_128(word.encode(errors="surrogatepass")).hexdigest(size)


def _explain_whole(
    model: Package, texts: Iterable[Words], warn: Callable[[str], None], probabilities: Any
) -> list[dict[str, Any]]:
    inputs = [_encode(model, text, warn) for text in texts]
    answers = _black_box_answers(model.facts, probabilities, len(inputs))
    widths = [_width(model, item) for item in inputs]
    results = {}
    for width in set(widths):
        places = [place for place, each in enumerate(widths) if each == width]
        step = max(_CELLS_AT_ONCE // width, 1)
        for chosen in (places[start : start + step] for start in range(0, len(places), step)):
            arrays = _pad([inputs[i] for i in chosen], width)
            given = [each[np.resize(chosen, len(arrays[0]))] for each in answers]
            with _explain_version_errors(model.folder, model.facts):
                output = jax.device_get(model.function.call(*arrays, *given))
            for row, place in enumerate(chosen):
                text_output = {name: values[row] for name, values in output.items()}
                results[place] = _result(model.facts, inputs[place], **text_output)
    return [results[place] for place in range(len(inputs))]


@functools.cache
def _this_package() -> Package:
    return read_package(Path(__file__).parent)


@contextlib.contextmanager
def _explain_version_errors(folder: Path, facts: dict[str, Any]) -> Iterator[None]:
    """Names the JAX that the export needs if another fails. Nearby versions often work."""
    try:
        yield
    except Exception as error:
        needed = facts.get("jax", _FIRST_JAX)
        if needed == jax.__version__ or isinstance(error, ImportError | MemoryError):
            raise
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise ExportError(
            f"The export in {folder} needs JAX {needed}, and the installed JAX {jax.__version__} "
            f"cannot read it ({reason}). Run `pip install jax=={needed}`, or export its run again."
        ) from error


def _black_box_answers(facts: dict[str, Any], probabilities: Any, count: int) -> list[np.ndarray]:
    """Returns a black box's probabilities as the function's last argument, if it takes one."""
    if not (columns := facts.get("columns")):
        if probabilities is not None:
            raise TypeError("This model makes its own predictions, and takes no probabilities.")
        return []
    answers = np.asarray(() if probabilities is None else probabilities, float)
    answers = answers if count else answers.reshape(0, len(columns))
    if answers.shape != (count, len(columns)) or not (
        (answers >= 0).all() and np.allclose(answers.sum(-1), 1, atol=0.01)
    ):
        order = ", ".join(facts["labels"][label] for label in np.argsort(columns))
        raise ValueError(
            "Call explain(texts, probabilities), with a row of the black box's probabilities for "
            f"each text, in this order: {order}."
        )
    # A black box that is a jaxrat run taught the explainer with its uncalibrated softmax.
    with np.errstate(divide="ignore"):
        logits = np.log(answers[:, columns]) - facts["calibration"]["bias"]
    logits /= facts["calibration"]["scale"]
    return [np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)).astype(np.float32)]


def _split(model: Package, text: Any) -> Words:
    paired, most = model.facts["paired"], model.facts["most_words"]
    if isinstance(text, str) == paired:
        raise TypeError(
            f"Expected {'a pair of strings' if paired else 'a string'}, not {text!r:.40}."
        )
    sides = tuple(text) if paired else (text,)
    if paired and (isinstance(text, dict) or len(sides) != 2 or not all(map(str.strip, sides))):
        raise ValueError(f"Expected two strings, neither of them empty, not {text!r:.40}.")
    return sides, [[m.span() for m in itertools.islice(TOKEN.finditer(s), most + 1)] for s in sides]


def _encode(model: Package, text: Words, warn: Callable[[str], None]) -> _Input:
    sides, offsets = text
    paired, most = model.facts["paired"], model.facts["most_words"]
    if model.facts.get("segmented"):
        offsets = [join_letters(sides[0], offsets[0])]
    if pieces := model.facts["most_pieces"]:  # An older export limits the number of pieces.
        ids = model.vocabulary.encode(_tokens(sides, offsets)[0])
        most = int(np.searchsorted(_pieces_needed(ids), pieces, side="right")) - 1
    if any(len(side) > most for side in offsets):
        warn(f"The text {sides[0][:30]!r}... was cut after {most:,} words.")
    if not paired:
        words, numbers = read_text(model.vocabulary, sides[0], offsets[0][:most])
        return _Input(sides, [offsets[0][:most]], model.vocabulary.encode(words), numbers)
    # A pair's sides each start with an empty token, which has no vector.
    offsets = [[(0, 0), *side[:most]] for side in offsets]
    words = [word for tokens in _tokens(sides, offsets) for word in tokens]
    ids = model.vocabulary.encode(words) * np.array(list(map(bool, words)), np.int32)[:, None]
    return _Input(sides, offsets, ids, [0] * len(offsets[0]) + [1] * len(offsets[1]))


def _pieces_needed(ids: np.ndarray) -> np.ndarray:
    """Returns the pieces, with two special tokens, that the first 0, 1, 2... words need."""
    return np.cumsum([2, *np.maximum((ids > 0).sum(-1), 1)])


def _tokens(sides: tuple[str, ...], offsets: list[list[tuple[int, int]]]) -> list[list[str]]:
    return [[side[a:b] for a, b in spans] for side, spans in zip(sides, offsets, strict=True)]


def _width(model: Package, item: _Input) -> int:
    """Returns the width to pad a text to: a power of two, because each shape is compiled anew."""
    vocabulary, room = model.vocabulary, len(item.ids)
    window = model.facts.get("window") or model.facts["most_pieces"] or vocabulary.window
    if vocabulary.by_piece:
        passages = max(item.sentences, default=0) + 1 if vocabulary.passage else 1
        room = _pieces_needed(item.ids)[-1]
        if vocabulary.passage or room > window:
            room = room_for(room - 2, passages, window)
    width = 1 << max(int(room) - 1, 63).bit_length()
    return min(width, window) if window and room <= window else width


def _pad(inputs: list[_Input], width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the function's arguments, with empty texts added up to a power of two."""
    texts = 1 << (len(inputs) - 1).bit_length()
    ids = np.zeros((texts, width, inputs[0].ids.shape[1]), np.int32)
    sentences, lengths = np.zeros((texts, width), np.int32), np.zeros(texts, np.int32)
    for row, item in enumerate(inputs):
        lengths[row] = length = len(item.ids)
        ids[row, :length], sentences[row, :length] = item.ids, item.sentences
    return ids, sentences, lengths


def _result(
    facts: dict[str, Any],
    item: _Input,
    logits: np.ndarray,
    gates: np.ndarray,
    scores: np.ndarray,
    votes: np.ndarray | None = None,
) -> dict[str, Any]:
    calibration = {"scale": 1, "bias": 0, "thresholds": 0} | facts.get("calibration", {})
    kind, logits = "ratings" if facts["rated"] else facts.get("kind"), logits.astype(float)
    calibrated = calibration["scale"] * logits + calibration["bias"]
    margins = logits - calibration["thresholds"]
    given = margins > 0 if kind == "labels" else margins.argmax()
    answer = _answer(facts, kind, calibrated, given) | {"thresholds": facts.get("thresholds", {})}
    words: dict[str, Any] = {"tokens": _tokens(item.sides, item.offsets), "offsets": item.offsets}
    first = len(item.offsets[0])
    units: Any = np.s_[:first, first : len(item.ids)] if facts["paired"] else np.s_[:first]
    mask = (gates[units] > 0).tolist()
    answer |= {"scores": scores[units].tolist(), "mask": mask}
    if facts["paired"]:
        words = {name: tuple(sides) for name, sides in words.items()}
        return words | {"text": item.sides, "alignment": gates[units].tolist()} | answer

    words = {"text": item.sides[0]} | {name: sides[0] for name, sides in words.items()}
    labels, by_phrase = None, {}
    if kind == "labels":
        labels = {facts["labels"][c]: c for c in np.flatnonzero(given).tolist()}
    if facts.get("marking") == "evidence":
        direction = calibration["scale"] * direction_of(str(kind), calibrated, given)
        by_phrase = {"phrases": item.sentences, "direction": direction}
    shown = words["text"], words["offsets"], mask, scores, None if votes is None else votes[units]
    return words | answer | highlight_fields(*shown, labels, **by_phrase)


def _answer(facts: dict[str, Any], kind: Any, logits: np.ndarray, given: Any) -> dict[str, Any]:
    """Returns the label and the probabilities, from calibrated logits."""
    names, (low, high) = facts["labels"], facts["scale"]
    sigmoids = (np.tanh(logits / 2) + 1) / 2
    if kind == "ratings":
        ratings = (low + (high - low) * sigmoids).tolist()
        label = ratings[0] if len(names) == 1 else dict(zip(names, ratings, strict=True))
        return {"label": label, "probabilities": {}}
    if kind == "labels":
        label, shares = list(itertools.compress(names, given)), sigmoids
    else:
        label, shares = names[given], np.exp(logits - np.logaddexp.reduce(logits))
    return {"label": label, "probabilities": dict(zip(names, shares.tolist(), strict=True))}
