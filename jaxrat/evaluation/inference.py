"""The one deterministic pass behind metrics, explanations and the choice of checkpoint."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output
from jaxrat.core.precision import jit
from jaxrat.core.types import Params
from jaxrat.data.batching import Encoded, inference_batches


class Prediction(NamedTuple):
    """A method's output for one example, without padding."""

    logits: Float[np.ndarray, " classes"]
    scores: Float[np.ndarray, " units"]
    gates: Float[np.ndarray, " units"]

    @property
    def mask(self) -> Bool[np.ndarray, " units"]:
        return self.gates > 0

    @property
    def label(self) -> int:
        return int(self.logits.argmax())


def logits_of(predictions: Sequence[Prediction]) -> Float[np.ndarray, "texts classes"]:
    return np.array([prediction.logits for prediction in predictions])


def drops_any(predictions: Sequence[Prediction]) -> bool:
    """Whether any mask leaves a unit out."""
    return not all(prediction.mask.all() for prediction in predictions)


def under_gates(
    method: Method, gates_of: Callable[[Batch], Any] = lambda batch: batch.importance
) -> Callable[[Params, Batch], Output]:
    """The predictor alone, under given gates. By default they are the batch's `importance`."""

    def predict(params: Params, batch: Batch) -> Output:
        assert method.predict
        gates = gates_of(batch)
        return Output(method.predict(params, batch, gates), gates, gates)

    return jit(predict)


def infer(explain: Callable[[Batch], Output], data: Encoded) -> list[Prediction]:
    """One prediction a text, in the texts' order."""
    predictions = {}
    started = ((texts, batch, explain(batch)) for texts, batch in inference_batches(data))
    # One batch ahead, so that the device works while the host packs and unpacks.
    for (texts, batch, pending), _ in itertools.pairwise(itertools.chain[Any](started, [None])):
        output = jax.device_get(pending)
        logits = output.logits.astype(np.float64)
        for row, text in enumerate(texts):
            units = row, *data.kind.own_units(data.lengths[text], batch.sentences[row])
            scores, gates = output.scores[units].flatten(), output.gates[units].flatten()
            predictions[text] = Prediction(logits[row], scores, gates)
    return [predictions[text] for text in range(len(predictions))]
