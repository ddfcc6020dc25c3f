"""Two simple stand-ins for a black box, against which its explanations are judged.

Both see an example as a bag of features: its words, or its pixels, each with a rough level.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxrat.core.examples import Example
from jaxrat.evaluation.ragged import Masks, top_words

Classes = Int[np.ndarray, " examples"]
Features = Int[np.ndarray, " units"]

_LEVELS = 4
_DRAWS = 8  # Random masks of each example, for the evaluator.
_PRIOR = 10.0  # Counts added to each feature's, so that a rare word does not head a list.


class Surrogates:
    """Learnt from training examples and the black box's `classes` for them.

    The evaluator is EVAL-X (Jethani et al., 2021), with a linear model. It has seen only random
    masks of `k` units, so it shares no code with an explainer. A choice of one class's typical
    words still sways it.
    """

    def __init__(self, examples: Sequence[Example], classes: Classes, k: int) -> None:
        from sklearn.linear_model import LogisticRegression

        features, rng = list(map(_features, examples)), np.random.RandomState(0)
        self._known, self._classes = np.unique(np.concatenate(features)), np.unique(classes)
        present = self._bags(features).sign()
        counts = np.array([present[classes == y].sum(0) for y in self._classes])
        shares = np.bincount(classes)[self._classes, None] / len(classes)
        # How much likelier each class is, given the feature. An unknown feature gets the last, 0.
        lifts = (counts + _PRIOR * shares) / (counts.sum(0) + _PRIOR) - shares
        self._lists = dict(zip(self._classes, np.pad(lifts, [(0, 0), (0, 1)]), strict=True))
        self._evaluator = None
        if len(self._classes) > 1:
            drawn = self._bags([rng.permutation(each)[:k] for each in features * _DRAWS])
            model = LogisticRegression(C=1 / _DRAWS, max_iter=1000)
            self._evaluator = model.fit(drawn, np.tile(classes, _DRAWS))

    def evaluate(self, examples: Sequence[Example], masks: Masks) -> Classes:
        """The evaluator's classes, from the kept units alone."""
        if self._evaluator is None:
            return np.repeat(self._classes, len(examples))
        kept = [_features(example)[mask] for example, mask in zip(examples, masks, strict=True)]
        return self._evaluator.predict(self._bags(kept))

    def listed(self, example: Example, told: int, count: int) -> Bool[np.ndarray, " units"]:
        """A trivial explanation: the units that come first in a fixed list for the class."""
        ranks = self._lists.get(told, np.zeros(len(self._known) + 1))
        return top_words(ranks[self._columns(_features(example))], count)

    def _columns(self, features: Features) -> Features:
        """Each feature's place among the known ones, or the place after them."""
        places = np.searchsorted(self._known, features)
        return np.where(self._known.take(places, mode="clip") == features, places, len(self._known))

    def _bags(self, features: Sequence[Features]) -> Any:
        from scipy.sparse import csr_array

        rows = np.repeat(np.arange(len(features)), list(map(len, features)))
        entries = np.ones(len(rows)), (rows, self._columns(np.concatenate(features)))
        return csr_array(entries, shape=(len(features), len(self._known) + 1))[:, :-1]


def _features(example: Example) -> Features:
    if example.pixels is None:
        words = (token.casefold().encode("utf-8", "replace") for token in example.tokens)
        return np.fromiter(map(zlib.crc32, words), np.int64)
    levels = example.pixels.reshape(example.size, -1).mean(-1) * _LEVELS // 256
    return np.arange(example.size) * _LEVELS + levels.astype(np.int64)
