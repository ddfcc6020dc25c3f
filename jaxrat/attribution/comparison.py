"""Which method to believe on a user's texts, and which words drive each class."""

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

import jaxrat
from jaxrat import metrics
from jaxrat.attribution.explainer import METHODS, Answered, Explainer, methods_for
from jaxrat.attribution.perturbations import answers_to
from jaxrat.attribution.predictors import Predictor, run_folder
from jaxrat.attribution.words import Question, Scores, Words
from jaxrat.core import files
from jaxrat.core.examples import Example
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import Case, SignedExplanation
from jaxrat.report.rivals import FLOOR, Driver, Estimate, Rivals, strength

_DRIVERS, _SHOWN, _AT_ONCE = 15, 40, 32
_RESAMPLES = 2000
_TEXTS_A_LINE = 500
_QUICK = ("leave_one_out", "search")
_MOST_COUNTED = 200_000  # Words of a class. Past that, the weaker half is forgotten.

Scorer = Callable[[Sequence[Answered]], list[SignedExplanation]]


class _Text(NamedTuple):
    answered: Answered
    gold: tuple[bool, ...] | None


def compared(
    explainer: Explainer,
    methods: Sequence[str] | None,
    rows: Iterable[tuple[Any, Example | None]],
    most: int,
    target_label: object = None,
    driven_by: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Rivals:
    """`driven_by` finds the drivers in all `rows`. The `methods` get `most` of them, at random.

    A method may also be the folder of a run or an export, whose scores are then tested.
    """
    model = explainer._model
    names = methods or [explainer.method, *(m for m in _QUICK if m in methods_for(model))]
    scorers = {n: scorer_of(n, explainer) for n in (*(n for n in names if n != FLOOR), FLOOR)}
    # A whole file would take Shapley values hours.
    driven_by = driven_by or ("gate_path" if "gate_path" in methods_for(model) else "leave_one_out")
    say(f"Explaining every text by {driven_by}, to find the words that drive each label.")
    explained = _explained(Explainer(model, driven_by, explainer.selection), rows, target_label)
    drivers, sample = _Drivers(), list[_Text]()
    rng = random.Random(0)
    for count, (text, explanation) in enumerate(explained):
        drivers.add(explanation)
        if drivers.texts % _TEXTS_A_LINE == 0:
            say(f"Explained {drivers.texts:,} texts.")
        # A reservoir, since the file may not fit in memory.
        if (place := count if count < most else rng.randint(0, count)) < most:
            sample[place : place + 1] = [text]
    if not sample:
        raise JaxratError("`input` has no text with a word in it, so there is nothing to explain.")

    texts, measures, seconds, cases = [text.answered for text in sample], {}, {}, {}
    for name, scorer in scorers.items():
        say(f"Testing {name} on {len(texts):,} texts.")
        start = time.perf_counter()
        found = [e for i in range(0, len(texts), _AT_ONCE) for e in scorer(texts[i : i + _AT_ONCE])]
        seconds[name] = (time.perf_counter() - start) / len(texts)
        scores = [np.array(e.scores) for e in found]
        measures[name] = erased(model, texts, scores) | _agreement(sample, found)
        cases[name] = [Case(e, None, t.gold) for e, t in zip(found[:_SHOWN], sample, strict=False)]
    best = max(measures, key=lambda name: measures[name]["comprehensiveness"].mean())
    own = {name: each["comprehensiveness"] for name, each in measures.items()}
    return Rivals(
        model=model.name,
        texts=drivers.texts,
        sampled=len(texts),
        truncated=drivers.truncated,
        measures={k: {m: estimate(v) for m, v in each.items()} for k, each in measures.items()},
        seconds={name: each for name, each in seconds.items() if name != FLOOR},
        best=best,
        leads={name: estimate(own[best] - each) for name, each in own.items() if name != best},
        driven_by=driven_by,
        drivers=drivers.strongest(model.labels),
        cases={name: each for name, each in cases.items() if name != FLOOR},
    )


def erased(
    model: Predictor, texts: Sequence[Answered], scores: Sequence[Scores]
) -> dict[str, Float[np.ndarray, " texts"]]:
    """Each text's comprehensiveness and sufficiency, over ERASER's shares of its best words."""
    tops = [
        np.stack([metrics.top_share(s, share) for share in metrics.AOPC_SHARES]) for s in scores
    ]
    questions = [Question(text.words, text.target) for text in texts]
    answers = answers_to(model, questions, [np.vstack([~top, top]) for top in tops])
    falls = [
        (text.outputs[text.target] - own.outputs[:, text.target]).reshape(2, -1).mean(-1)
        for text, own in zip(texts, answers, strict=True)
    ]
    return dict(zip(metrics.Faithfulness._fields, np.transpose(falls), strict=True))


def estimate(values: Float[np.ndarray, " texts"]) -> Estimate:
    """The mean, with a percentile bootstrap's 95% interval."""
    rng = np.random.RandomState(0)
    means = [rng.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return Estimate(float(values.mean()), *np.quantile(means, [0.025, 0.975]).tolist())


def _explained(
    explainer: Explainer, rows: Iterable[tuple[Any, Example | None]], target_label: object
) -> Iterator[tuple[_Text, SignedExplanation]]:
    """The texts that have words."""
    inputs, marks = itertools.tee(rows)
    for chunk in explainer._answered((text for text, _ in inputs), target_label):
        found = zip(chunk, explainer._explanations(chunk), marks, strict=False)
        for answered, explanation, (_, marked) in found:
            if answered.words.size:
                gold = marked and _under(answered.words, marked.offsets, marked.rationale) > 0
                yield _Text(answered, None if gold is None else tuple(gold.tolist())), explanation


def _under(words: Words, offsets: Sequence[Any], values: Any) -> Scores:
    """Values on another splitting of the same text. A word takes that of the one it starts in."""
    places = np.searchsorted([end for _, end in offsets], words.offsets[:, 0], side="right")
    return np.append(np.asarray(values, float), 0)[places]


def scorer_of(name: str, explainer: Explainer) -> Scorer:
    if name == FLOOR:
        return lambda texts: _with_scores(explainer, texts, _random_scores(texts))
    if name in METHODS:
        return Explainer(explainer._model, name, explainer.selection)._explanations
    if not files.user_path(name).is_dir():
        raise JaxratError(
            f"`methods` has {name!r}, but takes a trained explainer's folder, or any of: "
            f"{', '.join(METHODS)}."
        )
    run_folder(name, "methods")
    try:
        ask = explainer._model.ask
        trained = jaxrat.load(name, black_box=lambda texts: ask((t,) for t in texts).outputs)
    except JaxratError:  # It holds its own black box, or needs none.
        trained = jaxrat.load(name)

    def scorer(texts: Sequence[Answered]) -> list[SignedExplanation]:
        if any(text.words.sides[1:] for text in texts):
            raise JaxratError(f"`methods` has {name}, but a trained explainer takes single texts.")
        found = trained.explain([text.words.read[0] for text in texts])
        scores = (
            _under(words, np.add(e.offsets, words.starts[0]).tolist(), e.scores)
            for (words, *_), e in zip(texts, found, strict=True)
        )
        return _with_scores(explainer, texts, scores)

    return scorer


def _with_scores(
    explainer: Explainer, texts: Sequence[Answered], scores: Iterable[Scores]
) -> list[SignedExplanation]:
    return [explainer._explanation(t, {t.target: s}) for t, s in zip(texts, scores, strict=True)]


def _random_scores(texts: Sequence[Answered]) -> Iterator[Scores]:
    """A text's depend on it alone."""
    seeds = (zlib.crc32(text.words.text.encode(errors="replace")) for text in texts)
    return (np.random.RandomState(s).rand(t.words.size) for s, t in zip(seeds, texts, strict=True))


def _agreement(
    sample: Sequence[_Text], found: Sequence[SignedExplanation]
) -> dict[str, Float[np.ndarray, " marked"]]:
    marked: list[Any] = [
        (t.gold, e) for t, e in zip(sample, found, strict=True) if t.gold and any(t.gold)
    ]
    if not marked:
        return {}
    return {
        "token_f1": np.array([metrics.token_f1(gold, e.mask) for gold, e in marked]),
        "auprc": np.array([metrics.auprc(gold, e.scores) for gold, e in marked]),
    }


class _Drivers:
    """For each label, what its words add up to, over the texts that are explained for it."""

    def __init__(self) -> None:
        self.texts = self.truncated = 0
        self._sizes = collections.Counter[str]()
        self._totals: dict[str, dict[str, Any]] = collections.defaultdict(dict)

    def add(self, explanation: SignedExplanation) -> None:
        self.texts, self.truncated = self.texts + 1, self.truncated + explanation.truncated
        self._sizes[label := explanation.target] += 1
        own = collections.defaultdict[str, float](float)
        for token, score in zip(explanation.tokens, explanation.scores, strict=True):
            own[token.lower()] += score
        totals = self._totals[label]
        for word, score in own.items():
            total, texts = totals.get(word, (0.0, 0))
            totals[word] = total + score, texts + 1
        if len(totals) > _MOST_COUNTED:
            self._totals[label] = dict(_largest(totals, _MOST_COUNTED // 2))

    def strongest(self, labels: Sequence[str]) -> dict[str, tuple[int, list[Driver]]]:
        def drivers(totals: Mapping[str, Any]) -> list[Driver]:
            best = _largest(totals, _DRIVERS)
            return [
                Driver(word, texts, total / texts) for word, (total, texts) in best if total > 0
            ]

        return {k: (self._sizes[k], drivers(self._totals[k])) for k in labels if self._sizes[k]}


def _largest(totals: Mapping[str, Any], count: int) -> list[tuple[str, Any]]:
    return heapq.nlargest(count, totals.items(), key=lambda item: strength(*item[1]))
