"""Wraps a function or a run as a trained explainer's `BlackBox`, and orders its classes."""

import csv
import functools
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.blackbox.functions import Estimator, Function
from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import EMBEDDINGS, Answers, Copies, Importance, Output, Probe
from jaxrat.core.precision import jit
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.types import Params
from jaxrat.data.batching import Encoded, encode
from jaxrat.data.new_inputs import MAX_WORDS, example_of, join_into_words
from jaxrat.data.text.tokenizer import cut
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation.faithfulness import probabilities_of
from jaxrat.evaluation.inference import infer
from jaxrat.evaluation.trained import Trained

_GAIN = 0.15  # A better order must raise the mean AUC of the classes that move by this much.
_STANDARD_ERRORS = 3


class PredictorBox:
    """A black box that hides a word by cutting it out, and a pixel by giving it its `means`.

    Pixel levels are from 0 to 1. `columns` are where the model gives each of the task's `labels`.
    """

    def __init__(
        self,
        model: WrappedModel,
        labels: Sequence[str],
        columns: Sequence[int],
        means: Float[np.ndarray, "units channels"],
    ) -> None:
        self._model, self._columns, self._means, self._warned = model, columns, means, False
        order = tuple(labels[label] for label in np.argsort(columns))
        if isinstance(model, Function):
            model.labels = order
            model.advice = f"Each row must sum to 1, in this order: {', '.join(order)}."
        elif len(model.labels) != len(order):
            raise JaxratError(
                f"{model.name} has {len(model.labels)} classes, but the task has {len(order)}."
            )

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))  # The function may be a lambda.

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def on(self, examples: Sequence[Example]) -> Probe:
        def ask(copies: Copies | None = None) -> Answers:
            inputs = self._inputs(examples, copies)
            found = self._model.outputs(inputs) if copies else self._answer_whole(list(inputs))
            return (found / found.sum(-1, keepdims=True))[:, self._columns]

        return ask

    def saliency(self, examples: Sequence[Example], times_input: bool) -> Importance:
        raise JaxratError("The black box is a plain function, which has no gradients.")

    def _answer_whole(self, inputs: list[Any]) -> Answers:
        """Returns outputs on unmasked inputs. Refuses a model that does not predict its argmax."""
        model = self._model
        if isinstance(model, Pretrained) and not self._warned:
            self._warn_of_long_text(model, inputs)
        outputs, given = model.answers(inputs)
        likeliest = outputs.max(-1, where=given, initial=0) == outputs.max(-1)
        if isinstance(model, Estimator) and not likeliest.all():
            raise JaxratError(
                "The black box does not always predict its likeliest class, which is what a "
                "trained explainer explains. Give it to jaxrat.explainer, which follows its "
                "predict, or give a plain function that returns its probabilities."
            )
        return outputs

    def _warn_of_long_text(self, model: Pretrained, inputs: Sequence[Any]) -> None:
        reader = model.network.reader
        if long := next((sides for sides in inputs if reader.encode(sides).truncated), None):
            self._warned = True
            warn(
                f"{model.name} reads only {reader.longest:,} word pieces of a long text, such as "
                f"the one that begins {long[0][:30]!r}."
            )

    def _inputs(self, examples: Sequence[Example], copies: Copies | None) -> Iterator[Any]:
        for number, example in enumerate(examples):
            masks = np.ones((1, example.size), bool) if copies is None else copies[number]
            if example.pixels is None:
                yield from ((cut(example.text, example.offsets, m),) for m in masks.tolist())
                continue
            shape, levels = example.pixels.shape, example.pixels.reshape(example.size, -1) / 255
            shown = np.where(masks[..., None], levels, self._means).astype(np.float32)
            yield from shown.reshape(-1, *(shape[:2] if shape[2] == 1 else shape))


