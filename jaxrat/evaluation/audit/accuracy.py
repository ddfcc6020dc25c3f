"""Fits reference models, and compares the model's errors with theirs, text by text."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, fixed_sample, labels_of, within_words
from jaxrat.core.targets import Ratings
from jaxrat.core.targets.base import Errors, Labels, Target
from jaxrat.core.targets.classes import Classes, macro_f1_errors
from jaxrat.data.text.token_pattern import UNSPACED
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.inference import Prediction

Tokenized = Sequence[Sequence[str]]

_MOST_TEXTS, _MOST_WORDS = 50_000, 1_000_000
_MOST_WEIGHTS = 10_000_000
_MOST_SVM_CLASSES = 200  # Each class needs an SVM, so a task with more classes gets centroids.
_SMOOTHING = 3  # This is added to each term's count, so a term seen once is not all one class's.
_UNSPACED = re.compile(UNSPACED)

# Leads are in standard errors. Dev chose the checkpoint, so luck alone gives the model a lead.
_CLEAR_LEAD, _LEAD = 2.5, 2.0
# Random masks overlap the highlights more as more words are kept. Between these two overlaps, the
# lead that the highlights need falls from `_LEAD` to `-_LEAD`.
_OVERLAPS = (0.3, 0.6)
NEARLY_ALL = 0.9
# For each reference model that reads every word: its description, and the advice and remedies.
_WHOLE_TEXT = {
    "full_text": (
        "A model of the same kind that reads every word",
        "That is clearly better, so the highlights miss words that matter.",
        ["more `epochs`"],
    ),
    "bag_of_words": (
        "A simple linear model over word and letter n-grams (TF-IDF)",
        "That is clearly better than your model.",
        ["`embeddings` that suit your texts' language and subject"],
    ),
}


class LinearBaselines:
    """Linear baselines over TF-IDF, as an engineer would train them. They know nothing of the run.

    The terms are each word, its runs of 2 to 5 letters, and each pair of neighbouring words.
    """

    def __init__(self, train: Sequence[Example], target: Target) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        train = within_words(fixed_sample(train, _MOST_TEXTS), _MOST_WORDS)
        self._texts, self._labels = [example.tokens for example in train], labels_of(train)
        self._target = target
        self._counter = CountVectorizer(analyzer=_terms, dtype=np.float32)
        self._counts = self._counter.fit_transform(self._texts)

    def bag_of_words(self, dev: Tokenized, labels: Labels) -> Labels:
        """Predicts from all the words. The first texts' `labels` set any multi-label thresholds."""
        return self._fit(self._counts)(dev, labels)

    def reader(self, share: float) -> Callable[[Tokenized, Labels], Labels]:
        """Fits the same model to texts that keep a random share of words, from `share` to 1."""
        rng = np.random.RandomState(0)
        masks = (rng.rand(len(text)) < rng.uniform(share, 1) for text in self._texts)
        kept = map(list, map(itertools.compress, self._texts, masks))
        return self._fit(self._counter.transform(kept))

    def _fit(self, counts: Any) -> Callable[[Tokenized, Labels], Labels]:
        from sklearn.feature_extraction.text import TfidfTransformer

        weighting = TfidfTransformer(sublinear_tf=True).fit(counts)
        answer = _fit_linear_model(weighting.transform(counts), self._labels, self._target)
        return lambda texts, labels: answer(
            weighting.transform(self._counter.transform(texts)), labels
        )


class ClassesByF1(Classes):
    """A class target scored by macro F1, which does not reward a bias towards rare classes.

    By balanced accuracy, a class-weighted SVM would beat any model that gives the likeliest class.
    """

    metric = "macro_f1"

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        return macro_f1_errors(labels, np.broadcast_to(predicted, labels.shape))


def constant_answer(train: Sequence[Example], labels: Labels, target: Target) -> Any:
    """Returns the training split's best constant answer, or a better one for `labels`."""
    answers = map(target.constant, (labels_of(train), labels))
    return min(answers, key=lambda answer: target.errors(labels, answer).mean())


