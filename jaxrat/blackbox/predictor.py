"""The interface through which explainers ask a model about texts and their copies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.blackbox.units import Kept, Scores, Sides, SplitText
from jaxrat.data.new_inputs import chunks
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.table import format_list
from jaxrat.errors import JaxratError
from jaxrat.objectives.divergences import class_log_odds, log_odds

Masks = Bool[np.ndarray, "copies units"]

LABEL_TYPES = ("class", "multi", "number")

Outputs = Float[np.ndarray, "texts labels"]


class Answers(NamedTuple):
    """A model's probabilities or numbers, and which labels it gives each text."""

    outputs: Outputs
    given: Bool[np.ndarray, "texts labels"]


class WrappedModel(ABC):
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
            f"{format_list(self.labels, 30)}. Give one of those."
        )

    def reading(self, words: SplitText) -> tuple[SplitText, Sides]:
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
                f"{format_list(self.labels, 30)}. Leave it out."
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


class Question(NamedTuple):
    """A text whose `units` are to be scored for the `target` label.

    `outputs` and `given` are the model's answer on the whole text. A method that samples copies
    may ask about `queries` of them, if that is not None.
    """

    units: SplitText
    outputs: Float[np.ndarray, " labels"]
    given: Bool[np.ndarray, " labels"]
    target: int
    queries: int | None = None

    @property
    def sign(self) -> int:
        """The sign of a score that supports the answer: -1 if the target is not given."""
        return 1 if self.given[self.target] else -1


class Found(NamedTuple):
    """A method's scores, and any of a `SignedExplanation`'s masks that the method fills in."""

    scores: Scores
    needed: Kept | None = None
    flip: Kept | None = None
    keep: Kept | None = None


def outputs_on(
    model: WrappedModel, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Float[np.ndarray, "copies labels"]]:
    """Yields, for each question, the model's outputs on the copies that its masks keep."""
    outputs, rows = _ask_about_copies(model.outputs, questions, masks)
    return (outputs[each] for each in rows)


def answers_on(
    model: WrappedModel, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Answers]:
    """Yields the same as `outputs_on`, with the labels that the model gives."""
    (outputs, given), rows = _ask_about_copies(model.answers, questions, masks)
    return (Answers(outputs[each], given[each]) for each in rows)


def log_odds_on(
    model: WrappedModel, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Float[np.ndarray, " copies"]]:
    targets = (question.target for question in questions)
    return map(model.log_odds, outputs_on(model, questions, masks), targets)


def cut_one_by_one(
    model: WrappedModel, questions: Sequence[Question], tested: Sequence[Kept]
) -> Iterator[tuple[Scores, Kept]]:
    """Cuts each `tested` unit alone. Yields the falls in log-odds, and which flip the answer."""
    masks = (np.flatnonzero(each)[:, None] != np.arange(len(each)) for each in tested)
    for question, chosen, (outputs, given) in zip(
        questions, tested, answers_on(model, questions, masks), strict=True
    ):
        values = model.log_odds(np.vstack([question.outputs, outputs]), question.target)
        falls, flips = np.zeros(len(chosen)), np.zeros(len(chosen), bool)
        falls[chosen] = values[0] - values[1:]
        flips[chosen] = given[:, question.target] != question.given[question.target]
        yield falls, flips


def find_needed_units(
    model: WrappedModel, questions: Sequence[Question], found: Sequence[Found]
) -> list[Found]:
    """Cuts each unit that scores against the answer, and records those that flip it."""
    if model.label_type == "number":
        return list(found)
    against = [q.sign * each.scores < 0 for q, each in zip(questions, found, strict=True)]
    tests = zip(found, cut_one_by_one(model, questions, against), strict=True)
    return [each._replace(needed=flips) for each, (_, flips) in tests]


def _ask_about_copies(
    ask: Callable[[Iterator[Sides]], Any], questions: Sequence[Question], masks: Iterable[Masks]
) -> tuple[Any, list[Int[np.ndarray, " copies"]]]:
    """Returns the model's replies on all the copies, and each question's rows in them.

    Texts share batches, and a text's labels share its copies, so that no copy is asked about twice.
    """
    known: dict[tuple[int, bytes], int] = {}
    rows = []

    def new_copies() -> Iterator[Sides]:
        for question, copies in zip(questions, masks, strict=True):
            places = []
            for mask, bits in zip(copies, np.packbits(copies, -1), strict=True):
                if (key := (id(question.units), bits.tobytes())) not in known:
                    known[key] = len(known)
                    yield question.units.copy_with(mask)
                places.append(known[key])
            rows.append(np.array(places, int))

    return ask(new_copies()), rows
