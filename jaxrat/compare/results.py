"""Gathers a comparison's figures: means, paired differences, and how far two runs agree."""

import collections
import functools
import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxrat.compare import fairness
from jaxrat.compare.experiment import Experiment
from jaxrat.compare.outcome import Clock, Outcome, Sidecar
from jaxrat.compare.plan import BASELINES, PlannedRow
from jaxrat.config.settings import as_flags
from jaxrat.core.parts import RESAMPLES, Parts, bootstrap_interval, pooled
from jaxrat.evaluation import posthoc
from jaxrat.metrics import token_f1
from jaxrat.training.choice import RATE_TOLERANCE

T = TypeVar("T")

_TASK_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")
_ALSO_SHOWN = ("token_f1_micro", "attention_jsd", "prediction_tvd", "default_token_attention")


class Difference(NamedTuple):
    """A difference in a metric, with its 95% interval."""

    value: float
    low: float
    high: float


def paired_bootstrap(one: Sequence[Parts], other: Sequence[Parts]) -> Difference:
    """Returns the mean metric over the seeds of `one`, less the mean over the seeds of `other`.

    The interval adds two margins in quadrature. One is from a bootstrap that draws the same
    examples for every run, and the other is Welch's margin over the seeds. Resampling three seeds
    instead would cover only 80%. All parts must be of the same examples, in the same order.
    """
    count = len(one[0])

    def scores(side: Sequence[Parts], weights: np.ndarray) -> Float[np.ndarray, "draws seeds"]:
        return np.stack([pooled(np.tensordot(weights, parts, 1)) for parts in side], -1)

    def gap(weights: np.ndarray) -> Float[np.ndarray, " draws"]:
        return scores(one, weights).mean(1) - scores(other, weights).mean(1)

    first, second = (scores(side, np.ones((1, count)))[0] for side in (one, other))
    value = float(first.mean() - second.mean())
    example_margins = np.subtract(bootstrap_interval(gap, count, RESAMPLES), value)
    below, above = np.hypot(example_margins, _welch_margin(first, second)).tolist()
    return Difference(value, value - below, value + above)


def _welch_margin(*sides: Float[np.ndarray, " seeds"]) -> float:
    """Returns half the width of Welch's 95% interval. A side with one seed adds nothing."""
    spreads = [(side.var(ddof=1) / len(side), len(side) - 1) for side in sides if len(side) > 1]
    if not (variance := sum(part for part, _ in spreads)):
        return 0.0
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in spreads)
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))


def difference_of(
    one: Sequence[Outcome], other: Sequence[Outcome], metric: str
) -> Difference | None:
    """Returns the `paired_bootstrap` on the shared examples, or None if the metric has no parts."""
    everyone = [*one, *other]
    if not (one and other and all(metric in outcome.parts for outcome in everyone)):
        return None
    places = _shared_places(everyone)
    parts = [o.parts[metric][rows] for o, rows in zip(everyone, places, strict=True)]
    return paired_bootstrap(parts[: len(one)], parts[len(one) :]) if len(places[0]) else None


def mask_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """Returns the F1 between two runs' masks, pooled over units and averaged over the pairs."""
    found = []
    for pair in pairs:
        places = _shared_places(pair)
        sizes = [outcome.sizes[rows] for outcome, rows in zip(pair, places, strict=True)]
        if len(places[0]) and np.array_equal(*sizes):
            a, b = (_masks_at(outcome, rows) for outcome, rows in zip(pair, places, strict=True))
            found.append(token_f1(a, b))
    return float(np.mean(found)) if found else None


def label_agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    """Returns the share of examples on which two runs give one class, averaged over the pairs."""
    same = [np.mean(a.predicted == b.predicted) for a, b in pairs if "accuracy" in a.scores]
    return float(np.mean(same)) if same else None


def _shared_places(outcomes: Sequence[Outcome]) -> list[Int[np.ndarray, " shared"]]:
    shared = functools.reduce(np.intersect1d, (outcome.names for outcome in outcomes))
    return [np.intersect1d(shared, o.names, return_indices=True)[2] for o in outcomes]


def _masks_at(outcome: Outcome, places: Int[np.ndarray, " shared"]) -> np.ndarray:
    masks = np.split(outcome.masks, np.cumsum(outcome.sizes)[:-1])
    return np.concatenate([masks[place] for place in places])


