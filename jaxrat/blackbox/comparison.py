"""Compares explanation methods on a user's texts, and finds the words that drive each label."""

import collections
import heapq
import itertools
import random
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat import metrics
from jaxrat.blackbox.explainer import METHODS, Explainer, methods_for
from jaxrat.blackbox.predictor import Found, Masks, Question, WrappedModel, log_odds_on, outputs_on
from jaxrat.blackbox.units import Scores, SplitText
from jaxrat.core.examples import Example
from jaxrat.core.parts import bootstrap_interval
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import Case, SignedExplanation
from jaxrat.report.method_comparison import (
    JUDGED,
    RANDOM_BASELINE,
    Driver,
    Estimate,
    Measure,
    MethodComparison,
    strength,
)

_SUBSETS = 16

Measures = dict[str, Float[np.ndarray, " texts"]]

_CASES_SHOWN, _TEXTS_AT_ONCE = 40, 32
_TEXTS_PER_MESSAGE = 500

Scorer = Callable[[Sequence[Question]], list[SignedExplanation]]

_DRIVERS_SHOWN = 15
_MOST_COUNTED = 200_000  # Past this many words for a label, the weaker half is dropped.

Totals = dict[str, tuple[float, int]]  # A word's summed score, and its number of texts.


class Judge:
    """Measures any method's scores for these texts, always on the same random subsets of units."""

    def __init__(
        self, model: WrappedModel, questions: Sequence[Question], selection: float
    ) -> None:
        self._model, self._questions, self._selection = model, questions, selection
        self._subsets = [random_subsets(question.units) for question in questions]
        self._odds = list(log_odds_on(model, questions, self._subsets))

    def __call__(self, scores: Sequence[Scores]) -> Measures:
        """Returns each text's comprehensiveness, sufficiency and linear datamodeling score."""
        shares = (self._selection, *metrics.AOPC_SHARES)
        tops = (np.stack([metrics.top_share(each, share) for share in shares]) for each in scores)
        outputs = outputs_on(self._model, self._questions, (np.vstack([~top, top]) for top in tops))
        pairs = zip(self._questions, outputs, strict=True)
        falls = np.array([(q.outputs - copies)[:, q.target].reshape(2, -1) for q, copies in pairs])
        names = metrics.Faithfulness._fields
        found = {name: falls[:, side, 0] for side, name in enumerate(names)}
        found |= {f"{name}_aopc": falls[:, side, 1:].mean(-1) for side, name in enumerate(names)}
        return found | {"lds": np.array(list(map(lds, scores, self._subsets, self._odds)))}


class _Text(NamedTuple):
    question: Question
    gold: tuple[bool, ...] | None


