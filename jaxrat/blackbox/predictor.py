"""The interface through which explainers ask a model for its outputs and its labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrat.blackbox.units import Sides, Units
from jaxrat.data.new_texts import chunks
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.table import listed
from jaxrat.errors import JaxratError
from jaxrat.objectives.divergences import class_log_odds, log_odds

LABEL_TYPES = ("class", "multi", "number")

Outputs = Float[np.ndarray, "texts labels"]


class Answers(NamedTuple):
    """A model's probabilities or numbers, and which labels it gives each text."""

    outputs: Outputs
    given: Bool[np.ndarray, "texts labels"]


class Predictor(ABC):
    """The base of all wrapped models. A subclass defines `_outputs`, and may override `_answers`.

    Attributes:
        name: What messages call the model.
        labels: The names of its outputs. A function without names gets numbers when first asked.
        classes: The names that the model itself gives its outputs, if it has any.
        label_type: One of `LABEL_TYPES`.
        commit: The commit of a model from the Hugging Face Hub.
        paired: Whether it reads pairs, or None if it reads both pairs and single texts.
        columns: The columns of the table that it was trained on.
    """

    name: str
    labels: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    label_type: str = "class"
    commit: str | None = None
    paired: bool | None = None
    columns = Columns()

    def outputs(self, inputs: Iterable[Any]) -> Outputs:
        """Returns the outputs, asking in batches so that the inputs need not all exist at once."""
        found = [self._require_finite(self._outputs(batch), batch) for batch in chunks(inputs)]
        return np.concatenate(found) if found else np.zeros((0, len(self.labels)))

    def answers(self, inputs: Iterable[Any]) -> Answers:
        """Returns the outputs and the labels that the model gives, which may take a second call."""
        found = []
        for batch in chunks(inputs):
            outputs, given = self._answers(batch)
            found.append((self._require_finite(outputs, batch), given))
        none = np.zeros((0, len(self.labels)))
        return Answers(*map(np.concatenate, zip(*found or [(none, none > 0)], strict=True)))

    def log_odds(self, outputs: Outputs, target: int) -> Float[np.ndarray, " texts"]:
        """Returns the `target` label's log-odds, or its value if the model gives numbers."""
        if self.label_type == "class":
            return class_log_odds(outputs, target)
        chosen = outputs[:, target]
        return chosen if self.label_type == "number" else log_odds(chosen, 1 - chosen)

    def label_index(self, label: object) -> int:
        """Finds a label by its name in any case, or by its index if no name is numeric."""
        name = str(label).strip()
        for key in (str, str.casefold, lambda name: name.removesuffix(".0")):
            if (known := list(map(key, self.labels))).count(key(name)) == 1:
                return known.index(key(name))
        numbered = any(each.lstrip("-+")[:1].isdecimal() for each in self.labels)
        if name.isdecimal() and int(name) < len(self.labels) and not numbered:
            return int(name)
        raise JaxratError(
            f"`target_label` is {name!r}, but the labels of {self.name} are: "
            f"{listed(self.labels, 30)}. Give one of those."
        )

    def reading(self, words: Units) -> tuple[Units, Sides]:
        """Returns the words that the model reads, and the input to give it for the whole text."""
        return words, words.sides

    def rename(self, labels: Sequence[str]) -> None:
        """Takes the user's names for the outputs, unless they contradict the model's."""
        if self.labels and len(labels) != len(self.labels):
            raise JaxratError(
                f"`labels` has {len(labels)} names, but {self.name} has {len(self.labels)} outputs."
            )
        folded = [[name.casefold() for name in each] for each in (labels, self.labels)]
        if folded[0] != folded[1] and sorted(folded[0]) == sorted(folded[1]):
            raise JaxratError(
                f"`labels` would swap the labels of {self.name}, whose order is: "
                f"{listed(self.labels, 30)}. Leave it out."
            )
        self.labels = tuple(labels)

    @abstractmethod
    def _outputs(self, batch: list[Any]) -> Outputs: ...

    def _answers(self, batch: list[Any]) -> Answers:
        outputs = self._outputs(batch)
        if self.label_type == "class":
            return Answers(outputs, np.arange(outputs.shape[1]) == outputs.argmax(-1)[:, None])
        return Answers(outputs, (outputs > 0.5) | (self.label_type == "number"))

    def _require_finite(self, outputs: Outputs, batch: Sequence[Any]) -> Outputs:
        if (wrong := ~np.isfinite(outputs).all(-1)).any():
            given = batch[wrong.argmax()]
            where = repr(" ".join(given)[:60]) if isinstance(given, tuple) else "an image"
            raise JaxratError(
                f"{self.name} returned NaN or an infinity for {where}, so it cannot be explained. "
                "It must answer on any input, even one with all its words cut out."
            )
        return outputs
