"""The one deterministic pass behind metrics, explanations and the choice of checkpoint."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, VotedOutput
from jaxrat.core.precision import jit
from jaxrat.core.types import Params
from jaxrat.data.batching import Encoded, inference_batches


class Prediction(NamedTuple):
    """A method's output for one example, without padding."""

    logits: Float[np.ndarray, " classes"]
    scores: Float[np.ndarray, " units"]
    gates: Float[np.ndarray, " units"]
    votes: Float[np.ndarray, "units classes"] | None = None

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
        shown = 1.0 * batch.valid if gates is None else gates
        return Output(method.predict(params, batch, gates), shown, shown)

    return jit(predict)


def infer_under(
    predict: Callable[[Batch], Output],
    data: Encoded,
    gates: Float[np.ndarray, " words"],
    cuts: bool,
) -> list[Prediction]:
    """What `under_gates` predicts. If it `cuts` words out, they need not be read at all."""
    if not cuts:
        return infer(predict, data._replace(importance=gates))
    found = infer(predict, data.keeping(gates > 0)._replace(importance=gates[gates > 0]))
    own = np.split(gates, data.starts[1:])
    return [Prediction(p.logits, z, z) for p, z in zip(found, own, strict=True)]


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
            votes = np.array(output.votes[units]) if isinstance(output, VotedOutput) else None
            predictions[text] = Prediction(logits[row], scores, gates, votes)
    return [predictions[text] for text in range(len(predictions))]
