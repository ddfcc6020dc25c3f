"""The sources of SmolLM2's answers to XQuAD, by jaxrat and by its rivals on `transformers`.

    python -m benchmarks.context [--questions=100] [--methods=gate_path,search] [--split=test]

The methods take turns on each question, and `transformers` scores them all by cutting sentences out
of the text. Finished questions are kept in --workdir, and a longer run reuses them.
"""

import functools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import jaxrat
from benchmarks import xquad
from benchmarks.context_rivals import RivalAnswer, Rivals, Timed
from benchmarks.timing import require_torch
from jaxrat import files
from jaxrat.blackbox import comparison
from jaxrat.blackbox.context.answer import units_of
from jaxrat.blackbox.units import Scores, SplitText
from jaxrat.data.tables.contexts import ContextQuestion
from launch import _command

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS = 32  # This small model often runs on for paragraphs, so its answers are cut.
_REFERENCE = "context_cite_64"
_COLUMNS = ("Drop, 1", "Drop, 3", "LDS", "Gold first", "Seconds")


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("questions", 100, "How many to ask.", lower_bound=1, flag_values=values)
    flags.DEFINE_list("methods", ["gate_path", "search"], "Ours.", flag_values=values)
    flags.DEFINE_enum("split", "test", ["dev", "test"], "Tune on dev.", flag_values=values)
    flags.DEFINE_string("workdir", "runs/context", "Holds finished questions.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    require_torch()
    rows = xquad.questions(files.find_data_dir(values.data_dir), values.split)[: values.questions]
    (folder := Path(values.workdir, values.split)).mkdir(parents=True, exist_ok=True)
    rivals = Rivals(MODEL)
    ours = {name: jaxrat.explainer(f"hf:{MODEL}", name) for name in values.methods}
    found = [_measure(row, rivals, ours, folder / f"{i}.json") for i, row in enumerate(rows)]
    _print_table({name: np.array([each[name] for each in found]) for name in found[0]})


def _measure(
    row: dict[str, Any], rivals: Rivals, ours: dict[str, Any], path: Path
) -> dict[str, Any]:
    """Returns each method's values of the `_COLUMNS` on one question."""
    asked = ContextQuestion(tuple(row["context"]), row["question"])
    units = units_of(asked, "sentence")
    saved = json.loads(path.read_bytes()) if path.exists() else {"methods": {}, "copies": {}}
    if "answer" not in saved:
        saved["answer"] = rivals.write(asked.context, asked.question, ANSWER_TOKENS)
    asked = asked._replace(answer=saved["answer"])
    answer = RivalAnswer(rivals, units, asked.question, saved["answer"], saved["copies"])
    methods: dict[str, Callable[[], dict[str, Timed]]] = {
        name: functools.partial(_time_ours, each, asked) for name, each in ours.items()
    }
    methods |= {_REFERENCE: answer.context_cite, "their_leave_one_out": answer.leave_one_out}
    methods |= {"attention": answer.attention}
    methods["random"] = lambda: {
        "random": (comparison.text_generator(units, 1).rand(units.size), 0)
    }
    for name, method in methods.items():
        if name not in saved["methods"]:
            saved["methods"] |= {k: (list(s), seconds) for k, (s, seconds) in method().items()}
    found = {
        name: [*_judge(np.array(scores), answer, units, row["evidence"][0][0]), seconds]
        for name, (scores, seconds) in saved["methods"].items()
    }
    files.write_json(path, saved)
    return found


def _time_ours(explainer: Any, asked: ContextQuestion) -> dict[str, Timed]:
    """Times an explanation, without the time that JAX reports for compiling new lengths."""
    import jax.monitoring

    compiling: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            compiling.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    start = time.perf_counter()
    [found] = explainer.explain([asked])
    seconds, reached = time.perf_counter() - start, 0.0
    jax.monitoring.unregister_event_time_span_listener(listen)
    for start, end in sorted(compiling):  # The spans may lie within each other.
        seconds, reached = seconds - max(end - max(start, reached), 0), max(reached, end)
    return {explainer.method: (np.array([span.score for span in found.spans]), seconds)}


def _judge(scores: Scores, answer: RivalAnswer, units: SplitText, gold: int) -> Sequence[float]:
    ranks = np.argsort(-scores, kind="stable").argsort()
    whole, *without = (answer.log_probability(ranks >= count) for count in (0, 1, 3))
    subsets = comparison.random_subsets(units)
    lds = comparison.lds(scores, subsets, np.array(list(map(answer.log_probability, subsets))))
    start, end = units.offsets[ranks.argmin()]
    return *(whole - each for each in without), lds, float(start <= gold < end)


def _print_table(found: dict[str, np.ndarray]) -> None:
    gaps = (f"{name}, less ContextCite's" for name in _COLUMNS[:2])
    columns = (*_COLUMNS, "Times as fast", *gaps)
    title = f"{len(found[_REFERENCE])} questions"
    print(f"| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, values in found.items():
        means = values.mean(0)
        speed = f"{found[_REFERENCE][:, -1].mean() / means[-1]:.1f}" if means[-1] else ""
        leads = (values - found[_REFERENCE]).T[:2]
        cells = (*(f"{x:.2f}" for x in means), speed)
        cells += tuple(str(comparison.estimate(x)) if x.any() else "" for x in leads)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    _command.run(__doc__, define, main)
