"""Agreement, faithfulness and stability of explanations, as functions of arrays.

Units are the last axis, `valid` is False on padding, and each function gives a value per example.
Given any JAX array, a function computes with JAX, and works under `jit` and `vmap`. Given only
NumPy arrays or lists, it computes with NumPy in double precision, and compiles nothing.

A mask selects the units where it is True or above 0, so gates can be passed as they are.
A ratio with a denominator of 0 is 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from jaxtyping import ArrayLike, Bool, Float, Int, Real

    Values = Any  # A JAX array if any argument was one, or else a NumPy array.
    Mask = Real[ArrayLike, "... units"] | Bool[ArrayLike, "... units"]
    Valid = Bool[ArrayLike, "... units"] | None
    Scores = Real[ArrayLike, "... units"]
    Probabilities = Float[ArrayLike, "... classes"]
    Predict = Callable[[Bool[Values, "... units"]], Probabilities]

__all__ = [
    "Counts",
    "Faithfulness",
    "aopc",
    "auprc",
    "comprehensiveness",
    "faithfulness",
    "iou_f1",
    "jensen_shannon",
    "span_counts",
    "sufficiency",
    "token_counts",
    "token_f1",
    "top_k_overlap",
    "top_share",
    "total_variation",
]

AOPC_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


class Counts(NamedTuple):
    """Each example's numbers of hits, and of gold and predicted tokens or spans."""

    hits: Int[Values, "..."]
    gold: Int[Values, "..."]
    predicted: Int[Values, "..."]

    @property
    def precision(self) -> Float[Values, "..."]:
        """The hits as a share of the predicted tokens or spans."""
        return _ratio(self.hits, self.predicted)

    @property
    def recall(self) -> Float[Values, "..."]:
        """The hits as a share of the gold tokens or spans."""
        return _ratio(self.hits, self.gold)

    @property
    def f1(self) -> Float[Values, "..."]:
        """The harmonic mean of precision and recall."""
        return _ratio(2 * self.hits, self.gold + self.predicted)

    def total(self) -> Counts:
        """Returns the sums over the examples, whose ratios are the micro averages."""
        return Counts(*(count.sum() for count in self))


class Faithfulness(NamedTuple):
    """Each example's comprehensiveness (higher is better) and sufficiency (lower is better)."""

    comprehensiveness: Float[Values, "..."]
    sufficiency: Float[Values, "..."]


def token_counts(gold: Mask, mask: Mask, valid: Valid = None) -> Counts:
    """Returns the counts behind token precision, recall and F1 (DeYoung et al., 2020).

    A hit is a unit that is both selected and gold.

    >>> counts = token_counts([[1, 0, 0], [1, 1, 1]], [[1, 0, 0], [0, 0, 1]])
    >>> counts.precision.tolist(), float(counts.total().recall)
    ([1.0, 1.0], 0.5)
    """
    _, gold, mask, valid = _as_arrays(valid, gold=gold, mask=mask)
    gold, mask = (gold > 0) & valid, (mask > 0) & valid
    return Counts((gold & mask).sum(-1), gold.sum(-1), mask.sum(-1))


def token_f1(gold: Mask, mask: Mask, valid: Valid = None) -> Float[Values, "..."]:
    """Token F1: twice the selected gold units, over the selected units plus the gold units.

    ERASER's macro F1 (DeYoung et al., 2020) is its mean over the examples that have a selected or a
    gold unit.

    >>> float(token_f1([1, 1, 1, 0], [0, 0, 1, 1], valid=[True, True, True, False]))
    0.5
    """
    return token_counts(gold, mask, valid).f1


