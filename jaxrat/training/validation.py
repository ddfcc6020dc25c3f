"""Scores a stage's weights on dev, after calibrating there if the method does."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Stage
from jaxrat.core.parts import scores_of
from jaxrat.core.precision import jit
from jaxrat.core.targets import Target
from jaxrat.core.targets.base import Errors, Logits
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.highlights import selected_share
from jaxrat.evaluation.inference import (
    Prediction,
    infer,
    infer_with_gates,
    logits_of,
    make_gated_predictor,
)
from jaxrat.objectives import decoding

Rescore = Callable[[list[Prediction]], list[Prediction]]

Scores = Float[np.ndarray, " units"]

_FIRST_SHARE = 0.56  # Past this share, a page looks highlighted all over.
_STEP = 0.1
_CLEARLY = 2.0  # In standard errors.


class Validator:
    def __init__(self, method: Method, dev: Encoded, target: Target, rescore: Rescore) -> None:
        self._method, self.dev, self._target, self._rescore = method, dev, target, rescore
        self._explain, self._selector = _dev_pass(method), _selector_pass(method)
        self._predictor = functools.cache(functools.partial(make_gated_predictor, method))

    def validate(
        self, stage: Stage, params: Params, extra: Extra, final: bool = True
    ) -> tuple[Extra, dict[str, float], list[Prediction]]:
        """Returns `extra` with any new threshold, and the scores and the predictions on dev.

        The search for the cheapest rate is slow, so it runs only for an epoch that may be kept.
        """
        facts: dict[str, float] = {}
        if stage.pretraining_gates:
            predict = functools.partial(self._predictor(stage.pretraining_gates), params)
            predictions = infer(predict, self.dev)
        elif self._method.calibrates:
            may_be_kept = stage is self._method.stages[-1] and (final or not stage.last)
            extra, predictions, facts = self._calibrate(params, extra, may_be_kept)
        else:
            predictions = self.explain(params, extra, self.dev)
        found = self._target.epoch_measures(self.dev.labels, logits_of(self._rescore(predictions)))
        scores = scores_of({**found, "selected": selected_share([p.mask for p in predictions])})
        return extra, scores | facts, predictions

    def explain(self, params: Params, extra: Extra, data: Encoded) -> list[Prediction]:
        """Returns the logits and the gates, as the method's `explain` gives them."""
        if self._method.calibrates and "gain" not in extra:
            return self._by_threshold(params, extra, data)[1](extra["threshold"])
        return infer(functools.partial(self._explain, params, extra), data)

    def _calibrate(
        self, params: Params, extra: Extra, searching: bool
    ) -> tuple[Extra, list[Prediction], dict[str, float]]:
        (scores, predict_under), dev = self._by_threshold(params, extra, self.dev), self.dev
        rule, rate = self._method.threshold, self._method.stages[-1].selection
        whole: list[Prediction] = []
        if rule.cost or "gain" in extra:
            everything = self._predictor(self._method.stages[0].pretraining_gates)
            whole = infer(functools.partial(everything, params), dev)

        @functools.cache
        def fit_at(threshold: np.float32) -> tuple[Extra, list[Prediction]]:
            predictions, chosen = predict_under(threshold), {**extra, "threshold": threshold}
            if "gain" not in extra:
                return chosen, predictions
            gain, shift = match_logits(logits_of(predictions), logits_of(whole))
            matched = [p._replace(logits=gain * p.logits + shift) for p in predictions]
            return chosen | {"gain": gain, "shift": shift}, matched

        def costs_at(rate: float) -> Errors:
            _, predictions = fit_at(decoding.usable_threshold(scores, rate))
            return self._errors(predictions) - self._errors(whole)

        if rule.marks:
            assert dev.gold is not None
            return *fit_at(threshold_for_gold(scores, dev.gold, dev.lengths)), {}
        facts = {}
        if rule.cost:
            first = rule.units * float(np.mean(scores == 1))  # Each text's best unit scores 1.
            limit = rule.cost if searching else np.inf
            rate = cheapest_rate(costs_at, first, rule.most, limit)
            facts = {"cost": float(costs_at(rate).mean())} if searching else {}
        return *fit_at(decoding.usable_threshold(scores, rate or rule.most)), facts

    def _errors(self, predictions: list[Prediction]) -> Errors:
        target, labels, logits = self._target, self.dev.labels, logits_of(predictions)
        return target.errors(labels, target.predict_tuned(logits, labels))

    def _by_threshold(
        self, params: Params, extra: Extra, data: Encoded
    ) -> tuple[np.ndarray, Callable[[Any], list[Prediction]]]:
        """Runs the selector once. Returns its scores, and a predictor for any threshold."""
        ungated = infer(functools.partial(self._selector, params, extra), data)
        scores = np.concatenate([p.scores for p in ungated])
        gates = np.concatenate([p.gates for p in ungated])

        def predict_under(threshold: Any) -> list[Prediction]:
            if not self._method.predict:
                chosen = {**extra, "threshold": threshold}
                return infer(functools.partial(self._explain, params, chosen), data)
            predict = functools.partial(self._predictor(), params)
            return infer_with_gates(predict, data, gates * (scores > threshold))

        return scores, predict_under


