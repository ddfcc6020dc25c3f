"""Measures and checks post-hoc explanations of a black box."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxrat import metrics
from jaxrat.core.examples import Example, fixed_sample
from jaxrat.core.method import Attribute, BlackBox, Probe
from jaxrat.core.parts import Measures, Parts, parts
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.faithfulness import probabilities_of
from jaxrat.evaluation.inference import Masks, Prediction, top_words

Classes = Int[np.ndarray, " examples"]
Features = Int[np.ndarray, " units"]

_LEVELS = 4
_DRAWS = 8  # The evaluator learns from this many random masks of each example.
_PRIOR = 10.0  # Each feature's count is smoothed by this much, so that no rare word heads a list.

NAMES = ("posthoc_accuracy", "evaluator_accuracy", "comprehensiveness")
ACCURACY, EVALUATOR, COMPREHENSIVENESS = NAMES
_SAMPLE_SIZE = 2000
_TRAINING_EXAMPLES = 10_000
_NOISE = 0.01


class Surrogates:
    """Two simple stand-ins for a black box, fitted to its `classes` on training examples.

    Both see an example as a bag of features: its words, or its pixels with their rough levels. One
    is a fixed list of each class's typical features. The other is the evaluator, a linear EVAL-X
    (Jethani et al., 2021). It has seen only random masks of `k` units, so no explainer can signal
    the answer to it, although a choice of one class's typical words still sways it.
    """

    def __init__(self, examples: Sequence[Example], classes: Classes, k: int) -> None:
        from sklearn.linear_model import LogisticRegression

        features, rng = list(map(_features, examples)), np.random.RandomState(0)
        self._known, self._classes = np.unique(np.concatenate(features)), np.unique(classes)
        present = self._bags(features).sign()
        counts = np.array([present[classes == y].sum(0) for y in self._classes])
        shares = np.bincount(classes)[self._classes, None] / len(classes)
        # A lift is how much likelier a class is, given the feature. Unknown features get 0.
        lifts = (counts + _PRIOR * shares) / (counts.sum(0) + _PRIOR) - shares
        self._lists = dict(zip(self._classes, np.pad(lifts, [(0, 0), (0, 1)]), strict=True))
        self._evaluator = None
        if len(self._classes) > 1:
            drawn = self._bags([rng.permutation(each)[:k] for each in features * _DRAWS])
            model = LogisticRegression(C=1 / _DRAWS, max_iter=1000)
            self._evaluator = model.fit(drawn, np.tile(classes, _DRAWS))

    def evaluate(self, examples: Sequence[Example], masks: Masks) -> Classes:
        """Returns the evaluator's classes, from the kept units alone."""
        if self._evaluator is None:
            return np.repeat(self._classes, len(examples))
        kept = [_features(example)[mask] for example, mask in zip(examples, masks, strict=True)]
        return self._evaluator.predict(self._bags(kept))

    def mask_from_list(
        self, example: Example, label: int, count: int
    ) -> Bool[np.ndarray, " units"]:
        """Returns a trivial explanation: the units that come first in the label's fixed list."""
        ranks = self._lists.get(label, np.zeros(len(self._known) + 1))
        return top_words(ranks[self._columns(_features(example))], count)

    def _columns(self, features: Features) -> Features:
        """Returns each feature's column. Unknown features share one column after the known ones."""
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


def add_answers(
    data: Encoded,
    examples: Sequence[Example],
    black_box: BlackBox,
    attribute: Attribute | None = None,
    seed: int = 0,
) -> Encoded:
    """Labels the data with the black box's classes, and adds any scores from `attribute`."""
    answers = black_box.on(examples)().astype(np.float32)
    data = data._replace(labels=answers.argmax(-1).astype(np.int32), answers=answers)
    if attribute is None:
        return data
    return data._replace(importance=np.concatenate(attribute(black_box, examples, seed), dtype="f"))


def predict_from_kept_units(ask: Probe, predictions: Sequence[Prediction]) -> list[Prediction]:
    """Replaces each prediction's logits with the black box's answer on the kept units alone."""
    logits = np.log(np.maximum(ask([p.mask[None] for p in predictions]), 1e-30))
    return [p._replace(logits=row) for p, row in zip(predictions, logits, strict=True)]


