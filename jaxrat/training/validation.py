"""Scores a stage's weights on dev, after calibrating there if the method does."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Stage
from jaxrat.core.parts import scores_of
from jaxrat.core.precision import jit
from jaxrat.core.targets import Target
from jaxrat.core.targets.base import Errors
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
from jaxrat.training import thresholds

Rescore = Callable[[list[Prediction]], list[Prediction]]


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
            gain, shift = thresholds.match_logits(logits_of(predictions), logits_of(whole))
            matched = [p._replace(logits=gain * p.logits + shift) for p in predictions]
            return chosen | {"gain": gain, "shift": shift}, matched

        def costs_at(rate: float) -> Errors:
            _, predictions = fit_at(decoding.usable_threshold(scores, rate))
            return self._errors(predictions) - self._errors(whole)

        if rule.marks:
            assert dev.marks is not None
            return *fit_at(thresholds.like_marks(scores, dev.marks, dev.lengths)), {}
        facts = {}
        if rule.cost:
            first = rule.units * float(np.mean(scores == 1))  # Each text's best unit scores 1.
            limit = rule.cost if searching else np.inf
            rate = thresholds.cheapest_rate(costs_at, first, rule.most, limit)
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
