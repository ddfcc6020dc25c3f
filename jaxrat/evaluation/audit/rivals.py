"""Simple ways to answer, and their errors on dev beside the model's."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example, fixed_sample
from jaxrat.evaluation.inference import Prediction

Errors = Float[np.ndarray, " texts"]
Words = Sequence[Sequence[str]]

_MOST_TEXTS = 30_000
_MOST_WEIGHTS = 5_000_000
_RIDGE_CLASSES = 50


class Marker(NamedTuple):
    """Scores answers to dev's texts. The mean error is 1 - accuracy, or the MSE."""

    labels: np.ndarray
    balanced: bool
    spread: float = 1.0  # The range of a rating, in the user's units.

    @property
    def rated(self) -> bool:
        return self.labels.ndim == 2

    @property
    def metric(self) -> str:
        return "mse" if self.rated else "balanced_accuracy" if self.balanced else "accuracy"

    def errors(self, answers: Any) -> Errors:
        if self.rated:
            return np.mean((self.spread * (self.labels - answers)) ** 2, axis=-1)
        weights = 1 / np.bincount(self.labels)[self.labels] if self.balanced else np.ones(1)
        return (self.labels != answers) * weights / weights.mean()

    def errors_of(self, predictions: Sequence[Prediction]) -> Errors:
        return self.errors(np.array([p.ratings if self.rated else p.label for p in predictions]))

    def score(self, errors: Errors) -> float:
        return float(errors.mean() if self.rated else 1 - errors.mean())

    def show(self, errors: Errors) -> str:
        return format(self.score(errors), ".3g" if self.rated else "z.1%")


def constant_answer(train: Sequence[Example], marker: Marker) -> Any:
    """The commonest class, or the mean rating. Dev's if that does better, as it may by chance."""
    both = np.array([example.label for example in train]), marker.labels
    answers = [y.mean(0) if marker.rated else np.bincount(y).argmax() for y in both]
    return min(answers, key=lambda answer: marker.errors(answer).mean())


def bag_of_words(train: Sequence[Example], marker: Marker) -> Callable[[Words], np.ndarray]:
    """Ridge regression on the TF-IDF of words and word pairs. Many classes get naive Bayes."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.naive_bayes import ComplementNB

    def terms(words: Sequence[str]) -> list[str]:
        words = [word.casefold() for word in words]
        return ["", *words, *map(" ".join, itertools.pairwise(words))]

    train = fixed_sample(train, _MOST_TEXTS)
    labels = np.array([example.label for example in train])
    classes = np.zeros(1) if marker.rated else np.unique(labels)
    most = _MOST_WEIGHTS // max(len(classes), 20)
    counter = TfidfVectorizer(analyzer=terms, sublinear_tf=True, max_features=most)
    features = counter.fit_transform(example.tokens for example in train)
    if len(classes) > _RIDGE_CLASSES:
        bayes = ComplementNB().fit(features, labels)
        return lambda texts: bayes.predict(counter.transform(texts))
    targets = labels if marker.rated else 1.0 * (labels[:, None] == classes)
    ridge = Ridge(alpha=0.5, tol=1e-3).fit(features, targets)

    def answer(texts: Words) -> np.ndarray:
        found = ridge.predict(counter.transform(texts)).reshape(len(texts), -1)
        if marker.rated:
            return found.clip(labels.min(), labels.max())  # A few words alone overshoot.
        # Weights on the classes do far less, since the fit is nearly exact either way.
        return classes[(found / targets.mean(0) if marker.balanced else found).argmax(-1)]

    return answer


def moved_at_random(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Each mask rotated by a random number of words, which keeps its size and its spans."""
    rng = np.random.RandomState(0)
    return [p._replace(gates=np.roll(p.gates, rng.randint(len(p.gates) or 1))) for p in predictions]


def kept_words(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Words:
    pairs = zip(examples, predictions, strict=True)
    return [list(itertools.compress(example.tokens, p.mask)) for example, p in pairs]
