"""Cuts a text into the pieces that are highlighted, and makes them safe to display."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxrat.data.tables.table import as_text

# This matches control codes other than tab and newline, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# What a highlight means. `captions` adds what the colours of "evidence" mean.
MARKINGS = {
    "evidence": "Only the highlighted phrases count: the answer is the sum of their votes.",
    "seen": "The predictor saw only the highlighted words.",
    "attended": "This model reads every word. The highlighted ones get the most attention.",
    "unrecorded": "The highlighted words are those that the model kept, or attended to most.",
    "posthoc": "The answers are the black box's, from all its input. The highlights explain them.",
    "signed": "The model read every word. Orange words speak for the label, and blue ones against.",
    "sources": "The numbers after a sentence are the parts of the context that it rests on.",
}

GAP = " ... "  # This joins highlights that are quoted without the text between them.
FAINT = 0.1  # A word is not drawn if its score is under this share of the strongest.

TokenMask = Sequence[bool] | None

_KEY_WORD = 0.3  # A key word has at least this share of the evidence of the text's strongest word.
_CONTEXT = 6  # An abridged text keeps this many tokens on each side of a phrase.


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
    r"""Returns the text with its control codes spelled out, so that they cannot act on a display.

    >>> print(inert("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))


def label_text(label: Any) -> str:
    """Formats a class, a rating, or several of either. A class need not be a string."""
    if isinstance(label, list):
        return ", ".join(map(label_text, label)) or "(no label)"
    if isinstance(label, dict):
        return ", ".join(f"{inert(name)} {rating:.2f}" for name, rating in label.items())
    return f"{label:.2f}" if isinstance(label, float) else inert(str(label))


def cell_text(cell: Any) -> str:
    """Formats a cell of the user's table as it was typed, and a list or an object as JSON."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell) if isinstance(cell, float) and cell == cell else as_text(cell)


def word_text(token: str) -> str:
    return inert(token) or "(none)"


def strongest_links(
    tokens: Sequence[Sequence[str]], alignment: Sequence[Sequence[float]], count: int = 8
) -> str:
    """Describes a pair's alignment matrix in one line, by its strongest links."""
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
    text: str, offsets: Sequence[tuple[int, int]], mask: TokenMask, gold: TokenMask = None
) -> list[Stretch]:
    """Cuts the whole text into stretches, joining neighbouring tokens that are drawn alike."""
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
    text: str, offsets: Sequence[tuple[int, int]], scores: Sequence[float], gold: TokenMask = None
) -> list[Shade]:
    """Cuts the text into its words, whose strengths are their scores over the largest score."""
    found, position, largest = [], 0, max(map(abs, scores), default=0) or 1
    for i, ((start, end), score) in enumerate(zip(offsets, scores, strict=True)):
        strength = score / largest if abs(score) >= FAINT * largest else 0
        found.append(Shade(text[position:start], gold=bool(gold and i and gold[i - 1] and gold[i])))
        found.append(Shade(text[start:end], score, strength, bool(gold and gold[i])))
        position = end
    return [shade._replace(text=inert(shade.text)) for shade in found if shade.text]


def kept_text(text: str, offsets: Sequence[tuple[int, int]], mask: TokenMask) -> str:
    return GAP.join(each.text for each in stretches(text, offsets, mask) if each.kept)


class Passage(NamedTuple):
    """A kept phrase, or the text between two of them, which has no `score`.

    `strength` is the size of the score, as a share of the largest in the text. Only the key words
    among the `shades` have a strength.
    """

    shades: list[Shade]
    score: float | None = None
    strength: float = 0.0

    @property
    def text(self) -> str:
        return "".join(shade.text for shade in self.shades)


def has_evidence(explanation: Any) -> bool:
    return getattr(explanation, "evidence", None) is not None


def spans_with_tokens(explanation: Any) -> Iterator[tuple[Any, range]]:
    """Yields each span with the indices of its tokens."""
    starts = [start for start, _ in explanation.offsets]
    for span in explanation.spans:
        yield span, range(*(bisect.bisect_left(starts, end) for end in (span.start, span.end)))


def passages(explanation: Any, gold: TokenMask = None, abridge: bool = False) -> list[Passage]:
    """Cuts a text with `evidence` into passages. `abridge` drops words far from any phrase."""
    text, offsets, evidence = explanation.text, explanation.offsets, explanation.evidence
    strongest_word = max(map(abs, evidence), default=0) or 1
    strongest_span = max((abs(span.score) for span in explanation.spans), default=0) or 1

    def shade_words(start: int, end: int, places: range, score: float = 0.0) -> list[Shade]:
        shades, position = [], start
        for i in places:
            share, is_gold = abs(evidence[i]) / strongest_word, bool(gold and gold[i])
            strength = share if evidence[i] * score > 0 and share >= _KEY_WORD else 0
            joined = bool(gold and i > places.start and gold[i - 1]) and is_gold
            shades.append(Shade(text[position : offsets[i][0]], gold=joined))
            shades.append(Shade(text[slice(*offsets[i])], evidence[i], strength, is_gold))
            position = offsets[i][1]
        shades.append(Shade(text[position:end]))
        return [shade._replace(text=inert(shade.text)) for shade in shades if shade.text]

    def gap_passage(start: int, end: int, places: range) -> Passage:
        if not abridge or len(places) <= 3 * _CONTEXT:
            return Passage(shade_words(start, end, places))
        head, tail = places[:_CONTEXT], places[-_CONTEXT:]
        before = shade_words(start, offsets[head[-1]][1], head)
        return Passage([*before, Shade(" [\u2026] "), *shade_words(offsets[tail[0]][0], end, tail)])

    found, position, place = [], 0, 0
    for span, places in spans_with_tokens(explanation):
        found.append(gap_passage(position, span.start, range(place, places.start)))
        shades = shade_words(span.start, span.end, places, span.score)
        found.append(Passage(shades, span.score, abs(span.score) / strongest_span))
        position, place = span.end, places.stop
    found.append(gap_passage(position, len(text), range(place, len(offsets))))
    return [passage for passage in found if passage.shades]


def masked_phrases(explanation: Any, mask: Sequence[bool]) -> list[str]:
    """Returns the phrases in one label's mask. Neighbouring phrases stay apart."""
    offsets = explanation.offsets
    runs = [
        list(run)
        for _, places in spans_with_tokens(explanation)
        for kept, run in itertools.groupby(places, mask.__getitem__)
        if kept
    ]
    return [inert(explanation.text[offsets[run[0]][0] : offsets[run[-1]][1]]) for run in runs]
