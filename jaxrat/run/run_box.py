"""A finished run as the `BlackBox` of a trained explainer, with the gradients of its network."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import EMBEDDINGS, Answers, Copies, Importance, Output, Probe
from jaxrat.core.precision import jit
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.types import Params
from jaxrat.data.batching import Encoded, encode
from jaxrat.data.new_inputs import MAX_WORDS, example_of, join_into_words
from jaxrat.data.text.tokenizer import cut
from jaxrat.evaluation.faithfulness import probabilities_of
from jaxrat.evaluation.inference import infer
from jaxrat.run.checkpoint import Trained


class RunBox:
    """A finished run as a black box. It answers with the network's own softmax.

    The run's thresholds are taken off the logits, so that the likeliest class is the run's label.
    """

    def __init__(self, run: Trained) -> None:
        self._run, self._vocabulary = run, run.embeddings.vocabulary
        scale, _, thresholds = self.calibration = run.calibration
        if np.any(thresholds):
            self.calibration = Calibration(
                scale, run.calibration.scaled(np.array(thresholds)).tolist()
            )
        self._explain = functools.partial(jit(self._output), run.params)
        self._slopes = jit(self._saliency, static_argnames="times_input")

    def __reduce__(self) -> tuple[Any, ...]:
        return RunBox, (self._run,)

    def _output(self, params: Params, batch: Batch) -> Output:
        logits, gates, scores, *_ = self._run.method.explain(params, self._run.extra, batch)
        thresholds = jnp.broadcast_to(jnp.asarray(self._run.calibration.thresholds), logits.shape)
        return Output(logits - thresholds, gates, scores)

    def on(self, examples: Sequence[Example]) -> Probe:
        data = encode(examples, self._vocabulary)

        def ask(copies: Copies | None = None) -> Answers:
            shown = data if copies is None else self._hiding(data, examples, copies)
            return probabilities_of(infer(self._explain, shown))

        return ask

    def _hiding(self, data: Encoded, examples: Sequence[Example], copies: Copies) -> Encoded:
        """Cuts the hidden words out, as for any model, except in the papers' own benchmark.

        Chen et al. and Bai et al. define post-hoc accuracy on their CNN with zero vectors in place.
        """
        run = self._run.manifest.config.run
        if run.method == "cnn" or self._run.problem.image:
            return data.hiding(copies)
        pairs = zip(examples, copies, strict=True)
        texts = (cut(e.text, e.offsets, mask) for e, masks in pairs for mask in masks.tolist())
        shown = (example_of(text, MAX_WORDS) for text in texts)
        segmented = run.is_user_data and run.segment_words
        return encode(list(map(join_into_words, shown) if segmented else shown), self._vocabulary)

    def saliency(self, examples: Sequence[Example], times_input: bool) -> Importance:
        slopes = functools.partial(self._slopes, self._run.params, times_input=times_input)
        return [found.scores for found in infer(slopes, encode(examples, self._vocabulary))]

    def _saliency(self, params: Params, batch: Batch, times_input: bool) -> Output:
        of_pixels, packing = self._run.problem.image is not None, batch.packing
        ids = packing.pack(batch.ids)
        # A transformer's batch has a cell for each piece, however many a word may have.
        most = packing.sources.size if self._vocabulary.by_piece else ids.size
        (places,) = jnp.nonzero(ids.ravel() > 0, size=most, fill_value=ids.size)
        pieces = None if of_pixels else params[EMBEDDINGS][ids.ravel()[places]]
        inputs = (batch.ids - 1) / 255 if pieces is None else pieces.astype(jnp.float32)

        def log_odds(inputs: Array) -> tuple[Float[Array, ""], Array]:
            """Of the predicted class. Its probability has the same slope, until that underflows."""
            own, shown = params, batch._replace(ids=255 * inputs + 1)
            if not of_pixels:  # Each piece of the batch gets a row of its own in the table.
                rows = ids.ravel().at[places].set(1 + jnp.arange(most)).reshape(ids.shape)
                table = jnp.pad(inputs, [(1, 0), (0, 0)])
                own, shown = params | {EMBEDDINGS: table}, batch._replace(ids=packing.unpack(rows))
            logits = self._output(own, shown).logits
            predicted = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1], dtype=bool)
            odds = logits.sum(-1, where=predicted) - jax.nn.logsumexp(logits, -1, where=~predicted)
            return odds.sum(), logits

        slopes, logits = jax.grad(log_odds, has_aux=True)(inputs)
        sizes = jnp.abs(slopes * inputs if times_input else slopes).sum(-1)
        if not of_pixels:
            sizes = jnp.zeros(ids.size).at[places].set(sizes).reshape(ids.shape).sum(-1)
            sizes = packing.unpack(sizes)
        return Output(logits, sizes, sizes)
