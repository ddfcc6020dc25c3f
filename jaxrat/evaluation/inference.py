"""The deterministic pass behind metrics, explanations and the choice of checkpoint.

Its results have no padding: texts of many lengths are lists of arrays.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.core.batch import Batch
from jaxrat.core.dispatch import EveryDevice, in_turn
from jaxrat.core.method import Method, Output, VotedOutput
from jaxrat.core.precision import jit
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import Encoded, inference_batches

Masks = Sequence[Bool[np.ndarray, " units"]]
Scores = Sequence[Float[np.ndarray, " units"]]

_TEXTS_AT_ONCE = 64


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


def make_gated_predictor(
    method: Method, gates_of: Callable[[Batch], Any] = lambda batch: batch.importance
) -> Callable[[Params, Batch], Output]:
    """Returns the predictor alone, under given gates: by default the batch's `importance`."""

    def predict(params: Params, batch: Batch) -> Output:
        assert method.predict
        gates = gates_of(batch)
        shown = 1.0 * batch.valid if gates is None else gates
        return Output(method.predict(params, batch, gates), shown, shown)

    return jit(predict)


def infer_with_gates(
    predict: Callable[[Batch], Output], data: Encoded, gates: Float[np.ndarray, " words"]
) -> list[Prediction]:
    """Runs a predictor from `make_gated_predictor` with these gates."""
    return infer(predict, data._replace(importance=gates))


def infer(explain: Callable[[Batch], Output], data: Encoded) -> list[Prediction]:
    """Returns one prediction for each text, in the texts' order."""
    return _predictions(functools.partial(in_turn, explain), data)


def make_parallel_infer(
    method: Method, params: Params, extra: Extra
) -> Callable[[Encoded], list[Prediction]]:
    """Returns a function like `infer` that runs a batch on each device at once."""
    explain = jit(lambda weights, batch: method.explain(weights[0], weights[1], batch))
    outputs = functools.partial(EveryDevice((params, extra)).map, explain)
    return functools.partial(_predictions, outputs)


def _predictions(outputs: Callable[[Any], Any], data: Encoded) -> list[Prediction]:
    predictions = {}
    for (texts, batch), output in outputs((each, each[1]) for each in inference_batches(data)):
        logits = output.logits.astype(np.float64)
        for row, text in enumerate(texts):
            units = row, *data.kind.unit_index(data.lengths[text], batch.sentences[row])
            scores, gates = output.scores[units].flatten(), output.gates[units].flatten()
            votes = np.array(output.votes[units]) if isinstance(output, VotedOutput) else None
            predictions[text] = Prediction(logits[row], scores, gates, votes)
    return [predictions[text] for text in range(len(predictions))]


def batched(function: Callable[..., Any], *texts: Sequence[np.ndarray], fill: int = 0) -> list[Any]:
    """Calls `function(*padded, valid=...)` on texts of similar lengths, and returns their rows."""
    lengths, results = np.array(list(map(len, texts[0]))), dict[int, Any]()
    order = np.argsort(lengths)
    for places in np.split(order, range(_TEXTS_AT_ONCE, len(order), _TEXTS_AT_ONCE)):
        padded = [_pad([rows[place] for place in places], fill) for rows in texts]
        valid = np.arange(lengths[places].max()) < lengths[places, None]
        results.update(zip(places, function(*padded, valid=valid), strict=True))
    return [results[place] for place in range(len(results))]


def _pad(rows: Sequence[np.ndarray], fill: int) -> np.ndarray:
    lengths, values = np.array(list(map(len, rows))), np.concatenate(rows)
    padded = np.full((len(rows), lengths.max(), *values.shape[1:]), fill, values.dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return padded


def top_words(scores: Float[np.ndarray, " units"], count: int) -> Bool[np.ndarray, " units"]:
    """Returns a mask of the `count` best-scored words. A tie goes to the earlier word."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[:count]] = True
    return mask
