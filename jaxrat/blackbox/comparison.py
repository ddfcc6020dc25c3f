"""Tests several methods on a user's texts, to find which to believe."""

import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat import metrics
from jaxrat.blackbox.drivers import Drivers
from jaxrat.blackbox.explainer import Explainer
from jaxrat.blackbox.measures import Judge, Measures, generator_of
from jaxrat.blackbox.methods import METHODS, methods_for
from jaxrat.blackbox.questions import Found, Question
from jaxrat.blackbox.units import Scores, Units
from jaxrat.core.examples import Example
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import Case, SignedExplanation
from jaxrat.report.rivals import FLOOR, JUDGED, Estimate, Rivals

_SHOWN, _AT_ONCE = 40, 32
_RESAMPLES = 2000
_TEXTS_A_LINE = 500

Scorer = Callable[[Sequence[Question]], list[SignedExplanation]]


class _Text(NamedTuple):
    question: Question
    gold: tuple[bool, ...] | None


def compare_methods(
    explainer: Explainer,
    scorers: Mapping[str, Scorer],
    rows: Iterable[tuple[Any, Example | None]],
    most: int,
    target_label: object = None,
    driven_by: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Rivals:
    """`driven_by` finds the driving words in all `rows`. The `scorers` get `most` of the rows."""
    model = explainer._model
    # A whole file would take Shapley values hours, and the scores of a search have no size.
    if driven_by in (None, "search"):
        driven_by = "gate_path" if "gate_path" in methods_for(model) else "leave_one_out"
    say(f"Explaining every text by {driven_by}, to find the words that drive each label.")
    drivers, sample, rng = Drivers(), list[_Text](), random.Random(0)
    for count, (text, found) in enumerate(_explained(explainer._by(driven_by), rows, target_label)):
        drivers.add(found)
        if drivers.texts % _TEXTS_A_LINE == 0:
            say(f"Explained {drivers.texts:,} texts.")
        # This is a reservoir sample, since the file may not fit in memory.
        if (place := count if count < most else rng.randint(0, count)) < most:
            sample[place : place + 1] = [text]
    if not sample:
        raise JaxratError("`input` has no text with a word in it, so there is nothing to explain.")

    questions, measures, seconds, cases = [text.question for text in sample], {}, {}, {}
    judge = Judge(model, questions, explainer.selection)
    for name, scorer in {**scorers, FLOOR: scorer_of(FLOOR, explainer)}.items():
        say(f"Testing {name} on {len(sample):,} texts.")
        start, starts = time.perf_counter(), range(0, len(sample), _AT_ONCE)
        explained = [e for i in starts for e in scorer(questions[i : i + _AT_ONCE])]
        seconds[name] = (time.perf_counter() - start) / len(sample)
        scores = [_spread(q.units, e) for q, e in zip(questions, explained, strict=True)]
        measures[name] = judge(scores) | _agreement(sample, scores, explainer.selection)
        each = zip(explained[:_SHOWN], sample, strict=False)
        cases[name] = [Case(e, None, _gold_of(text, e)) for e, text in each]
    return Rivals(
        model=model.name,
        commit=model.commit,
        texts=drivers.texts,
        sampled=len(sample),
        truncated=drivers.truncated,
        measures={k: {m: estimate(v) for m, v in each.items()} for k, each in measures.items()},
        seconds={name: each for name, each in seconds.items() if name != FLOOR},
        leads={
            (one, other): _clear_leads(measures[one], measures[other])
            for one, other in itertools.permutations(measures, 2)
        },
        driven_by=driven_by,
        drivers=drivers.strongest(model.labels),
        cases={name: each for name, each in cases.items() if name != FLOOR},
    )


def estimate(values: Float[np.ndarray, " texts"]) -> Estimate:
    """The mean, with a percentile bootstrap's 95% interval."""
    rng = np.random.RandomState(0)
    means = [rng.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return Estimate(float(values.mean()), *np.quantile(means, [0.025, 0.975]).tolist())


def scorer_of(name: str, explainer: Explainer) -> Scorer:
    """One of `METHODS`, or the `FLOOR` of random scores."""
    if name in METHODS:
        return explainer._by(name)._explanations
    return given_scores(explainer, lambda texts: (generator_of(t, 1).rand(t.size) for t in texts))


def given_scores(
    explainer: Explainer, score: Callable[[Sequence[Units]], Iterable[Scores]]
) -> Scorer:
    """A scorer from any function that scores units."""

    def scorer(questions: Sequence[Question]) -> list[SignedExplanation]:
        pairs = zip(questions, score([question.units for question in questions]), strict=True)
        return [explainer._explanation(q, {q.target: Found(scores)}) for q, scores in pairs]

    return scorer


def moved(values: Any, offsets: Any, places: Any) -> Scores:
    """Moves values to another splitting of a text. A place gets their mean over its characters."""
    starts, ends = np.array(offsets, int).reshape(-1, 2).T
    by_character = np.zeros((2, max(ends.max(initial=0), np.max(places)) + 1))
    for start, end, value in zip(starts, ends, values, strict=True):
        by_character[:, start:end] = [[value], [1]]
    totals, counts = (np.array([row[a:b].sum() for a, b in places]) for row in by_character)
    return totals / counts.clip(1)


def _spread(units: Units, explanation: SignedExplanation) -> Scores:
    """The scores, of which `max_queries` may have joined some, shared out over the `units`."""
    ends = [end for _, end in explanation.offsets]
    owners = np.searchsorted(ends, units.offsets[:, 0], side="right")
    return (np.array(explanation.scores) / np.bincount(owners))[owners]


def _gold_of(text: _Text, explanation: SignedExplanation) -> tuple[bool, ...] | None:
    offsets = text.question.units.offsets
    return text.gold and tuple((moved(text.gold, offsets, explanation.offsets) > 0).tolist())


def _clear_leads(one: Measures, other: Measures) -> list[str]:
    """The judged measures on which `one` is better, text by text, with 95% confidence."""
    gaps = {name: each.sign * (one[name] - other[name]) for name, each in JUDGED.items()}
    return [name for name, gap in gaps.items() if estimate(gap).low > JUDGED[name].least_lead]


def _explained(
    explainer: Explainer, rows: Iterable[tuple[Any, Example | None]], target_label: object
) -> Iterator[tuple[_Text, SignedExplanation]]:
    """Explains the texts that have words."""
    inputs, marks = itertools.tee(rows)
    for chunk in explainer._questions((text for text, _ in inputs), target_label):
        found = zip(chunk, explainer._explanations(chunk), marks, strict=False)
        for question, explanation, (_, marked) in found:
            if (units := question.units).size:
                gold = marked and moved(marked.rationale, marked.offsets, units.offsets) > 0
                yield _Text(question, None if gold is None else tuple(gold.tolist())), explanation


def _agreement(sample: Sequence[_Text], scores: Sequence[Scores], selection: float) -> Measures:
    marked: list[Any] = [
        (t.gold, s) for t, s in zip(sample, scores, strict=True) if any(t.gold or ())
    ]
    if not marked:
        return {}
    f1 = [metrics.token_f1(gold, metrics.top_share(each, selection)) for gold, each in marked]
    return {"token_f1": np.array(f1), "auprc": np.array([metrics.auprc(*each) for each in marked])}
