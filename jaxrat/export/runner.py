"""A model that jaxrat has exported. It needs JAX, and the `flatbuffers` that jax.export reads with.

`explain(texts)` gives a dict for each text, with the fields of `python -m launch.explain`.
"""

import functools
import itertools
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrat.data.sentences import sentence_numbers
from jaxrat.data.token_pattern import TOKEN
from jaxrat.data.vocabulary import PieceVocabulary, Vocabulary, vocabulary_from_json
from jaxrat.export.wordpiece import WordPiece

_CELLS_AT_ONCE = 8192


class _Model(NamedTuple):
    function: jax.export.Exported
    vocabulary: Vocabulary
    facts: dict[str, Any]


class _Input(NamedTuple):
    """A text has one side, and a pair two."""

    sides: tuple[str, ...]
    offsets: list[list[tuple[int, int]]]
    ids: np.ndarray
    sentences: list[int]


def explain(texts: Iterable[Any]) -> list[dict[str, Any]]:
    """One result a text, in order. A model of pairs takes (premise, hypothesis)."""
    if isinstance(texts, str | dict) or hasattr(texts, "columns"):
        raise TypeError("explain takes a list of texts. For one text, pass [text].")
    model = _load()
    inputs = [_encoded(model, text) for text in texts]
    widths = [_width(model, item.ids) for item in inputs]
    results = {}
    for width in set(widths):
        places = [place for place, own in enumerate(widths) if own == width]
        step = max(_CELLS_AT_ONCE // width, 1)
        for chosen in (places[start : start + step] for start in range(0, len(places), step)):
            output = jax.device_get(
                model.function.call(*_padded([inputs[i] for i in chosen], width))
            )
            for row, place in enumerate(chosen):
                own = {name: values[row] for name, values in output.items()}
                results[place] = _result(model.facts, inputs[place], **own)
    return [results[place] for place in range(len(inputs))]


@functools.cache
def _load() -> _Model:
    folder = Path(__file__).parent
    saved = json.loads((folder / "vocabulary.json").read_bytes())
    if "tokenizer" in saved and WordPiece.fits(saved["tokenizer"]):
        vocabulary: Vocabulary = PieceVocabulary(WordPiece(saved["tokenizer"]), saved["by_piece"])
    else:
        vocabulary = vocabulary_from_json(saved)
    function = jax.export.deserialize(bytearray((folder / "explain.jax").read_bytes()))
    return _Model(function, vocabulary, json.loads((folder / "model.json").read_bytes()))


def _encoded(model: _Model, text: Any) -> _Input:
    paired, most = model.facts["paired"], model.facts["most_words"]
    if isinstance(text, str) == paired:
        raise TypeError(
            f"Expected {'a pair of strings' if paired else 'a string'}, not {text!r:.40}."
        )
    sides = tuple(text) if paired else (text,)
    if paired and (isinstance(text, dict) or len(sides) != 2 or not all(map(str.strip, sides))):
        raise ValueError(f"Expected two strings, neither of them empty, not {text!r:.40}.")
    offsets = [[m.span() for m in itertools.islice(TOKEN.finditer(s), most + 1)] for s in sides]
    if pieces := model.facts["most_pieces"]:
        ids = model.vocabulary.encode(_tokens(sides, offsets)[0])
        most = int(np.searchsorted(_room(ids), pieces, side="right")) - 1
    if any(len(side) > most for side in offsets):
        warnings.warn(f"The text {sides[0][:30]!r}... was cut after {most:,} words.", stacklevel=2)
    # A pair's sides each start with an empty token, which has no vector.
    offsets = [[(0, 0)] * paired + side[:most] for side in offsets]
    words = [word for tokens in _tokens(sides, offsets) for word in tokens]
    ids = model.vocabulary.encode(words) * np.array(list(map(bool, words)), np.int32)[:, None]
    if paired:
        return _Input(sides, offsets, ids, [0] * len(offsets[0]) + [1] * len(offsets[1]))
    return _Input(sides, offsets, ids, sentence_numbers(text, offsets[0]))


def _room(ids: np.ndarray) -> np.ndarray:
    """What a transformer needs for the first 0, 1, 2... words: their pieces, and two marks."""
    return np.cumsum([2, *np.maximum((ids > 0).sum(-1), 1)])


def _tokens(sides: tuple[str, ...], offsets: list[list[tuple[int, int]]]) -> list[list[str]]:
    return [[side[a:b] for a, b in spans] for side, spans in zip(sides, offsets, strict=True)]


def _width(model: _Model, ids: np.ndarray) -> int:
    """Few widths, because each shape is compiled anew."""
    pieces = model.facts["most_pieces"]
    width = 1 << max(int(_room(ids)[-1] if pieces else len(ids)) - 1, 63).bit_length()
    return min(width, pieces or width)


def _padded(inputs: list[_Input], width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ids = np.zeros((len(inputs), width, inputs[0].ids.shape[1]), np.int32)
    sentences = np.zeros(ids.shape[:2], np.int32)
    for row, item in enumerate(inputs):
        ids[row, : len(item.ids)], sentences[row, : len(item.ids)] = item.ids, item.sentences
    return ids, sentences, np.array([len(item.ids) for item in inputs], np.int32)


def _result(
    facts: dict[str, Any], item: _Input, logits: np.ndarray, gates: np.ndarray, scores: np.ndarray
) -> dict[str, Any]:
    names, (low, high), logits = facts["labels"], facts["scale"], logits.astype(float)
    if facts["rated"]:
        ratings = (low + (high - low) * (np.tanh(logits / 2) + 1) / 2).tolist()
        label = ratings[0] if len(names) == 1 else dict(zip(names, ratings, strict=True))
        answer = {"label": label, "probabilities": {}}
    else:
        shares = np.exp(logits - np.logaddexp.reduce(logits)).tolist()
        label = names[logits.argmax()]
        answer = {"label": label, "probabilities": dict(zip(names, shares, strict=True))}
    words: dict[str, Any] = {"tokens": _tokens(item.sides, item.offsets), "offsets": item.offsets}
    first = len(item.offsets[0])
    if facts["paired"]:
        units: Any = np.s_[:first, first : len(item.ids)]
        words |= {"text": item.sides, "alignment": gates[units].tolist()}
    else:
        units = np.s_[:first]
        words = {"text": item.sides[0]} | {name: sides[0] for name, sides in words.items()}
    return words | answer | {"scores": scores[units].tolist(), "mask": (gates[units] > 0).tolist()}
