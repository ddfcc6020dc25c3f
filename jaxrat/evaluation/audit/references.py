"""Reference models: simple ways to answer, which the audit compares a model with."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, fixed_sample, labels_of, within_words
from jaxrat.core.targets import Ratings
from jaxrat.core.targets.base import Labels, Target
from jaxrat.data.text.token_pattern import UNSPACED
from jaxrat.evaluation.inference import Prediction

Words = Sequence[Sequence[str]]

_MOST_TEXTS, _MOST_WORDS = 50_000, 1_000_000
_MOST_WEIGHTS = 5_000_000
_MOST_SVM_CLASSES = 200  # It trains a model for each.
_UNSPACED = re.compile(UNSPACED)


def constant_answer(train: Sequence[Example], labels: Labels, target: Target) -> Any:
    """Training's best constant, or that of `labels` if it does better on them, as it may."""
    answers = map(target.constant, (labels_of(train), labels))
    return min(answers, key=lambda answer: target.errors(labels, answer).mean())


class Rivals:
    """Linear models over TF-IDF, as an engineer would train them. They know nothing of the run.

    The terms are each word's runs of 2 to 5 letters, the word, and each pair of words.
    """

    def __init__(self, train: Sequence[Example], target: Target) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        train = within_words(fixed_sample(train, _MOST_TEXTS), _MOST_WORDS)
        self._texts, self._labels, self._target = (
            [e.tokens for e in train],
            labels_of(train),
            target,
        )
        terms = _MOST_WEIGHTS // max(len(target.names), 20)
        self._counter = CountVectorizer(analyzer=_terms, max_features=terms, dtype=np.float32)
        self._counts = self._counter.fit_transform(self._texts)

    def bag_of_words(self, dev: Words, labels: Labels) -> Labels:
        """Its answers. The `labels` of the first texts set the thresholds of several labels."""
        return self._fitted(self._counts)(dev, labels)

    def reader(self, share: float) -> Callable[[Words, Labels], Labels]:
        """The same model, trained on texts that keep words at random, from `share` of them up."""
        rng = np.random.RandomState(0)
        masks = (rng.rand(len(text)) < rng.uniform(share, 1) for text in self._texts)
        kept = map(list, map(itertools.compress, self._texts, masks))
        return self._fitted(self._counter.transform(kept))

    def _fitted(self, counts: Any) -> Callable[[Words, Labels], Labels]:
        from sklearn.feature_extraction.text import TfidfTransformer

        weighting = TfidfTransformer(sublinear_tf=True).fit(counts)
        answer = _linear_model(weighting.transform(counts), self._labels, self._target)
        return lambda texts, labels: answer(
            weighting.transform(self._counter.transform(texts)), labels
        )


def _linear_model(features: Any, fitted: Labels, target: Target) -> Callable[[Any, Labels], Labels]:
    from sklearn.linear_model import Ridge
    from sklearn.naive_bayes import ComplementNB
    from sklearn.svm import LinearSVC

    classes = len(np.unique(fitted))
    if not target.has_classes:
        ridge = Ridge(alpha=1.0 if isinstance(target, Ratings) else 3.0, tol=1e-2)
        ridge.fit(features, fitted)

        def answer(texts: Any, labels: Labels) -> Labels:
            outputs = ridge.predict(texts).reshape(texts.shape[0], -1)
            if isinstance(target, Ratings):  # A few words alone overshoot.
                return outputs.clip(fitted.min(), fitted.max())
            return target.tuned(outputs[: len(labels)], labels).predicted(outputs)

        return answer
    weights = "balanced" if target.balanced else None
    svm = LinearSVC(C=0.5, tol=0.1, class_weight=weights, dual=True, random_state=0)
    model = (svm if 1 < classes <= _MOST_SVM_CLASSES else ComplementNB()).fit(features, fitted)
    return lambda texts, _: model.predict(texts)


def _terms(words: Sequence[str]) -> list[str]:
    words = [word.casefold() for word in words]
    pairs = map("\t".join, itertools.pairwise(words))
    return ["", *itertools.chain.from_iterable(map(_runs, words)), *pairs]


@functools.lru_cache(50_000)
def _runs(word: str) -> list[str]:
    padded, sizes = f" {word[:40]} ", (1, 2, 3) if _UNSPACED.search(word) else (2, 3, 4, 5)
    return [padded, *(padded[i : i + n] for n in sizes for i in range(len(padded) - n + 1))]


def moved_at_random(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Each mask rotated by a random number of words, which keeps its size and its spans."""
    rng = np.random.RandomState(0)
    return [p._replace(gates=np.roll(p.gates, rng.randint(len(p.gates) or 1))) for p in predictions]


def kept_words(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Words:
    pairs = zip(examples, predictions, strict=True)
    return [list(itertools.compress(example.tokens, p.mask)) for example, p in pairs]
