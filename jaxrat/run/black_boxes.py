"""The models that a post-hoc method can explain: a finished run, or a Python function.

Both hide a unit in place. A pixel becomes its mean, and a word a zero vector or spaces. For a
Hugging Face model, a word is cut out, since its tokenizer may read spaces.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import EMBEDDINGS, Answers, Copies, Importance, Output, Probe
from jaxrat.core.precision import jit
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.types import Params
from jaxrat.data.batching import encode
from jaxrat.data.new_texts import chunks
from jaxrat.data.text.cutting import cut
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation.faithfulness import probabilities_of
from jaxrat.evaluation.inference import infer
from jaxrat.pretrained.classifier import Classifier, outputs_of
from jaxrat.run.checkpoint import Trained

_AT_ONCE = 1024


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
            shown = data if copies is None else data.hiding(copies)
            return probabilities_of(infer(self._explain, shown))

        return ask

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


class PretrainedFunction:
    """A Hugging Face classifier, as a function from texts to probabilities."""

    def __init__(self, name: str) -> None:
        self._name, self._network = name, Classifier(name.removeprefix("hf:"))
        self.classes_, self._warned = self._network.labels, False
        if self._network.label_type != "class":
            raise JaxratError(
                f"`black_box` is {name}, which does not give each text one class. Explain it with "
                f"`model={name!r}`, which needs no training."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return PretrainedFunction, (self._name,)

    def __call__(self, texts: Sequence[str]) -> Answers:
        pieces = [self._network.reader.encode([text]) for text in texts]
        if long := next((t for t, own in zip(texts, pieces, strict=True) if own.truncated), None):
            self._warn_once(long)
        return outputs_of(self._network.logits(pieces), "class")

    def labelled(self, texts: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
        return self.classes_, [c for each in chunks(texts) for c in self(each).argmax(-1).tolist()]

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"{self._name} reads only {self._network.reader.longest:,} word pieces of a "
                f"long text, such as the one that begins {text[:30]!r}."
            )


class FunctionBox:
    """`function` gets a list of strings, or an array of images with levels from 0 to 1.

    `columns` are where it gives each of the `labels`.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        labels: Sequence[str],
        columns: Sequence[int],
        means: Float[np.ndarray, "units channels"],
    ) -> None:
        self._function, self._columns, self._means = function, columns, means
        self._order = [labels[label] for label in np.argsort(columns)]

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))  # The function may be a lambda.

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def on(self, examples: Sequence[Example]) -> Probe:
        def ask(copies: Copies | None = None) -> Answers:
            inputs, answers = self._inputs(examples, copies), []
            while chunk := list(itertools.islice(inputs, _AT_ONCE)):
                answers.append(self._call(chunk if isinstance(chunk[0], str) else np.stack(chunk)))
            return np.concatenate(answers)

        return ask

    def saliency(self, examples: Sequence[Example], times_input: bool) -> Importance:
        raise JaxratError("The black box is a plain function, which has no gradients.")

    def _inputs(self, examples: Sequence[Example], copies: Copies | None) -> Iterator[Any]:
        for number, example in enumerate(examples):
            masks = np.ones((1, example.size), bool) if copies is None else copies[number]
            if example.pixels is None:
                hide = _cut if isinstance(self._function, PretrainedFunction) else _blanked
                yield from (hide(example, mask) for mask in masks)
                continue
            shape, levels = example.pixels.shape, example.pixels.reshape(example.size, -1) / 255
            shown = np.where(masks[..., None], levels, self._means).astype(np.float32)
            yield from shown.reshape(-1, *(shape[:2] if shape[2] == 1 else shape))

    def _call(self, inputs: Any) -> Answers:
        try:
            returned = self._function(inputs)
        except Exception as error:
            given = "a list of strings" if isinstance(inputs, list) else f"an array {inputs.shape}"
            raise JaxratError(
                f"The black box failed on {given}: {type(error).__name__}: {error}"
            ) from error
        return _checked(returned, len(inputs), self._order)[:, self._columns]


def _cut(example: Example, mask: Bool[np.ndarray, " units"]) -> str:
    return cut(example.text, example.offsets, mask.tolist())


def _blanked(example: Example, mask: Bool[np.ndarray, " units"]) -> str:
    if mask.all():
        return example.text
    letters = list(example.text)
    for start, end in itertools.compress(example.offsets, ~mask):
        letters[start:end] = " " * (end - start)
    return "".join(letters)


def _checked(returned: Any, count: int, labels: Sequence[str]) -> Answers:
    def refuse(problem: str) -> JaxratError:
        return JaxratError(
            f"The black box returned {problem}. It must give each input a row of probabilities "
            f"that sum to 1, in this order: {', '.join(labels)}."
        )

    try:
        answers = np.asarray(returned, float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise refuse(f"a {type(returned).__name__} that is not a table of numbers") from error
    if answers.shape != (count, len(labels)):
        raise refuse(f"the shape {answers.shape} where {(count, len(labels))} was expected")
    if not np.isfinite(answers).all():
        raise refuse("NaN" if np.isnan(answers).any() else "an infinity")
    totals = answers.sum(-1, keepdims=True)
    # Half precision misses 1 by less than this.
    if (wrong := (answers < 0).any(-1) | (np.abs(totals[:, 0] - 1) > 0.01)).any():
        row = ", ".join(f"{value:.3g}" for value in answers[wrong.argmax()][:8])
        raise refuse(f"rows that are not probabilities, such as [{row}]")
    return answers / totals