class RunBox:
    """A finished run as a black box, with gradients. It answers with the uncalibrated softmax.

    The run's thresholds are taken off the logits, so that the likeliest class is the run's label.
    """

    def __init__(self, run: Trained) -> None:
        self._run, self._vocabulary = run, run.vocabulary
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
            shown = data if copies is None else self._hide_words(data, examples, copies)
            return probabilities_of(infer(self._explain, shown))

        return ask

    def _hide_words(self, data: Encoded, examples: Sequence[Example], copies: Copies) -> Encoded:
        """Cuts the hidden words out, as for any model, except in the papers' own benchmark.

        Chen et al. and Bai et al. define post-hoc accuracy on their CNN with zero vectors in place.
        """
        run = self._run.config.run
        if run.method == "cnn" or self._run.problem.image:
            return data.hide_words(copies)
        pairs = zip(examples, copies, strict=True)
        texts = (cut(e.text, e.offsets, mask) for e, masks in pairs for mask in masks.tolist())
        shown = (example_of(text, MAX_WORDS) for text in texts)
        segmented = run.is_user_data and run.segment_words
        return encode(list(map(join_into_words, shown) if segmented else shown), self._vocabulary)

    def saliency(self, examples: Sequence[Example], times_input: bool) -> Importance:
        slopes = functools.partial(self._slopes, self._run.params, times_input=times_input)
        return [found.scores for found in infer(slopes, encode(examples, self._vocabulary))]

    def _saliency(self, params: Params, batch: Batch, times_input: bool) -> Output:
        is_image, packing = self._run.problem.image is not None, batch.packing
        ids = packing.pack(batch.ids)
        # A transformer's batch has a cell for each piece, however many a word may have.
        most = packing.sources.size if self._vocabulary.by_piece else ids.size
        (places,) = jnp.nonzero(ids.ravel() > 0, size=most, fill_value=ids.size)
        pieces = None if is_image else params[EMBEDDINGS][ids.ravel()[places]]
        inputs = (batch.ids - 1) / 255 if pieces is None else pieces.astype(jnp.float32)

        def log_odds(inputs: Array) -> tuple[Float[Array, ""], Array]:
            """Returns the predicted class's log odds, whose slope cannot underflow."""
            weights, shown = params, batch._replace(ids=255 * inputs + 1)
            if not is_image:  # Each piece of the batch gets a separate row in the table.
                rows = ids.ravel().at[places].set(1 + jnp.arange(most)).reshape(ids.shape)
                table = jnp.pad(inputs, [(1, 0), (0, 0)])
                weights, shown = (
                    params | {EMBEDDINGS: table},
                    batch._replace(ids=packing.unpack(rows)),
                )
            logits = self._output(weights, shown).logits
            predicted = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1], dtype=bool)
            odds = logits.sum(-1, where=predicted) - jax.nn.logsumexp(logits, -1, where=~predicted)
            return odds.sum(), logits

        slopes, logits = jax.grad(log_odds, has_aux=True)(inputs)
        sizes = jnp.abs(slopes * inputs if times_input else slopes).sum(-1)
        if not is_image:
            sizes = jnp.zeros(ids.size).at[places].set(sizes).reshape(ids.shape).sum(-1)
            sizes = packing.unpack(sizes)
        return Output(logits, sizes, sizes)


def as_setting(names: Iterable[Any]) -> str:
    """Returns the names as one line of CSV, since a name may hold a comma.

    >>> as_setting(["good", "so, so", 3])
    'good,"so, so",3'
    """
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def columns_of(setting: str | None, labels: Sequence[str]) -> list[int]:
    """Returns each class's column. Without a setting, the columns are in the order of `labels`."""
    if setting is None:
        return list(range(len(labels)))
    columns = _match_names(next(csv.reader([setting], skipinitialspace=True)), labels)
    if columns is None:
        raise JaxratError(
            f"`black_box_classes` is {setting}, but must name each of the task's classes once, in "
            f"the black box's order: {as_setting(labels)}."
        )
    return columns


def declared_order(classes: Sequence[str], labels: Sequence[str]) -> str | None:
    """Returns the model's order of `classes` as a setting, or None if they are not the task's."""
    columns = _match_names(classes, labels)
    return as_setting(labels[label] for label in np.argsort(columns)) if columns else None


def refuse_other_names(names: Sequence[str], labels: Sequence[str]) -> None:
    if names and _match_names(names, labels) is None:
        raise JaxratError(
            f"This black box has the classes {as_setting(names)}, but the explainer was trained on "
            f"one with {as_setting(labels)}. Give the black box that it was trained on."
        )


def better_order(
    labels: Int[np.ndarray, " examples"], answers: Float[np.ndarray, "examples classes"]
) -> Int[np.ndarray, " classes"] | None:
    """Returns the class that each column seems to stand for, or None if the given order fits.

    The fit is the AUC, since on uneven classes a model may always give one answer, yet rank well.

    >>> better_order(np.arange(30) % 3, np.eye(3)[(np.arange(30) + 1) % 3]).tolist()
    [2, 0, 1]
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    examples, classes = answers.shape
    members = labels[:, None] == np.arange(classes)
    pairs = np.maximum(members.sum(0) * (~members).sum(0), 1)
    # The AUC less 0.5 of every column for every class at once, by Mann and Whitney's rank sum.
    leads = (rankdata(answers, axis=0) - (examples + 1) / 2).T @ members / pairs
    _, meant = linear_sum_assignment(leads + 1e-9 * np.eye(classes), maximize=True)
    (moved,) = np.nonzero(meant != np.arange(classes))
    if not moved.size:
        return None
    better, current = leads[moved, meant[moved]], leads[moved, moved]
    standard_error = np.sqrt((examples + 1) / (12 * pairs[meant[moved]]))
    clear = np.mean(better / standard_error) > _STANDARD_ERRORS
    return meant if clear and np.mean(better - current) > _GAIN else None


def _match_names(names: Sequence[Any], labels: Sequence[str]) -> list[int] | None:
    """Returns each label's index in `names`, matching as typed, or in any case, or as numbers."""
    for key in (str, lambda name: " ".join(str(name).casefold().split()), float):
        try:
            theirs, ours = list(map(key, names)), list(map(key, labels))
        except (TypeError, ValueError):
            continue
        if len(theirs) == len(set(ours)) == len(ours) and set(theirs) == set(ours):
            return list(map(theirs.index, ours))
    return None