def surrogates_of(black_box: BlackBox, train: Sequence[Example], k: int) -> Surrogates:
    train = fixed_sample(train, _TRAINING_EXAMPLES)
    return Surrogates(train, black_box.on(train)().argmax(-1), k)


def posthoc_measures(
    black_box: BlackBox,
    surrogates: Surrogates,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
) -> Measures:
    """Returns post-hoc accuracy on all examples, and other metrics and baselines on a sample.

    A baseline keeps as many units as the explanation does: at random, or from a fixed list.
    """
    pairs = zip(
        predictions, predict_from_kept_units(black_box.on(examples), predictions), strict=True
    )
    accuracy = parts([whole.label == part.label for whole, part in pairs])
    examples, predictions = (
        fixed_sample(examples, _SAMPLE_SIZE),
        fixed_sample(predictions, _SAMPLE_SIZE),
    )
    rng, ask = np.random.RandomState(0), black_box.on(examples)
    whole = probabilities_of(predictions)
    classes, explained = whole.argmax(-1), [p.mask for p in predictions]
    choices = {
        "": explained,
        "_random": [top_words(rng.rand(len(mask)), mask.sum()) for mask in explained],
        "_list": list(map(surrogates.mask_from_list, examples, classes, map(np.sum, explained))),
    }
    # A text with no unit left would only measure the black box's prior, and may even be refused.
    some_left = np.array([not mask.all() for mask in explained])
    found: dict[str, Parts | float] = {ACCURACY: accuracy}
    for suffix, masks in choices.items():
        if suffix:
            alone = ask([mask[None] for mask in masks]).argmax(-1)
            found[ACCURACY + suffix] = float(np.mean(alone == classes))
        found[EVALUATOR + suffix] = float(np.mean(surrogates.evaluate(examples, masks) == classes))
        without = ask([~mask[None] | mask.all() for mask in masks])
        falls = metrics.comprehensiveness(whole, without, classes)
        found[COMPREHENSIVENESS + suffix] = float(np.mean(falls[some_left | ~some_left.any()]))
    return found


def checks(dev: Mapping[str, float], classes: Sequence[int]) -> list[Check]:
    """Checks that the explanations do clearly better than random ones, by each metric."""
    if ACCURACY not in dev:
        return []
    if len(set(classes)) == 1:
        finding = (
            "The black box gives every dev example the same class, so the highlights explain no "
            "decision."
        )
        advice = "Add examples that it puts in its other classes."
        return [Check("fidelity", finding, advice, ["another `black_box`"])]

    def scores(metric: str) -> tuple[float, float, float]:
        return dev[metric], dev[f"{metric}_random"], dev[f"{metric}_list"]

    accuracy, by_chance, _ = scores(ACCURACY)
    return [
        check(
            "fidelity",
            f"From the highlights alone, the black box repeats its answer on {accuracy:.1%} of the "
            f"dev examples. From as many random units, it does so on {by_chance:.1%}.",
            1 - accuracy > (1 - by_chance) / 2,
            "The highlights hold little of what the black box decides on.",
            ["a larger `k`", "more data", "more `epochs`", "`mitigation='pretrain'`"],
        ),
        check(
            "evaluator",
            "An independent model, trained on randomly masked examples, finds the black box's "
            "answer from the highlights on {:.1%} of the examples, from random units on {:.1%}, "
            "and from a fixed list of the class's typical units on "
            "{:.1%}.".format(*scores(EVALUATOR)),
            _trails_list(*scores(EVALUATOR)),
            "The highlights may signal the answer without being a reason for it, or may only "
            "confuse the black box.",
            ["`mitigation='pretrain'`", "`method='lime'`"],
        ),
        check(
            COMPREHENSIVENESS,
            "The probability of the black box's answer falls by {:z.2f} when the highlights are "
            "removed, by {:z.2f} when random units are, and by {:z.2f} when those of the fixed "
            "list are.".format(*scores(COMPREHENSIVENESS)),
            _trails_list(*scores(COMPREHENSIVENESS)),
            "The black box's answer depends on units that are not highlighted.",
            ["a larger `k`", "another `method`"],
        ),
    ]


def _trails_list(score: float, random: float, listed: float) -> bool:
    """Whether `score` beats random units by clearly less than half as much as a fixed list does."""
    return score + _NOISE < (random + listed) / 2