class Result(NamedTuple):
    """A row's finished cells and its failed ones, by seed."""

    row: PlannedRow
    outcomes: dict[int, Outcome]
    failures: dict[int, str]
    clocks: list[Clock]

    @property
    def selects(self) -> bool:
        return any(outcome.scores["selected"] < 1 for outcome in self.outcomes.values())

    @property
    def explains(self) -> bool:
        return any(outcome.marking == "posthoc" for outcome in self.outcomes.values())

    def values(self, metric: str) -> list[float]:
        """Returns the metric for each seed, or an empty list if any seed lacks it."""
        scores = [outcome.scores for outcome in self.outcomes.values()]
        return [each[metric] for each in scores] if all(metric in s for s in scores) else []

    def mean(self, metric: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(metric)) else None

    def deviation(self, metric: str) -> float | None:
        return statistics.stdev(values) if len(values := self.values(metric)) > 1 else None

    def seconds(self) -> float | None:
        return statistics.fmean(clock.seconds for clock in self.clocks) if self.clocks else None

    def seed_agreement(self) -> tuple[float | None, float | None]:
        """Returns how far the seeds agree on the highlights, and on the class."""
        pairs = list(itertools.combinations(self.outcomes.values(), 2))
        masks = mask_agreement(pairs) if self.selects else None
        # An explainer reports the black box's class, whatever its seed.
        return masks, None if self.explains else label_agreement(pairs)


def result_of(row: PlannedRow, split: str, failures: Mapping[Path, str]) -> Result:
    result = Result(row, {}, {}, [])
    for cell in row.cells:
        sidecar = Sidecar(cell.folder)
        if cell.folder not in failures and (outcome := sidecar.read_outcome(split)):
            result.outcomes[cell.seed] = outcome
            result.clocks.extend(filter(None, [sidecar.read_clock()]))
        else:
            result.failures[cell.seed] = failures.get(cell.folder, "Its run is no longer there.")
    return result


class Block:
    """The results on one task."""

    def __init__(self, results: Sequence[Result], asked: Sequence[str]) -> None:
        self.task, self.results = results[0].row.task, results
        self.finished = [result for result in results if result.outcomes]
        found = [metric for metric in asked if any(r.values(metric) for r in self.finished)]
        self.metrics = found or self._usual_metrics()
        self._differences: dict[tuple, Difference | None] = {}

    def reference(self, result: Result) -> Result | None:
        """Returns the first method's result at the same rate. The first method has no reference."""
        if not self.finished or result.row.method == (first := self.finished[0].row.method):
            return None
        candidates = [r for r in self.finished if r.row.method == first]
        if result.row.rate is None and len(candidates) == 1:
            return candidates[0]
        return next((r for r in candidates if r.row.rate in (None, result.row.rate)), None)

    def difference(self, result: Result, metric: str) -> Difference | None:
        if (key := (result.row.method, result.row.rate, metric)) not in self._differences:
            sides = (result, self.reference(result))
            one, other = (list(side.outcomes.values()) if side else [] for side in sides)
            self._differences[key] = difference_of(one, other, metric)
        return self._differences[key]

    def shared_with_reference(self, result: Result) -> float | None:
        """Returns the F1 between the result's highlights and its reference's, seed by seed."""
        other = self.reference(result)
        if not (other and other.selects and result.selects):
            return None
        seeds = [seed for seed in result.outcomes if seed in other.outcomes]
        return mask_agreement([(result.outcomes[s], other.outcomes[s]) for s in seeds])

    def baselines(self) -> Iterator[tuple[str, dict[str, float]]]:
        """Yields the trivial baselines, which keep as many words as the first selector does."""
        selecting = [result for result in self.finished if result.selects]
        sources = [r for r in selecting if r.row.method == selecting[0].row.method]
        explainers = [r for r in selecting if r.explains and not selecting[0].explains][:1]
        whole = (sources or self.finished)[:1]
        either = sources + explainers
        for kind, results in zip(BASELINES, (whole, either, sources, whole, either), strict=True):
            for source in results:
                means = {metric: source.mean(f"{metric}_{kind}") for metric in self.metrics}
                if not (scores := {name: x for name, x in means.items() if x is not None}):
                    continue
                if results is whole:
                    yield kind, scores | ({"selected": 1.0} if kind == "everything" else {})
                    continue
                at = f" at {100 * source.row.rate:g}%" if source.row.rate else ""
                if source.row.method != sources[0].row.method:
                    at += f", for {source.row.method}"
                yield kind + at, scores | {"selected": source.mean("selected") or 0.0}

    def caveats(self) -> Iterator[str]:
        """Yields the ways in which the rows cannot be compared directly."""
        rates = [r.mean("selected") or 0 for r in self.finished if r.selects and not r.row.rate]
        if rates and max(rates) - min(rates) > 2 * RATE_TOLERANCE:
            yield "The methods keep different shares, so read each score beside its Kept column."
        for name in ("unit", "embeddings"):
            if len({r.row.settings[name] for r in self.finished if name in r.row.settings}) > 1:
                yield f"The methods differ in --{name}."
        if any(r.explains for r in self.finished) and set(self.metrics) & set(_TASK_METRICS):
            yield "The accuracy of an explainer is its black box's accuracy, on the whole input."
        sizes = {r.row.method: len(o.names) for r in self.finished for o in r.outcomes.values()}
        for method, size in sizes.items():
            if size < max(sizes.values()):
                yield f"{method} is scored on only {size:,} examples, and so is its Δ."

    def _usual_metrics(self) -> list[str]:
        def have(metric: str) -> list[bool]:
            return [bool(result.values(metric)) for result in self.finished]

        balanced = any(result.row.balanced for result in self.finished)
        task_metrics = ["mse", "balanced_accuracy" if balanced else "accuracy"]
        if any(have("micro_f1")):  # The task has several labels per text.
            task_metrics = ["macro_f1", "micro_f1"]
        if all(have("posthoc_accuracy")):  # Accuracy would only describe the black box.
            task_metrics = []
        posthoc_metrics = posthoc.NAMES if any(have(posthoc.ACCURACY)) else ()
        return [m for m in (*task_metrics, *posthoc_metrics, *_ALSO_SHOWN) if any(have(m))]