def rotate_masks(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Rotates each mask by a random number of words, which keeps its size and its spans."""
    rng = np.random.RandomState(0)
    return [p._replace(gates=np.roll(p.gates, rng.randint(len(p.gates) or 1))) for p in predictions]


def overlap_by_chance(predictions: Sequence[Prediction]) -> float:
    """Returns the share of the highlights that `rotate_masks` keeps, on average."""
    kept, sizes = np.transpose([(p.mask.sum(), max(len(p.mask), 1)) for p in predictions])
    return float(np.sum(kept**2 / sizes) / max(kept.sum(), 1))


def kept_words(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Tokenized:
    pairs = zip(examples, predictions, strict=True)
    return [list(itertools.compress(example.tokens, p.mask)) for example, p in pairs]


def audited_target(target: Target) -> Target:
    """Returns the target whose metric the audit compares models by."""
    return ClassesByF1(**vars(target)) if target.has_classes and target.uneven else target


def accuracy_checks(
    errors: Mapping[str, Errors], target: Target, overlap: float = 0.0
) -> Iterator[Check]:
    """Yields a check for each reference model. `errors` must have "model" and "majority".

    `overlap` is the share of the highlights that a random mask of their size would keep.
    """
    model = errors["model"]
    shown = {name: format(target.score(each), target.score_format) for name, each in errors.items()}
    metric = target.metric.replace("_", " ").replace("mse", "MSE").replace("f1", "F1")
    guesses = [errors[name] for name in ("majority", "shuffled") if name in errors]
    shuffled = ""
    if "shuffled" in errors:
        shuffled = f", and shuffling the model's answers gets {shown['shuffled']}"
    yield check(
        "majority",
        f"The model's held-out {metric} is {shown['model']}. Always answering "
        f"{target.constant_name} gets {shown['majority']}{shuffled}.",
        not all(_leads(model, guess, _CLEAR_LEAD) for guess in guesses),
        "The model is not clearly better than guessing. Check that each label belongs to its "
        "text, or add rows.",
    )
    tolerance = target.tolerance(errors["majority"])
    keep_more = ["a higher `selection`", "a lower `selection_cost`"] if overlap < 1 else []
    for name, (reference, advice, remedies) in _WHOLE_TEXT.items():
        if name in errors:
            lost = (model - errors[name]).mean() > tolerance and _leads(errors[name], model, _LEAD)
            yield check(
                name,
                f"{reference} gets {shown[name]} {metric}.",
                lost,
                advice,
                keep_more + remedies,
            )
    margin = float(np.interp(overlap, _OVERLAPS, (_LEAD, -_LEAD)))
    same_words = overlap > NEARLY_ALL
    note = " Nearly every word is highlighted, so moving the highlights changes little."
    if "random_mask" in errors:
        yield check(
            "random_mask",
            f"With the highlights moved to random places, the model gets {shown['random_mask']} "
            f"{metric}.{note if same_words else ''}",
            not same_words and _falls_short(model, errors["random_mask"], margin),
            "The highlights are not clearly better than random words.",
            ["a lower `selection`", "more `epochs`", "`method='a2r'`"],
        )
    if "reader" in errors:
        yield check(
            "reader",
            f"An independent model gets {shown['reader']} {metric} from the highlighted words "
            f"alone, and {shown['reader_random']} from as many random words.",
            not same_words
            and _falls_short(errors["reader"], errors["reader_random"], min(margin, 0)),
            "The highlights do not help another model, so they may be a code for the label and "
            "not a reason for it.",
            ["`mitigation='pretrain'`", "another `seed`"],
        )


def _fit_linear_model(
    features: Any, train_labels: Labels, target: Target
) -> Callable[[Any, Labels], Labels]:
    from sklearn.linear_model import Ridge

    if target.has_classes:
        classes, numbers = np.unique(train_labels, return_inverse=True)
        if not 1 < len(classes) <= _MOST_SVM_CLASSES:
            centroids = _centroids(features, numbers)
            return lambda texts, _: classes[(texts @ centroids.T).toarray().argmax(-1)]
        weighted = target.balanced or target.uneven
        scores = _sparse_scorer(_svms(features, numbers, weighted), len(classes))
        if len(classes) == 2:  # Only the second class has an SVM.
            return lambda texts, _: classes[1 * (scores(texts)[:, 0] > 0)]
        return lambda texts, _: classes[scores(texts).argmax(-1)]

    alpha = 1.0 if isinstance(target, Ratings) else 3.0
    ridges = (Ridge(alpha=alpha, tol=1e-2).fit(features, column) for column in train_labels.T)
    scores = _sparse_scorer(ridges, train_labels.shape[1])

    def answer(texts: Any, labels: Labels) -> Labels:
        outputs = scores(texts)
        if isinstance(target, Ratings):  # A text of a few words can overshoot the scale.
            return outputs.clip(train_labels.min(), train_labels.max())
        return target.predict_tuned(outputs, labels)

    return answer


def _svms(features: Any, classes: Labels, balanced: bool) -> Iterator[Any]:
    """Yields an SVM for each class against the rest, with scikit-learn's class weights."""
    from sklearn.svm import LinearSVC

    counts, features = np.bincount(classes), features.astype(np.float64)
    weights = counts.mean() / counts if balanced else np.ones(len(counts))
    two = len(counts) == 2
    for label in [1] if two else range(len(counts)):
        by_side = {0: weights[0] if two else 1.0, 1: weights[label]}
        svm = LinearSVC(C=0.5, tol=0.1, class_weight=by_side, dual=True, random_state=0)
        yield svm.fit(features, 1 * (classes == label))


def _centroids(features: Any, classes: Labels) -> Any:
    """Returns each class's Rocchio centroid. A term is weighted by the class's share of its texts.

    A class has weights only for the terms in its texts, so any number of classes fits in memory.
    """
    from scipy.sparse import csr_matrix
    from sklearn.preprocessing import normalize

    members = csr_matrix((np.ones(len(classes)), (classes, np.arange(len(classes)))))
    holders = members @ (features > 0)
    shares = holders.multiply(1 / (holders.sum(0) + _SMOOTHING))
    return normalize((members @ features).multiply(shares))


def _sparse_scorer(models: Iterable[Any], count: int) -> Callable[[Any], np.ndarray]:
    """Returns a function that gives the models' scores, from only their largest weights."""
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
    return ["", *itertools.chain.from_iterable(map(_letter_ngrams, words)), *pairs]


@functools.lru_cache(50_000)
def _letter_ngrams(word: str) -> list[str]:
    padded, sizes = f" {word[:40]} ", (1, 2, 3) if _UNSPACED.search(word) else (2, 3, 4, 5)
    return [padded, *(padded[i : i + n] for n in sizes for i in range(len(padded) - n + 1))]


def _falls_short(errors: Errors, others: Errors, margin: float) -> bool:
    """Whether `errors` beat `others` by less than `margin` standard errors. It may be negative."""
    return _leads(others, errors, -margin) if margin < 0 else not _leads(errors, others, margin)


def _leads(errors: Errors, others: Errors, margin: float) -> bool:
    """Whether `errors` are lower than `others` by more than `margin` standard errors."""
    gains = others - errors
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
