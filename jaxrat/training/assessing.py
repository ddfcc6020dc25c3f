"""Scores a stage's weights on dev, after calibrating there if the method does."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxrat.batch import Batch
from jaxrat.data.batching import Encoded
from jaxrat.evaluation import metrics
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.methods.base import Extra, Method, Output, Params, Stage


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
        self._scores_pass = _scores_pass(method)

    def predict(self, stage: Stage, params: Params, extra: Extra) -> list[Prediction]:
        return infer(functools.partial(self._passes[stage.name], params, extra), self._dev)

    def assess(self, stage: Stage, params: Params, extra: Extra) -> tuple[Extra, dict[str, float]]:
        if self._method.calibrate and not stage.rehearsal:
            scored = infer(functools.partial(self._scores_pass, params, extra), self._dev)
            extra = self._method.calibrate(extra, np.concatenate([p.scores for p in scored]))
        predictions = self._judge(self.predict(stage, params, extra))
        return extra, metrics.progress_scores(self._dev, predictions, self._balanced)


def _dev_pass(method: Method, stage: Stage) -> Callable[[Params, Extra, Batch], Output]:
    def rehearse(params: Params, extra: Extra, batch: Batch) -> Output:
        assert stage.rehearsal and method.predict
        gates = stage.rehearsal(batch)
        return Output(method.predict(params, batch, gates), gates, gates)

    return jax.jit(rehearse if stage.rehearsal else method.explain)


def _scores_pass(method: Method) -> Callable[[Params, Extra, Batch], Output]:
    """The compiler drops the predictor, since nothing here depends on it."""

    def score(params: Params, extra: Extra, batch: Batch) -> Output:
        logits, _, scores = method.explain(params, extra, batch)
        return Output(jax.numpy.zeros_like(logits), scores, scores)

    return jax.jit(score)