class Comparison(NamedTuple):
    experiment: Experiment
    blocks: list[Block]

    @property
    def results(self) -> list[Result]:
        return [result for block in self.blocks for result in block.results]

    def failures(self) -> list[str]:
        found = [f"{r.row.name} cannot run: {r.row.misfit}" for r in self.results if r.row.misfit]
        for result in self.results:
            for reason, seeds in _group_by_text(result.failures.items()).items():
                named = f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"
                found.append(f"{result.row.name} failed with {named}: {reason}")
        return list(map(as_flags, found))

    def absent_metrics(self) -> list[str]:
        """Returns the metrics that were asked for, but that no finished run has."""
        shown = {metric for block in self.blocks for metric in block.metrics}
        return [metric for metric in self.experiment.metrics if metric not in shown]

    def notes(self) -> list[str]:
        """Returns what a reader must know before trusting the figures."""
        outcomes = [o for result in self.results for o in result.outcomes.values()]
        recipes = [
            (
                block.task,
                fairness.describe_settings([result.row.settings for result in block.finished]),
            )
            for block in self.blocks
        ]
        notes = [self.experiment.differences, *(n for o in outcomes for n in o.data_notes)]
        notes += [
            f"On {', '.join(on)}: {how}." for how, on in _group_by_text(recipes).items() if how
        ]
        notes += [caveat for block in self.blocks for caveat in block.caveats()]
        for result in self.results:
            said = [(seed, " ".join(o.complaints)) for seed, o in result.outcomes.items()]
            notes += [f"{result.row.name}, seed {seed}: {text}" for seed, text in said if text]
        return [as_flags(note) for note in dict.fromkeys(notes) if note]


def gather_results(
    experiment: Experiment, rows: Sequence[PlannedRow], failures: Mapping[Path, str]
) -> Comparison:
    results = [result_of(row, experiment.split, failures) for row in rows]
    tasks = itertools.groupby(results, key=lambda result: result.row.task)
    return Comparison(
        experiment, [Block(list(results), experiment.metrics) for _, results in tasks]
    )


def _group_by_text(pairs: Iterable[tuple[T, str]]) -> dict[str, list[T]]:
    groups = collections.defaultdict(list)
    for member, key in pairs:
        groups[key].append(member)
    return groups
