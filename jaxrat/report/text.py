"""Cuts a text into highlighted stretches, and keeps it from acting on whatever displays it."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrat.data.tables.table import as_text

# Control codes but for tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# What a highlight means. `captions` adds what the colours of "evidence" mean.
MARKINGS = {
    "evidence": "Only the highlighted phrases count: the answer is the sum of their votes.",
    "seen": "The predictor saw only the highlighted words.",
    "attended": "This model reads every word. The highlighted ones get the most attention.",
    "unrecorded": "The highlighted words are those that the model kept, or attended to most.",
    "posthoc": "The answers are the black box's, from all its input. The highlights explain them.",
    "signed": "The model read every word. Orange words speak for the label, and blue ones against.",
}

GAP = " ... "  # It joins highlights that are quoted without the text between them.
FAINT = 0.1  # A word is not drawn if its score is under this share of the strongest.

Marks = Sequence[bool] | None  # One for each token.


class Stretch(NamedTuple):
    """Neighbouring tokens that are drawn alike, or the text between two such runs."""

    text: str
    kept: bool = False
    gold: bool = False


class Shade(NamedTuple):
    """A piece of text. `strength` is from -1 to 1, and 0 if its score is too small to show."""

    text: str
    score: float = 0.0
    strength: float = 0.0
    gold: bool = False


def inert(text: str) -> str:
    r"""The text with its control codes spelled out.

    >>> print(inert("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))


def label_text(label: Any) -> str:
    """A class, a rating, or several of either. scikit-learn's classes need not be strings."""
    if isinstance(label, list):
        return ", ".join(map(label_text, label)) or "(no label)"
    if isinstance(label, dict):
        return ", ".join(f"{inert(name)} {rating:.2f}" for name, rating in label.items())
    return f"{label:.2f}" if isinstance(label, float) else inert(str(label))


def cell_text(cell: Any) -> str:
    """A cell of the user's table, as it was typed. A list or an object is written as JSON."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell) if isinstance(cell, float) and cell == cell else as_text(cell)


def word_text(token: str) -> str:
    return inert(token) or "(none)"


def strongest_links(
    tokens: Sequence[Sequence[str]], alignment: Sequence[Sequence[float]], count: int = 8
) -> str:
    """A pair's matrix, in one line."""
    premise, hypothesis = (list(map(word_text, side)) for side in tokens)
    links = [
        (weight, f"{word} ~ {other} {weight:.2f}")
        for word, row in zip(premise, alignment, strict=True)
        for other, weight in zip(hypothesis, row, strict=True)
        if weight
    ]
    links.sort(key=lambda link: -link[0])
    rest = [f"and {len(links) - count} more"] if len(links) > count else []
    return "; ".join([text for _, text in links[:count]] + rest)


def stretches(
    text: str, offsets: Sequence[tuple[int, int]], mask: Marks, gold: Marks = None
) -> list[Stretch]:
    """The whole text in order, with neighbouring tokens of one kind joined."""
    found, position = [Stretch("")], 0
    for i, (start, end) in enumerate(offsets):
        kind = bool(mask and mask[i]), bool(gold and gold[i])
        if found[-1][1:] == kind:
            found[-1] = Stretch(found[-1].text + text[position:end], *kind)
        else:
            found += [Stretch(text[position:start]), Stretch(text[start:end], *kind)]
        position = end
    found.append(Stretch(text[position:]))
    return [each._replace(text=inert(each.text)) for each in found if each.text]


def shades(
    text: str, offsets: Sequence[tuple[int, int]], scores: Sequence[float], gold: Marks = None
) -> list[Shade]:
    """The text up to its last word, with each word's score as a share of the largest."""
    found, position, largest = [], 0, max(map(abs, scores), default=0) or 1
    for i, ((start, end), score) in enumerate(zip(offsets, scores, strict=True)):
        strength = score / largest if abs(score) >= FAINT * largest else 0
        found.append(Shade(text[position:start], gold=bool(gold and i and gold[i - 1] and gold[i])))
        found.append(Shade(text[start:end], score, strength, bool(gold and gold[i])))
        position = end
    return [shade._replace(text=inert(shade.text)) for shade in found if shade.text]


def kept_text(text: str, offsets: Sequence[tuple[int, int]], mask: Marks) -> str:
    return GAP.join(each.text for each in stretches(text, offsets, mask) if each.kept)
