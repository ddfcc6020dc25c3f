"""Reference models: simple ways to answer, which the audit compares a model with."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, fixed_sample, labels_of
from jaxrat.core.targets.base import Labels, Target
from jaxrat.evaluation.inference import Prediction

Words = Sequence[Sequence[str]]

_MOST_TEXTS = 30_000
_MOST_WEIGHTS = 5_000_000
_RIDGE_CLASSES = 50


def constant_answer(train: Sequence[Example], labels: Labels, target: Target) -> Any:
    """Training's best constant, or that of `labels` if it does better on them, as it may."""
    answers = map(target.constant, (labels_of(train), labels))
    return min(answers, key=lambda answer: target.errors(labels, answer).mean())


def bag_of_words(train: Sequence[Example], target: Target) -> Callable[[Words], Labels]:
    """Ridge regression on the TF-IDF of words and word pairs. Many classes get naive Bayes."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.naive_bayes import ComplementNB

    def terms(words: Sequence[str]) -> list[str]:
        words = [word.casefold() for word in words]
        return ["", *words, *map(" ".join, itertools.pairwise(words))]

    train = fixed_sample(train, _MOST_TEXTS)
    labels = labels_of(train)
    classes = len(np.unique(labels)) if target.has_classes else 0
    most = _MOST_WEIGHTS // max(classes, 20)
    counter = TfidfVectorizer(analyzer=terms, sublinear_tf=True, max_features=most)
    features = counter.fit_transform(example.tokens for example in train)
    if classes > _RIDGE_CLASSES:
        bayes = ComplementNB().fit(features, labels)
        return lambda texts: bayes.predict(counter.transform(texts))
    ridge = Ridge(alpha=0.5, tol=1e-3).fit(features, target.to_regression(labels))

    def answer(texts: Words) -> Labels:
        outputs = ridge.predict(counter.transform(texts)).reshape(len(texts), -1)
        return target.from_regression(outputs, labels)

    return answer


def moved_at_random(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Each mask rotated by a random number of words, which keeps its size and its spans."""
    rng = np.random.RandomState(0)
    return [p._replace(gates=np.roll(p.gates, rng.randint(len(p.gates) or 1))) for p in predictions]


def kept_words(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Words:
    pairs = zip(examples, predictions, strict=True)
    return [list(itertools.compress(example.tokens, p.mask)) for example, p in pairs]
