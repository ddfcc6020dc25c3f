"""The words that drive each label, over a whole file."""

import collections
import heapq
from collections.abc import Mapping, Sequence

from jaxrat.report.explanation import SignedExplanation
from jaxrat.report.rivals import Driver, strength

_SHOWN = 15
_MOST_COUNTED = 200_000  # Words of a label. Past that, the weaker half is forgotten.

Totals = dict[str, tuple[float, int]]  # A word's summed score, and its number of texts.


class Drivers:
    """Adds up each word's scores, over the texts that are explained for a label."""

    def __init__(self) -> None:
        self.texts = self.truncated = 0
        self._sizes = collections.Counter[str]()
        self._totals: dict[str, Totals] = collections.defaultdict(dict)

    def add(self, explanation: SignedExplanation) -> None:
        self.texts, self.truncated = self.texts + 1, self.truncated + explanation.truncated
        self._sizes[label := explanation.target] += 1
        in_text = collections.defaultdict[str, float](float)
        for token, score in zip(explanation.tokens, explanation.scores, strict=True):
            in_text[token.lower()] += score
        totals = self._totals[label]
        for word, score in in_text.items():
            total, texts = totals.get(word, (0.0, 0))
            totals[word] = total + score, texts + 1
        if len(totals) > _MOST_COUNTED:
            self._totals[label] = _largest(totals, _MOST_COUNTED // 2)

    def strongest(self, labels: Sequence[str]) -> dict[str, tuple[int, list[Driver]]]:
        """For each label that some text has, its number of texts and its leading words."""

        def drivers(totals: Totals) -> list[Driver]:
            best = _largest(totals, _SHOWN).items()
            return [
                Driver(word, count, total / count) for word, (total, count) in best if total > 0
            ]

        return {k: (self._sizes[k], drivers(self._totals[k])) for k in labels if self._sizes[k]}


def _largest(totals: Mapping[str, tuple[float, int]], count: int) -> Totals:
    return dict(heapq.nlargest(count, totals.items(), key=lambda item: strength(*item[1])))
