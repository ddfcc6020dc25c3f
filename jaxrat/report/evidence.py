"""Cuts an explanation that has `evidence` into its phrases, and finds their key words.

An explanation draws itself with this module, so its class cannot be imported here.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxrat.report.text import Marks, Shade, inert

_KEY_WORD = 0.3  # A key word has at least this share of the evidence of the text's strongest word.
_CONTEXT = 6  # An abridged text keeps this many tokens on each side of a phrase.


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


def placed_spans(explanation: Any) -> Iterator[tuple[Any, range]]:
    """Yields each span with the places of its tokens."""
    starts = [start for start, _ in explanation.offsets]
    for span in explanation.spans:
        yield span, range(*(bisect.bisect_left(starts, end) for end in (span.start, span.end)))


def passages(explanation: Any, gold: Marks = None, abridge: bool = False) -> list[Passage]:
    """The text in order. To `abridge` it is to leave out the words that are far from any phrase."""
    text, offsets, evidence = explanation.text, explanation.offsets, explanation.evidence
    strongest_word = max(map(abs, evidence), default=0) or 1
    strongest_span = max((abs(span.score) for span in explanation.spans), default=0) or 1

    def shaded(start: int, end: int, places: range, score: float = 0.0) -> list[Shade]:
        shades, position = [], start
        for i in places:
            share, marked = abs(evidence[i]) / strongest_word, bool(gold and gold[i])
            strength = share if evidence[i] * score > 0 and share >= _KEY_WORD else 0
            joined = bool(gold and i > places.start and gold[i - 1]) and marked
            shades.append(Shade(text[position : offsets[i][0]], gold=joined))
            shades.append(Shade(text[slice(*offsets[i])], evidence[i], strength, marked))
            position = offsets[i][1]
        shades.append(Shade(text[position:end]))
        return [shade._replace(text=inert(shade.text)) for shade in shades if shade.text]

    def between(start: int, end: int, places: range) -> Passage:
        if not abridge or len(places) <= 3 * _CONTEXT:
            return Passage(shaded(start, end, places))
        head, tail = places[:_CONTEXT], places[-_CONTEXT:]
        before = shaded(start, offsets[head[-1]][1], head)
        return Passage([*before, Shade(" [\u2026] "), *shaded(offsets[tail[0]][0], end, tail)])

    found, position, place = [], 0, 0
    for span, places in placed_spans(explanation):
        found.append(between(position, span.start, range(place, places.start)))
        shades = shaded(span.start, span.end, places, span.score)
        found.append(Passage(shades, span.score, abs(span.score) / strongest_span))
        position, place = span.end, places.stop
    found.append(between(position, len(text), range(place, len(offsets))))
    return [passage for passage in found if passage.shades]


def masked_phrases(explanation: Any, mask: Sequence[bool]) -> list[str]:
    """The phrases in one label's mask. Neighbouring phrases stay apart."""
    offsets = explanation.offsets
    runs = [
        list(run)
        for _, places in placed_spans(explanation)
        for kept, run in itertools.groupby(places, mask.__getitem__)
        if kept
    ]
    return [inert(explanation.text[offsets[run[0]][0] : offsets[run[-1]][1]]) for run in runs]