def cheapest_rate(
    costs_at: Callable[[float], Errors], first: float, most: float, limit: float
) -> float:
    """Returns the `first` rate, unless it scores clearly more than `limit` below the whole text.

    If it does, the result is the smallest rate, in steps of 10% down from `most`, that is cheap by
    a standard error, as all above it are. A small dev split would otherwise choose by luck.

    >>> def costs_at(rate):
    ...     return 1.0 * (np.arange(1000) < 50 * (rate < 0.8))
    >>> cheapest_rate(costs_at, 0.5, 1.0, 0.01), cheapest_rate(costs_at, 0.5, 1.0, 0.04)
    (0.8, 0.5)
    """

    def cost(rate: float, errors: float) -> float:
        costs = costs_at(rate)  # One more mistake counts too: a few texts that agree show little.
        return float(costs.mean() + errors * np.sqrt(costs @ costs + 1) / len(costs))

    chosen = min(first, _FIRST_SHARE, most)
    if cost(chosen, -_CLEARLY) <= limit:
        return chosen
    rates = np.arange(most, chosen, -_STEP).round(6).tolist() or [most]
    return next((a for a, b in itertools.pairwise(rates) if cost(b, 1) >= limit), rates[-1])


def match_logits(
    logits: Logits, wanted: Logits
) -> tuple[np.float32, Float[np.ndarray, " outputs"]]:
    """Returns the least-squares gain and shifts that bring the logits nearest to the wanted ones.

    The strongest phrases overshoot when they vote alone, which would spoil a rating.

    >>> gain, shift = match_logits(np.array([[0.0], [4.0]]), np.array([[1.0], [3.0]]))
    >>> float(gain), shift.tolist()
    (0.5, [1.0])
    """
    x, y = logits - logits.mean(0), wanted - wanted.mean(0)
    gain = np.clip(np.sum(x * y) / (np.sum(x * x) or 1), 0.1, 10) if x.any() else 1.0
    return np.float32(gain), (wanted - gain * logits).mean(0, dtype=np.float32)


def threshold_for_gold(scores: Scores, gold: Scores, lengths: np.ndarray) -> np.float32:
    """Returns the threshold with the best mean token F1 against gold, or 1/2 if there is none."""
    known, texts = gold >= 0, np.repeat(np.arange(len(lengths)), lengths)
    if not known.any():
        return np.float32(0.5)
    scores, gold, texts = scores[known], gold[known], texts[known]

    def f1(threshold: np.float32) -> float:
        kept = scores > threshold
        return np.sum(np.bincount(texts, kept * gold) / np.bincount(texts, kept + gold).clip(1))

    rates = np.arange(0.01, 1, 0.02)
    return max((decoding.usable_threshold(scores, rate) for rate in rates), key=f1)


def _dev_pass(method: Method) -> Callable[[Params, Extra, Batch], Output]:
    return jit(method.explain)


def _selector_pass(method: Method) -> Callable[[Params, Extra, Batch], Output]:
    """Compiles the gates with no threshold. A unit that every threshold keeps scores 1.

    The selector runs once for both extremes, and the compiler drops the unused predictor.
    """

    def select(params: Params, extra: Extra, batch: Batch) -> Output:
        def predict_under(threshold: jax.Array) -> Output:
            return method.explain(params, {**extra, "threshold": threshold}, batch)

        logits, gates, scores, *_ = jax.vmap(predict_under)(jnp.array([-jnp.inf, jnp.inf]))
        return Output(jnp.zeros_like(logits[0]), gates[0], jnp.where(gates[1] > 0, 1, scores[0]))

    return jit(select)
