"""What an explainer needs of a model, from a Hugging Face model, a run or a function."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

import jaxrat
from jaxrat.attribution.words import Sides, Words
from jaxrat.core import files
from jaxrat.core.functions import FUNCTION, function_named
from jaxrat.data.new_texts import chunks
from jaxrat.data.tables.table import listed
from jaxrat.errors import JaxratError
from jaxrat.pretrained.classifier import Classifier, outputs_of

LABEL_TYPES = ("class", "multi", "number")
_CHARACTERS_A_PIECE = 100  # WordPiece gives up on a longer word.


class Answers(NamedTuple):
    """A model's probabilities or numbers, and which labels it gives each text."""

    outputs: Float[np.ndarray, "texts labels"]
    given: Bool[np.ndarray, "texts labels"]


class Predictor(ABC):
    """A function that names no `labels` gets them from its first answers."""

    name: str
    labels: tuple[str, ...]
    label_type: str

    def ask(self, texts: Iterable[Sides]) -> Answers:
        """In batches, so that the texts need not all exist at once."""
        none = np.zeros((0, len(self.labels)))
        found = [self._answers(batch) for batch in chunks(texts)] or [Answers(none, none > 0)]
        return Answers(*map(np.concatenate, zip(*found, strict=True)))

    def log_odds(self, answers: Answers, target: int) -> Float[np.ndarray, " texts"]:
        """Of a label, or else the number itself. Unlike a probability, they do not level off."""
        own = answers.outputs[:, target]
        if self.label_type == "number":
            return own
        others = np.delete(answers.outputs, target, -1).sum(-1)
        odds = np.stack([own, others if self.label_type == "class" else 1 - own])
        # An answer of 0 counts as just under the least that the model gives otherwise.
        logs = np.log(np.where(odds > 0, odds, odds.min(where=odds > 0, initial=1) / 2))
        return logs[0] - logs[1]

    def place_of(self, label: object) -> int:
        """A label by its name, in any case, or by its number from 0 if no name is like one."""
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

    def reading(self, words: Words) -> tuple[Words, Sides]:
        """The words that the model reads, and what to give it for its answer."""
        return words, words.sides

    @abstractmethod
    def _answers(self, texts: list[Sides]) -> Answers: ...

    def _decided(self, outputs: Float[np.ndarray, "texts labels"]) -> Answers:
        if self.label_type == "class":
            return Answers(outputs, np.arange(outputs.shape[1]) == outputs.argmax(-1)[:, None])
        return Answers(outputs, (outputs > 0.5) | (self.label_type == "number"))

    def _renamed(self, labels: Sequence[str]) -> None:
        if labels and self.labels and len(labels) != len(self.labels):
            raise JaxratError(
                f"`labels` has {len(labels)} names, but {self.name} has {len(self.labels)} outputs."
            )
        folded = [[name.casefold() for name in each] for each in (labels, self.labels)]
        if folded[0] != folded[1] and sorted(folded[0]) == sorted(folded[1]):
            raise JaxratError(
                f"`labels` would swap the labels of {self.name}, whose order is: "
                f"{listed(self.labels, 30)}. Leave it out."
            )
        self.labels = tuple(labels) or self.labels


class Pretrained(Predictor):
    def __init__(self, name: str, labels: Sequence[str], label_type: str | None) -> None:
        self.name, self.network = name, Classifier(name.removeprefix("hf:"))
        self.labels, self.label_type = self.network.labels, label_type or self.network.label_type
        if (self.label_type, len(self.labels)) == ("class", 1):
            raise JaxratError(f"{name} has one output. For its sigmoid, give `label_type='multi'`.")
        self._renamed(labels)

    def reading(self, words: Words) -> tuple[Words, Sides]:
        most, ending = (
            _CHARACTERS_A_PIECE * self.network.reader.longest,
            self.network.reader.keeps_ends,
        )
        parts = tuple(side[-most:] if ending else side[:most] for side in words.sides)
        pieces = self.network.reader.encode(parts)
        if not pieces.truncated and parts == words.sides:
            return words, parts
        spans = [pieces.spans[pieces.sides == number] for number in range(len(parts))]
        if not ending:
            return words.before([own.max(initial=0) for own in spans]), parts
        each = zip(words.sides, spans, strict=True)
        return words.after(
            [max(len(s) - most, 0) + own.min(initial=most) for s, own in each]
        ), parts

    def _answers(self, texts: list[Sides]) -> Answers:
        logits = self.network.logits(list(map(self.network.reader.encode, texts)))
        return self._decided(outputs_of(logits, self.label_type))