def span_counts(
    gold: Int[ArrayLike, "... gold_spans 2"], spans: Int[ArrayLike, "... spans 2"]
) -> Counts:
    """Returns the counts behind IOU F1 (DeYoung et al., 2020), from spans as [start, end).

    A span is a hit if its intersection with some gold span is at least half their union. Two spans
    may hit the same gold span. A span that starts below 0 is padding.

    >>> float(span_counts([[0, 4], [-1, -1]], [[0, 2], [3, 9]]).precision)
    0.5
    """
    xp = _library(gold, spans)
    gold, spans = xp.asarray(gold), xp.asarray(spans)
    for name, array in {"gold": gold, "spans": spans}.items():
        if array.ndim < 2 or array.shape != (*gold.shape[:-2], array.shape[-2], 2):
            raise ValueError(
                f"{name} has the shape {array.shape}, but must be [..., spans, 2], with the same "
                "leading axes in gold and spans"
            )
    start, end = spans[..., :, None, 0], spans[..., :, None, 1]
    gold_start, gold_end = gold[..., None, :, 0], gold[..., None, :, 1]
    shared = xp.minimum(end, gold_end) - xp.maximum(start, gold_start)
    union = xp.maximum(end, gold_end) - xp.minimum(start, gold_start)
    hits = ((2 * shared >= union) & (start >= 0) & (gold_start >= 0)).any(-1)
    return Counts(hits.sum(-1), (gold[..., 0] >= 0).sum(-1), (spans[..., 0] >= 0).sum(-1))


def iou_f1(gold: Mask, mask: Mask, valid: Valid = None) -> Float[Values, "..."]:
    """The F1 of `span_counts`, where a span is an unbroken run of a mask.

    ERASER's macro figure is the F1 of the mean precision and the mean recall, not the mean of this.

    >>> float(iou_f1([1, 1, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0]))
    0.5
    """
    _, gold, mask, valid = _as_arrays(valid, gold=gold, mask=mask)
    return span_counts(_runs((gold > 0) & valid), _runs((mask > 0) & valid)).f1


def auprc(gold: Mask, scores: Scores, valid: Valid = None) -> Float[Values, "..."]:
    """The trapezoid area under the precision-recall curve (DeYoung et al., 2020).

    The curve is scikit-learn's: it starts at a precision of 1, and has a point for each distinct
    score. So this is not average precision, and an example with no gold unit gets 0.5.

    >>> float(auprc([1, 0, 0, 0], [0.5, 0.5, 0.1, 0.0]))
    0.75
    """
    xp, gold, scores, valid = _as_arrays(valid, gold=gold, scores=scores)
    order = _best_first(scores, valid)
    gold, scores, valid = (xp.take_along_axis(x, order, -1) for x in (gold, scores, valid))
    ends_tie = valid & ~(_next(valid, False) & (_next(scores, 0) == scores))
    points = xp.argsort(~ends_tie, -1, stable=True)
    hits = xp.take_along_axis(xp.cumsum((gold > 0) & valid, -1), points, -1)
    wanted = ((gold > 0) & valid).sum(-1, keepdims=True)
    precision, recall = hits / (points + 1), xp.where(wanted > 0, _ratio(hits, wanted), 1)
    areas = (recall - _previous(recall, 0)) * (precision + _previous(precision, 1)) / 2
    return xp.where(xp.take_along_axis(ends_tie, points, -1), areas, 0).sum(-1)


def comprehensiveness(
    whole: Probabilities, without: Probabilities, label: Int[ArrayLike, "..."] | None = None
) -> Float[Values, "..."]:
    """p(class | input) - p(class | input without the rationale), of DeYoung et al. (2020).

    The class is `label`, or else the likeliest in `whole`. `without` may have an extra first axis,
    with a row for each share that was erased. The result is then the mean over the shares: the
    AOPC.

    >>> float(comprehensiveness([0.25, 0.75], [0.5, 0.5]))
    0.25
    """
    return _probability_drop(whole, without, label, "without")


def sufficiency(
    whole: Probabilities, alone: Probabilities, label: Int[ArrayLike, "..."] | None = None
) -> Float[Values, "..."]:
    """p(class | input) - p(class | the rationale alone), of DeYoung et al. (2020).

    The class, and the AOPC, are as in `comprehensiveness`.

    >>> float(sufficiency([0.25, 0.75], [[0.5, 0.5], [0.25, 0.75]]))
    0.125
    """
    return _probability_drop(whole, alone, label, "alone")


