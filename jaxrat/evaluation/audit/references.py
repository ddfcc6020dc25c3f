"""Reference models: simple ways to answer, which the audit compares a model with."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, fixed_sample, labels_of, within_words
from jaxrat.core.targets import Ratings
from jaxrat.core.targets.base import Labels, Target
from jaxrat.data.text.token_pattern import UNSPACED
from jaxrat.evaluation.inference import Prediction

Words = Sequence[Sequence[str]]

_MOST_TEXTS, _MOST_WORDS = 50_000, 1_000_000
_MOST_WEIGHTS = 10_000_000
_MOST_SVM_CLASSES = 200  # Each needs an SVM, so more classes get centroids.
_DOUBT = 3  # Texts added to each term's count, so that a term seen once is not wholly one class's.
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
        self._counter = CountVectorizer(analyzer=_terms, dtype=np.float32)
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

    if target.has_classes:
        classes, numbers = np.unique(fitted, return_inverse=True)
        if not 1 < len(classes) <= _MOST_SVM_CLASSES:
            centroids = _centroids(features, numbers)
            return lambda texts, _: classes[(texts @ centroids.T).toarray().argmax(-1)]
        weighted = target.balanced or target.uneven
        scores = _sparse_scorer(_svms(features, numbers, weighted), len(classes))
        if len(classes) == 2:  # Only the second has an SVM.
            return lambda texts, _: classes[1 * (scores(texts)[:, 0] > 0)]
        return lambda texts, _: classes[scores(texts).argmax(-1)]

    alpha = 1.0 if isinstance(target, Ratings) else 3.0
    ridges = (Ridge(alpha=alpha, tol=1e-2).fit(features, column) for column in fitted.T)
    scores = _sparse_scorer(ridges, fitted.shape[1])

    def answer(texts: Any, labels: Labels) -> Labels:
        outputs = scores(texts)
        if isinstance(target, Ratings):  # A few words alone overshoot.
            return outputs.clip(fitted.min(), fitted.max())
        return target.tuned(outputs[: len(labels)], labels).predicted(outputs)

    return answer


def _svms(features: Any, classes: Labels, balanced: bool) -> Iterator[Any]:
    """An SVM for each class against the rest, weighted as scikit-learn would weigh them."""
    from sklearn.svm import LinearSVC

    counts, features = np.bincount(classes), features.astype(np.float64)
    weights = counts.mean() / counts if balanced else np.ones(len(counts))
    two = len(counts) == 2
    for label in [1] if two else range(len(counts)):
        by_side = {0: weights[0] if two else 1.0, 1: weights[label]}
        svm = LinearSVC(C=0.5, tol=0.1, class_weight=by_side, dual=True, random_state=0)
        yield svm.fit(features, 1 * (classes == label))


def _centroids(features: Any, classes: Labels) -> Any:
    """Each class's direction (Rocchio's), in which a term counts by the class's share of its texts.

    A class has weights only for the terms of its own texts, so any number of classes fits.
    """
    from scipy.sparse import csr_matrix
    from sklearn.preprocessing import normalize

    members = csr_matrix((np.ones(len(classes)), (classes, np.arange(len(classes)))))
    holders = members @ (features > 0)
    shares = holders.multiply(1 / (holders.sum(0) + _DOUBT))
    return normalize((members @ features).multiply(shares))


def _sparse_scorer(models: Iterable[Any], count: int) -> Callable[[Any], np.ndarray]:
    """The scores of linear models. Each keeps its largest weights, however rare their terms."""
    from scipy.sparse import csr_matrix, vstack

    rows, biases = [], []
    for model in models:
        row = model.coef_.ravel().astype(np.float32)
        if (spare := len(row) - _MOST_WEIGHTS // count) > 0:
            row[np.argpartition(np.abs(row), spare)[:spare]] = 0
        rows.append(csr_matrix(row))
        biases.append(model.intercept_)
    weights = vstack(rows).T
    return lambda texts: (texts @ weights).toarray() + np.hstack(biases)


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


def overlap_by_chance(predictions: Sequence[Prediction]) -> float:
    """The share of the highlights that `moved_at_random` keeps, on average."""
    kept, sizes = np.transpose([(p.mask.sum(), max(len(p.mask), 1)) for p in predictions])
    return float(np.sum(kept**2 / sizes) / max(kept.sum(), 1))


def kept_words(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Words:
    pairs = zip(examples, predictions, strict=True)
    return [list(itertools.compress(example.tokens, p.mask)) for example, p in pairs]