class Function(Predictor):
    """A function of a list of strings or of pairs, or a scikit-learn estimator."""

    def __init__(
        self, name: str, model: Any, labels: Sequence[str], label_type: str | None
    ) -> None:
        estimator = getattr(model, "__self__", model)
        self.name, self.labels = name, tuple(map(str, getattr(estimator, "classes_", ())))
        if len(self.labels) == 2 and getattr(model, "__name__", "") == "decision_function":
            self.labels = self.labels[1:]  # It is one margin, for the second class.
        self._function = getattr(model, "predict_proba", model)
        last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
        self.label_type = label_type or ("multi" if getattr(last, "multilabel_", 0) else "class")
        if not callable(self._function) and hasattr(model, "predict") and not self.labels:
            self._function, self.label_type = model.predict, label_type or "number"
        if not callable(self._function):
            raise JaxratError(
                f"{name} has no predict_proba. Wrap it in scikit-learn's CalibratedClassifierCV."
                if self.labels
                else f"`model` is a {type(model).__name__}. Give hf:MODEL, a run folder, an "
                "estimator, or a function from a list of texts to their probabilities."
            )
        self._renamed(labels)

    def _answers(self, texts: list[Sides]) -> Answers:
        try:
            returned = self._function([sides if sides[1:] else sides[0] for sides in texts])
        except Exception as error:
            raise JaxratError(
                f"{self.name} failed on a list of texts, which may lack some or all of their words "
                f"({type(error).__name__}: {error})."
            ) from error
        outputs = self._checked(returned, len(texts))
        self.labels = self.labels or tuple(map(str, range(outputs.shape[1])))
        return self._decided(outputs)

    def _checked(self, returned: Any, count: int) -> Float[np.ndarray, "texts labels"]:
        def refuse(problem: str, advice: str = "It must give each text a row of numbers.") -> Any:
            return JaxratError(f"{self.name} returned {problem}. {advice}")

        try:
            outputs = np.asarray(returned, float)
        except (TypeError, ValueError, RuntimeError) as error:
            raise refuse(f"a {type(returned).__name__} that is not a table of numbers") from error
        outputs = outputs[:, None] if outputs.ndim == 1 else outputs
        if outputs.shape != (shape := (count, len(self.labels) or (0, *outputs.shape)[-1])):
            raise refuse(f"the shape {outputs.shape} where {shape} was expected")
        if not np.isfinite(outputs).all():
            raise refuse("NaN or an infinity")
        wrong = ((outputs < 0) | (outputs > 1 + 1e-6)).any(-1) & (self.label_type != "number")
        if self.label_type == "class":  # Half precision misses 1 by less than this.
            wrong |= (np.abs(outputs.sum(-1) - 1) > 0.01) | (shape[1] == 1)
        if wrong.any():
            row = ", ".join(f"{value:.3g}" for value in outputs[wrong.argmax()][:8])
            raise refuse(
                f"rows that are not the probabilities of classes, such as [{row}]",
                "If each is a label's own probability, give `label_type='multi'`. For logits or "
                "other amounts, give `label_type='number'`.",
            )
        return outputs


class Trained(Predictor):
    """A jaxrat model, with its own calibration and thresholds."""

    def __init__(self, model: Any, labels: Sequence[str], label_type: str | None) -> None:
        self.name, self.labels, self._model = str(model.workdir), tuple(model.labels), model
        kind = model._run.task.kind
        if labels or label_type:
            raise JaxratError(f"{self.name} knows its labels. Leave out `labels` and `label_type`.")
        if kind == "images":
            raise JaxratError(f"{self.name} classifies images, and an explainer scores words.")
        [first] = model.explain([("a", "a") if kind == "pairs" else "a"])
        of_names = "multi" if isinstance(first.label, list) else "class"
        self.label_type = of_names if first.probabilities else "number"

    def _answers(self, texts: list[Sides]) -> Answers:
        # A model of pairs refuses an empty side.
        inputs = [[s if s.strip() else "." for s in t] if t[1:] else t[0] for t in texts]
        found = self._model.explain([x if isinstance(x, str) else tuple(x) for x in inputs])
        if self.label_type == "number":
            numbers = [[*e.label.values()] if self.labels[1:] else [e.label] for e in found]
            return self._decided(np.array(numbers))
        outputs = np.array([list(e.probabilities.values()) for e in found])
        return Answers(outputs, np.array([np.isin(self.labels, e.label) for e in found]))


def predictor_of(model: Any, labels: Iterable[Any] | None, label_type: str | None) -> Predictor:
    if label_type not in (None, *LABEL_TYPES):
        raise JaxratError(f"`label_type` is {label_type!r}, but must be class, multi or number.")
    names = [] if labels is None else list(map(str, labels))
    if isinstance(labels, str) or len(set(names)) < len(names):
        raise JaxratError("`labels` must be a list with a different name for each output.")
    if isinstance(model, str) and model.startswith("hf:"):
        return Pretrained(model, names, label_type)
    if isinstance(model, str) and FUNCTION.fullmatch(model):
        return Function(model, function_named(model, "model"), names, label_type)
    if isinstance(model, str | os.PathLike):
        model = jaxrat.load(run_folder(model, "model"))
    if hasattr(model, "workdir") and hasattr(model, "explain"):
        return Trained(model, names, label_type)
    return Function("The model", model, names, label_type)


def run_folder(name: str | os.PathLike, option: str) -> Path:
    """Refuses what is likely to be given in place of a run or an export."""
    folder = files.user_path(name)
    if folder.is_dir() and not (any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))):
        return folder
    advice = f"For a Hugging Face model, on the hub or in a folder, give `model={f'hf:{name}'!r}`."
    if folder.is_file():
        advice = "Load your model in a Python file, and give `model='MODULE:FUNCTION'`."
    raise JaxratError(f"`{option}` names {name}, but there is no run there. {advice}")