def faithfulness(predict: Predict, mask: Mask, valid: Valid = None) -> Faithfulness:
    """The `comprehensiveness` and `sufficiency` of a mask, in three calls of `predict`.

    `predict(shown)` gives the class probabilities from the units where `shown` is True. It may
    delete the other units or blank them.

    >>> predict = lambda shown: np.array([0.0, 1.0]) if shown[0] else np.array([0.5, 0.5])
    >>> [float(value) for value in faithfulness(predict, [1, 0, 0])]
    [0.5, 0.0]
    """
    _, mask, valid = _as_arrays(valid, mask=mask)
    return _erase_and_measure(predict, [mask > 0], valid)


def aopc(
    predict: Predict, scores: Scores, valid: Valid = None, shares: Sequence[float] = AOPC_SHARES
) -> Faithfulness:
    """The mean `faithfulness` of the `top_share` masks at each of `shares`.

    It is ERASER's area over the perturbation curve (DeYoung et al., 2020).

    >>> predict = lambda shown: np.array([0.0, 1.0]) if shown[0] else np.array([0.5, 0.5])
    >>> [float(value) for value in aopc(predict, [2, 3, 1, 0], shares=(0.25, 0.5))]
    [0.25, 0.25]
    """
    if not len(shares):
        raise ValueError("shares is empty")
    _, scores, valid = _as_arrays(valid, scores=scores)
    return _erase_and_measure(predict, [top_share(scores, share, valid) for share in shares], valid)


def top_share(scores: Scores, share: float, valid: Valid = None) -> Bool[Values, "... units"]:
    """Selects the best-scored `share` of the units, rounded up. A tie goes to the earlier unit.

    `share` is a plain number, not a traced one.

    >>> top_share([0.1, 0.9, 0.1], 0.5).tolist()
    [True, True, False]
    """
    if not 0 <= share <= 1:
        raise ValueError(f"share must be from 0 to 1, but is {share}")
    xp, scores, valid = _as_arrays(valid, scores=scores)
    # The count is rounded first, in double precision, or else 7% of 100 units would be 8.
    counts = np.ceil(np.round(share * np.arange(valid.shape[-1] + 1), 6))
    return _top(scores, xp.asarray(counts)[valid.sum(-1)], valid)


def jensen_shannon(p: Scores, q: Scores, valid: Valid = None) -> Float[Values, "..."]:
    """The Jensen-Shannon divergence of two distributions, in nats: from 0 to log 2.

    It is (KL(p, m) + KL(q, m)) / 2, with m = (p + q) / 2. Hu et al. (2023) take it between the
    attention on an input and on a perturbed copy.

    >>> round(float(jensen_shannon([1.0, 0.0], [0.0, 1.0])), 3)
    0.693
    """
    xp, p, q, valid = _as_arrays(valid, p=p, q=q)
    p, q = (xp.where(valid, x, 0).astype(float) for x in (p, q))
    # The gap is p / m - 1. In single precision, log(p / m) would drown a small divergence.
    gap = _ratio(p - q, p + q)
    log_p, log_q = (xp.log1p(xp.where(x > -1, x, 0)) for x in (gap, -gap))
    return (p * log_p + q * log_q).sum(-1) / 2


def total_variation(p: Scores, q: Scores, valid: Valid = None) -> Float[Values, "..."]:
    """The total variation distance of two distributions: half the sum of |p - q|.

    Hu et al. (2023) take it between the class probabilities of an input and of a perturbed copy.

    >>> float(total_variation([0.75, 0.25], [0.5, 0.5]))
    0.25
    """
    xp, p, q, valid = _as_arrays(valid, p=p, q=q)
    return xp.where(valid, abs(p.astype(float) - q.astype(float)), 0).sum(-1) / 2


def top_k_overlap(
    a: Scores, b: Scores, k: Int[ArrayLike, "..."], valid: Valid = None
) -> Float[Values, "..."]:
    """The share of the k largest entries of `a` that are among the k largest of `b`.

    This is definition 1 of Hu et al. (2023). k is one number, or one for each example, and is cut
    to the number of valid units. A tie goes to the earlier unit. An example with no units gets 1.

    >>> float(top_k_overlap([0.5, 0.3, 0.2], [0.5, 0.1, 0.4], 2))
    0.5
    """
    _, a, b, valid = _as_arrays(valid, a=a, b=b)
    if np.shape(k) not in ((), a.shape[:-1]):
        raise ValueError(f"k has the shape {np.shape(k)}, but must have () or {a.shape[:-1]}")
    counts = token_counts(_top(a, k, valid), _top(b, k, valid))
    return _library(counts.gold).where(counts.gold > 0, counts.recall, 1)


