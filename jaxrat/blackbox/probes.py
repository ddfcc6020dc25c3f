"""Wraps a `Predictor` as the `BlackBox` from which a trained explainer learns."""

from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
from jaxtyping import Float

from jaxrat.blackbox.functions import Estimator, Function
from jaxrat.blackbox.hugging_face import Pretrained
from jaxrat.blackbox.predictor import Predictor
from jaxrat.core.examples import Example
from jaxrat.core.method import Answers, Copies, Importance, Probe
from jaxrat.data.text.cutting import cut
from jaxrat.errors import JaxratError, warn


class PredictorBox:
    """A black box that hides a word by cutting it out, and a pixel by giving it its `means`.

    Pixel levels are from 0 to 1. `columns` are where the model gives each of the task's `labels`.
    """

    def __init__(
        self,
        model: Predictor,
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
        """Answers on whole inputs. The model must give its likeliest class, which is explained."""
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
