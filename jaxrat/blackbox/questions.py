"""A method's question about a text, its findings, and the ways to ask the model about copies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrat.blackbox.predictor import Answers, Predictor
from jaxrat.blackbox.units import Kept, Scores, Sides, Units

Masks = Bool[np.ndarray, "copies units"]


class Question(NamedTuple):
    """A text whose `units` are to be scored for the `target` label.

    `outputs` and `given` are the model's answer on the whole text. A method that samples copies
    may ask about `queries` of them, if that is not None.
    """

    units: Units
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
    model: Predictor, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Float[np.ndarray, "copies labels"]]:
    """Yields, for each question, the model's outputs on the copies that its masks keep."""
    outputs, rows = _ask_about_copies(model.outputs, questions, masks)
    return (outputs[each] for each in rows)


def answers_on(
    model: Predictor, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Answers]:
    """Yields the same as `outputs_on`, with the labels that the model gives."""
    (outputs, given), rows = _ask_about_copies(model.answers, questions, masks)
    return (Answers(outputs[each], given[each]) for each in rows)


def log_odds_on(
    model: Predictor, questions: Sequence[Question], masks: Iterable[Masks]
) -> Iterator[Float[np.ndarray, " copies"]]:
    targets = (question.target for question in questions)
    return map(model.log_odds, outputs_on(model, questions, masks), targets)


def cut_one_by_one(
    model: Predictor, questions: Sequence[Question], tested: Sequence[Kept]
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
    model: Predictor, questions: Sequence[Question], found: Sequence[Found]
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
