"""Compares methods on a user's questions, by cutting the sources that they find."""

import collections
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from jaxrat import metrics
from jaxrat.blackbox import comparison
from jaxrat.blackbox.context.answer import Answer
from jaxrat.blackbox.context.explainer import ContextExplainer
from jaxrat.blackbox.predictor import Question, outputs_on
from jaxrat.blackbox.units import Scores
from jaxrat.core.examples import Example
from jaxrat.data.tables.streams import InputRow
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import Case
from jaxrat.report.method_comparison import ON_SOURCES, RANDOM_BASELINE, MethodComparison

_DROPS = (1, 3)
_CASES_SHOWN = 20


def compare_sources(
    explainer: ContextExplainer,
    methods: Sequence[str] | None,
    rows: Iterable[InputRow],
    most: int,
    say: Callable[[str], None] = lambda _: None,
) -> MethodComparison:
    """Tests the methods on a sample of at most `most` of the `rows`, which are read twice."""
    names = [
        name for name in methods or (explainer.method, "leave_one_out") if name != RANDOM_BASELINE
    ]
    explainers = {name: explainer._with_method(name) for name in names}
    total = sum(1 for _ in rows)
    chosen = set(random.Random(0).sample(range(total), min(most, total)))
    measured: dict[str, dict[str, list[float]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    seconds, cases = dict.fromkeys(explainers, 0.0), {name: list[Case]() for name in explainers}
    tested = truncated = 0
    for count, row in enumerate((row for i, row in enumerate(rows) if i in chosen), 1):
        say(f"Testing on question {count:,} of {len(chosen):,}.")
        start, scores = time.perf_counter(), {}
        try:
            answer, question = explainer._ask(row.input)
        except JaxratError as error:
            raise JaxratError(f"{row.place}: {error}") from error
        if not (answer.sentences and question.units.size):
            continue
        tested, truncated = tested + 1, truncated + answer.truncated
        answer.without_context  # noqa: B018 (Every method needs this, so none is charged alone.)
        shared = time.perf_counter() - start
        for name, each in explainers.items():
            answer.forget_copies()
            start = time.perf_counter()
            found = each._explain_answer(answer, question)
            seconds[name] += shared + time.perf_counter() - start
            ends = [span.end for span in found.spans]
            scores[name] = comparison.unit_scores(
                question.units, ends, [s.score for s in found.spans]
            )
            cases[name] += [Case(found)] if tested <= _CASES_SHOWN else []
        scores[RANDOM_BASELINE] = comparison.text_generator(question.units, 1).rand(
            question.units.size
        )
        for name, values in _judge(answer, question, scores).items():
            for measure, value in (
                values | _agreement(question, scores[name], row.annotated)
            ).items():
                measured[name][measure].append(value)
    if not tested:
        raise JaxratError("`input` has no row with both a context and an answer to explain.")
    measures = {k: {m: np.array(v) for m, v in each.items()} for k, each in measured.items()}
    return MethodComparison(
        model=explainer._model.name,
        commit=explainer._model.commit,
        texts=total,
        sampled=tested,
        truncated=truncated,
        measures=comparison.estimate_all(measures),
        seconds={name: each / tested for name, each in seconds.items()},
        leads=comparison.clear_leads(measures, ON_SOURCES.judged),
        cases=cases,
        subject=ON_SOURCES,
    )


def _judge(
    answer: Answer, question: Question, scores: Mapping[str, Scores]
) -> dict[str, dict[str, float]]:
    """Returns each method's drops and LDS. A copy that several methods lead to is read once."""
    subsets = comparison.random_subsets(question.units)
    ranks = (np.argsort(-each, kind="stable").argsort() for each in scores.values())
    masks = [subsets, *(rank[None] >= np.array(_DROPS)[:, None] for rank in ranks)]
    on_subsets, *cuts = (x.sum(-1) for x in outputs_on(answer, [question] * len(masks), masks))
    return {
        name: {f"drop_{k}": answer.whole.sum() - x for k, x in zip(_DROPS, values, strict=True)}
        | {"lds": comparison.lds(each, subsets, on_subsets)}
        for (name, each), values in zip(scores.items(), cuts, strict=True)
    }


def _agreement(question: Question, scores: Scores, example: Example | None) -> dict[str, float]:
    """Returns whether the best unit holds any gold evidence, and the AUPRC over the units."""
    if example is None:
        return {}
    gold = comparison.remap_values(example.rationale, example.offsets, question.units.offsets) > 0
    return {"gold_first": float(gold[scores.argmax()]), "auprc": float(metrics.auprc(gold, scores))}
