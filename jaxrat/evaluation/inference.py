"""The one deterministic pass behind metrics, explanations and the choice of checkpoint."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxrat.batch import Batch
from jaxrat.data.batching import Encoded, inference_batches
from jaxrat.methods.base import Output


class Prediction(NamedTuple):
    log_probabilities: Float[np.ndarray, " classes"]
    scores: Float[np.ndarray, " units"]
    mask: Bool[np.ndarray, " units"]

    @property
    def label(self) -> int:
        return int(self.log_probabilities.argmax())


def infer(explain: Callable[[Batch], Output], data: Encoded) -> list[Prediction]:
    """One prediction a text, in the texts' order."""
    predictions = {}
    for texts, batch in inference_batches(data):
        output = jax.device_get(explain(batch))
        logits = output.logits.astype(np.float64)
        with np.errstate(invalid="ignore"):  # A diverged model is the trainer's to report.
            log_probabilities = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
        for row, text in enumerate(texts):
            units = np.s_[row, : data.lengths[text]]
            predictions[text] = Prediction(
                log_probabilities[row], output.scores[units].copy(), output.gates[units] > 0
            )
    return [predictions[text] for text in range(len(predictions))]