class DriverCounter:
    """Adds up each word's scores over the texts of each label, to find the words that drive it."""

    def __init__(self) -> None:
        self.texts = self.truncated = 0
        self._sizes = collections.Counter[str]()
        self._totals: dict[str, Totals] = collections.defaultdict(dict)

    def add(self, explanation: SignedExplanation) -> None:
        self.texts, self.truncated = self.texts + 1, self.truncated + explanation.truncated
        self._sizes[label := explanation.target] += 1
        in_text = collections.defaultdict[str, float](float)
        for token, score in zip(explanation.tokens, explanation.scores, strict=True):
            in_text[token.lower()] += score
        totals = self._totals[label]
        for word, score in in_text.items():
            total, texts = totals.get(word, (0.0, 0))
            totals[word] = total + score, texts + 1
        if len(totals) > _MOST_COUNTED:
            self._totals[label] = _strongest_words(totals, _MOST_COUNTED // 2)

    def strongest(self, labels: Sequence[str]) -> dict[str, tuple[int, list[Driver]]]:
        """Returns, for each label that some text has, its number of texts and its leading words."""

        def drivers(totals: Totals) -> list[Driver]:
            best = _strongest_words(totals, _DRIVERS_SHOWN).items()
            return [
                Driver(word, count, total / count) for word, (total, count) in best if total > 0
            ]

        return {k: (self._sizes[k], drivers(self._totals[k])) for k in labels if self._sizes[k]}


def text_generator(units: SplitText, purpose: int) -> np.random.RandomState:
    """Returns a random generator that is seeded by the text, so batching changes nothing."""
    return np.random.RandomState([zlib.crc32(units.text.encode(errors="replace")), purpose])


def compare_methods(
    explainer: Explainer,
    scorers: Mapping[str, Scorer],
    rows: Iterable[tuple[Any, Example | None]],
    most: int,
    target_label: object = None,
    driven_by: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> MethodComparison:
    """Tests the `scorers` on a sample of at most `most` of the `rows`.

    The method `driven_by` explains all the rows, to find the words that drive each label.
    """
    model = explainer._model
    # By default a cheap method explains the file: Shapley values would take hours. A search's
    # scores only rank words, so they cannot be added up.
    if driven_by in (None, "search"):
        driven_by = "gate_path" if "gate_path" in methods_for(model) else "leave_one_out"
    say(f"Explaining every text by {driven_by}, to find the words that drive each label.")
    drivers, sample, rng = DriverCounter(), list[_Text](), random.Random(0)
    every_text = _explain_rows(explainer._with_method(driven_by), rows, target_label)
    for count, (text, found) in enumerate(every_text):
        drivers.add(found)
        if drivers.texts % _TEXTS_PER_MESSAGE == 0:
            say(f"Explained {drivers.texts:,} texts.")
        # This is a reservoir sample, since the file may not fit in memory.
        if (place := count if count < most else rng.randint(0, count)) < most:
            sample[place : place + 1] = [text]
    if not sample:
        raise JaxratError("`input` has no text with a word in it, so there is nothing to explain.")

    questions, measures, seconds, cases = [text.question for text in sample], {}, {}, {}
    judge = Judge(model, questions, explainer.selection)
    for name, scorer in {**scorers, RANDOM_BASELINE: scorer_of(RANDOM_BASELINE, explainer)}.items():
        say(f"Testing {name} on {len(sample):,} texts.")
        start, starts = time.perf_counter(), range(0, len(sample), _TEXTS_AT_ONCE)
        explained = [e for i in starts for e in scorer(questions[i : i + _TEXTS_AT_ONCE])]
        seconds[name] = (time.perf_counter() - start) / len(sample)
        scores = [
            unit_scores(q.units, [end for _, end in e.offsets], e.scores)
            for q, e in zip(questions, explained, strict=True)
        ]
        measures[name] = judge(scores) | _agreement(sample, scores, explainer.selection)
        each = zip(explained[:_CASES_SHOWN], sample, strict=False)
        cases[name] = [Case(e, None, _gold_of(text, e)) for e, text in each]
    return MethodComparison(
        model=model.name,
        commit=model.commit,
        texts=drivers.texts,
        sampled=len(sample),
        truncated=drivers.truncated,
        measures=estimate_all(measures),
        seconds={name: each for name, each in seconds.items() if name != RANDOM_BASELINE},
        leads=clear_leads(measures, JUDGED),
        driven_by=driven_by,
        drivers=drivers.strongest(model.labels),
        cases={name: each for name, each in cases.items() if name != RANDOM_BASELINE},
    )


def estimate(values: Float[np.ndarray, " texts"]) -> Estimate:
    """Returns the mean, with its 95% bootstrap interval."""
    interval = bootstrap_interval(lambda weights: weights @ values / len(values), len(values))
    return Estimate(float(values.mean()), *interval)


def scorer_of(name: str, explainer: Explainer) -> Scorer:
    """Returns the scorer of one of the `METHODS`, or of the random baseline."""
    if name in METHODS:
        return explainer._with_method(name)._explanations
    return make_scorer(explainer, lambda texts: (text_generator(t, 1).rand(t.size) for t in texts))


def make_scorer(
    explainer: Explainer, score: Callable[[Sequence[SplitText]], Iterable[Scores]]
) -> Scorer:
    """Makes a scorer from any function that scores units."""

    def scorer(questions: Sequence[Question]) -> list[SignedExplanation]:
        pairs = zip(questions, score([question.units for question in questions]), strict=True)
        return [explainer._explanation(q, {q.target: Found(scores)}) for q, scores in pairs]

    return scorer


def remap_values(values: Any, offsets: Any, places: Any) -> Scores:
    """Maps `values` at `offsets` to other `places` in the text, as means over their characters."""
    starts, ends = np.array(offsets, int).reshape(-1, 2).T
    by_character = np.zeros((2, max(ends.max(initial=0), np.max(places)) + 1))
    for start, end, value in zip(starts, ends, values, strict=True):
        by_character[:, start:end] = [[value], [1]]
    totals, counts = (np.array([row[a:b].sum() for a, b in places]) for row in by_character)
    return totals / counts.clip(1)


def random_subsets(units: SplitText) -> Masks:
    return text_generator(units, 0).rand(_SUBSETS, units.size) < 0.5


def lds(scores: Scores, subsets: Masks, log_odds: Float[np.ndarray, " copies"]) -> float:
    """Returns the linear datamodeling score (Park et al., 2023), or 0 if either side is constant.

    It is the rank correlation between the subsets' summed scores and their real log-odds.
    """
    from scipy.stats import spearmanr

    # Rounding makes ties of sums that differ only by the error of floating point.
    predicted, real = (each.round(9) for each in (subsets @ scores, log_odds))
    return float(spearmanr(predicted, real)[0]) if np.ptp(predicted) and np.ptp(real) else 0.0


def unit_scores(units: SplitText, ends: Sequence[int], scores: Sequence[float]) -> Scores:
    """Returns a score for each of the `units`. Units that `max_queries` joined share one score."""
    owners = np.searchsorted(ends, units.offsets[:, 0], side="right")
    return (np.array(scores) / np.bincount(owners))[owners]


def _gold_of(text: _Text, explanation: SignedExplanation) -> tuple[bool, ...] | None:
    offsets = text.question.units.offsets
    return text.gold and tuple((remap_values(text.gold, offsets, explanation.offsets) > 0).tolist())


def estimate_all(measures: Mapping[str, Measures]) -> dict[str, dict[str, Estimate]]:
    """Returns each method's estimate of each measure."""
    return {name: {m: estimate(v) for m, v in each.items()} for name, each in measures.items()}


def clear_leads(
    measures: Mapping[str, Measures], judged: Mapping[str, Measure]
) -> dict[tuple[str, str], list[str]]:
    """Returns, for each two methods, the measures on which the first is better with 95% confidence.

    The methods are compared text by text.
    """

    def leads(one: Measures, other: Measures) -> list[str]:
        gaps = {name: each.sign * (one[name] - other[name]) for name, each in judged.items()}
        return [name for name, gap in gaps.items() if estimate(gap).low > judged[name].least_lead]

    return {(a, b): leads(measures[a], measures[b]) for a, b in itertools.permutations(measures, 2)}


def _explain_rows(
    explainer: Explainer, rows: Iterable[tuple[Any, Example | None]], target_label: object
) -> Iterator[tuple[_Text, SignedExplanation]]:
    """Yields each text that has words, with its explanation."""
    inputs, originals = itertools.tee(rows)
    for chunk in explainer._questions((text for text, _ in inputs), target_label):
        found = zip(chunk, explainer._explanations(chunk), originals, strict=False)
        for question, explanation, (_, example) in found:
            if (units := question.units).size:
                gold = (
                    example and remap_values(example.rationale, example.offsets, units.offsets) > 0
                )
                yield _Text(question, None if gold is None else tuple(gold.tolist())), explanation


def _agreement(sample: Sequence[_Text], scores: Sequence[Scores], selection: float) -> Measures:
    """Returns the token F1 and the AUPRC of each text that has a gold rationale."""
    pairs = zip(sample, scores, strict=True)
    annotated = [(np.array(text.gold), each) for text, each in pairs if any(text.gold or ())]
    if not annotated:
        return {}
    f1 = [metrics.token_f1(gold, metrics.top_share(each, selection)) for gold, each in annotated]
    areas = [metrics.auprc(gold, each) for gold, each in annotated]
    return {"token_f1": np.array(f1), "auprc": np.array(areas)}


def _strongest_words(totals: Mapping[str, tuple[float, int]], count: int) -> Totals:
    return dict(heapq.nlargest(count, totals.items(), key=lambda item: strength(*item[1])))
