"""Scores a stage's weights on dev, after calibrating there if the method does."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.components import decoding
from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Stage
from jaxrat.core.parts import scores_of
from jaxrat.core.precision import jit
from jaxrat.core.targets import Target
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.highlights import selected
from jaxrat.evaluation.inference import Prediction, infer, logits_of, under_gates

Rescore = Callable[[list[Prediction]], list[Prediction]]


class Validator:
    def __init__(self, method: Method, dev: Encoded, target: Target, rescore: Rescore) -> None:
        self._method, self._dev, self._target, self._rescore = method, dev, target, rescore
        self._explain, self._selector = _dev_pass(method), _selector_pass(method)
        self._predictor = functools.cache(functools.partial(under_gates, method))

    def validate(
        self, stage: Stage, params: Params, extra: Extra
    ) -> tuple[Extra, dict[str, float], list[Prediction]]:
        if stage.pretraining_gates:
            predict = functools.partial(self._predictor(stage.pretraining_gates), params)
            predictions = infer(predict, self._dev)
        else:
            extra, predictions = self.explain(params, extra, set_threshold=True)
        found = self._target.epoch_measures(self._dev.labels, logits_of(self._rescore(predictions)))
        scores = scores_of({**found, "selected": selected([p.mask for p in predictions])})
        return extra, scores, predictions

    def explain(
        self, params: Params, extra: Extra, set_threshold: bool = False
    ) -> tuple[Extra, list[Prediction]]:
        """`extra`, and dev's logits and gates as the method's `explain` gives them.

        If it has a threshold, the selector runs once without, and the predictor reads what passes.
        """
        method, rate = self._method, self._method.stages[-1].selection
        if method.calibrates:
            ungated = infer(functools.partial(self._selector, params, extra), self._dev)
            scores = np.concatenate([p.scores for p in ungated])
            if set_threshold:
                assert rate
                extra = decoding.calibrated(extra, scores, rate)
            if method.predict:
                gates = np.concatenate([p.gates for p in ungated]) * (scores > extra["threshold"])
                predict = functools.partial(self._predictor(), params)
                return extra, infer(predict, self._dev._replace(importance=gates))
        return extra, infer(functools.partial(self._explain, params, extra), self._dev)


def _dev_pass(method: Method) -> Callable[[Params, Extra, Batch], Output]:
    return jit(method.explain)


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
