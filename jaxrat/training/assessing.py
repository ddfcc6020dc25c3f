"""Scores a stage's weights on dev, after calibrating there if the method does."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.components import decoding
from jaxrat.core.batch import Batch
from jaxrat.core.method import Extra, Method, Output, Params, Stage
from jaxrat.core.precision import jit
from jaxrat.data.batching import Encoded
from jaxrat.evaluation import metrics
from jaxrat.evaluation.calibration import Calibration, fit
from jaxrat.evaluation.inference import Prediction, infer, under_gates


class Assessor:
    def __init__(
        self,
        method: Method,
        dev: Encoded,
        balanced: bool,
        judge: Callable[[list[Prediction]], list[Prediction]],
    ) -> None:
        self._method, self._dev, self._balanced, self._judge = method, dev, balanced, judge
        self._passes = {stage.name: _dev_pass(method, stage) for stage in method.stages}
        self._selector, self._predictor = _selector_pass(method), under_gates(method)

    def predict(self, stage: Stage, params: Params, extra: Extra) -> list[Prediction]:
        return infer(functools.partial(self._passes[stage.name], params, extra), self._dev)

    def assess(
        self, stage: Stage, params: Params, extra: Extra
    ) -> tuple[Extra, dict[str, float], list[Prediction]]:
        if self._method.calibrates and not stage.pretraining_gates:
            extra, predictions = self._calibrated(stage, params, extra)
        else:
            predictions = self.predict(stage, params, extra)
        scores = metrics.progress_scores(self._dev, self._judge(predictions), self._balanced)
        return extra, scores, predictions

    def calibration(self, predictions: list[Prediction], train: Encoded) -> Calibration:
        """Ratings have no probabilities, and an explainer's are its black box's."""
        if train.labels.ndim == 2 or train.answers is not None:
            return Calibration()
        logits = np.array([prediction.logits for prediction in predictions])
        counts = np.bincount(train.labels, minlength=logits.shape[1])
        return fit(logits, self._dev.labels, counts, with_bias=self._balanced)

    def _calibrated(
        self, stage: Stage, params: Params, extra: Extra
    ) -> tuple[Extra, list[Prediction]]:
        """The selector runs once, with no threshold. The predictor then reads what passes one."""
        rate = self._method.stages[-1].selection
        assert rate
        selected = infer(functools.partial(self._selector, params, extra), self._dev)
        scores = np.concatenate([p.scores for p in selected])
        extra = decoding.calibrated(extra, scores, rate)
        if not self._method.predict:
            return extra, self.predict(stage, params, extra)
        gates = np.concatenate([p.gates for p in selected]) * (scores > extra["threshold"])
        predict = functools.partial(self._predictor, params)
        return extra, infer(predict, self._dev._replace(importance=gates))


def _dev_pass(method: Method, stage: Stage) -> Callable[[Params, Extra, Batch], Output]:
    def pretrained(params: Params, extra: Extra, batch: Batch) -> Output:
        assert stage.pretraining_gates and method.predict
        gates = stage.pretraining_gates(batch)
        return Output(method.predict(params, batch, gates), gates, gates)

    return jit(pretrained if stage.pretraining_gates else method.explain)


def _selector_pass(method: Method) -> Callable[[Params, Extra, Batch], Output]:
    """The gates with no threshold. A unit that every threshold keeps gets the top score, of 1.

    The selector runs once for both, and the compiler drops the predictor, which nothing needs.
    """

    def select(params: Params, extra: Extra, batch: Batch) -> Output:
        def under(threshold: jax.Array) -> Output:
            return method.explain(params, {**extra, "threshold": threshold}, batch)

        logits, gates, scores = jax.vmap(under)(jnp.array([-jnp.inf, jnp.inf]))
        return Output(jnp.zeros_like(logits[0]), gates[0], jnp.where(gates[1] > 0, 1, scores[0]))

    return jit(select)