def _library(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def _as_arrays(valid: Valid, **given: ArrayLike) -> tuple[Any, ...]:
    """Returns the array library, the arguments as its arrays of one shape, and then `valid`."""
    xp = _library(valid, *given.values())
    arrays = {name: xp.asarray(array) for name, array in given.items()}
    first, shape = next((name, array.shape) for name, array in arrays.items())
    if not shape:
        raise ValueError(f"{first} is a single number, but must have the shape [..., units]")
    arrays["valid"] = xp.ones(shape, bool) if valid is None else xp.asarray(valid, bool)
    for name, array in arrays.items():
        if array.shape != shape:
            raise ValueError(f"{name} has the shape {array.shape}, but {first} has {shape}")
    return xp, *arrays.values()


def _ratio(part: Values, whole: Values) -> Values:
    xp = _library(part, whole)
    return xp.where(whole > 0, part, 0) / xp.where(whole > 0, whole, 1)


def _previous(values: Values, first: Any) -> Values:
    """Returns the value before each unit, and `first` for the first unit."""
    widths = [(0, 0)] * (values.ndim - 1) + [(1, 0)]
    return _library(values).pad(values, widths, constant_values=first)[..., :-1]


def _next(values: Values, last: Any) -> Values:
    return _previous(values[..., ::-1], last)[..., ::-1]


def _runs(mask: Bool[Values, "... units"]) -> Int[Values, "... spans 2"]:
    """Returns the unbroken runs of a mask, padded with -1 to the most that there can be."""
    xp, most = _library(mask), (mask.shape[-1] + 1) // 2
    starts, ends = mask & ~_previous(mask, False), mask & ~_next(mask, False)
    first, last = (xp.argsort(~edges, -1, stable=True)[..., :most] for edges in (starts, ends))
    real = xp.take_along_axis(starts, first, -1)
    return xp.where(real[..., None], xp.stack([first, last + 1], -1), -1)


def _best_first(scores: Values, valid: Values) -> Int[Values, "... units"]:
    return _library(scores).lexsort((-scores.astype(float), ~valid), -1)


def _top(scores: Values, k: Any, valid: Values) -> Bool[Values, "... units"]:
    xp = _library(scores, k)
    ranks = xp.argsort(_best_first(scores, valid), -1)
    return valid & (ranks < xp.broadcast_to(xp.asarray(k)[..., None], ranks.shape))


def _probability_drop(whole: Any, erased: Any, label: Any, name: str) -> Float[Values, "..."]:
    xp = _library(whole, erased, label)
    whole, erased = xp.asarray(whole, float), xp.asarray(erased, float)
    if not whole.ndim:
        raise ValueError("whole is a single number, but must have the shape [..., classes]")
    if whole.shape not in (erased.shape, erased.shape[1:]):
        raise ValueError(f"{name} has the shape {erased.shape}, but whole has {whole.shape}")
    label = whole.argmax(-1) if label is None else xp.asarray(label)
    if label.shape != whole.shape[:-1]:
        raise ValueError(f"label has the shape {label.shape}, but must have {whole.shape[:-1]}")
    falls = (whole[None] - erased).mean(0) if erased.ndim > whole.ndim else whole - erased
    return xp.take_along_axis(falls, label[..., None], -1)[..., 0]


def _erase_and_measure(predict: Predict, masks: Sequence[Values], valid: Values) -> Faithfulness:
    whole = predict(valid)
    if not np.ndim(whole) or np.shape(whole)[:-1] != valid.shape[:-1]:
        raise ValueError(
            f"predict gave the shape {np.shape(whole)} for a mask of {valid.shape}, but must give "
            "[..., classes]"
        )
    stack = _library(whole).stack
    without = stack([predict(valid & ~mask) for mask in masks])
    alone = stack([predict(valid & mask) for mask in masks])
    return Faithfulness(comprehensiveness(whole, without), sufficiency(whole, alone))
