"""How long each explainer takes, for `experiments.tables`."""

import time
from pathlib import Path
from typing import Any

from absl import flags

from experiments import runs
from experiments.runs import Rows


def explaining(values: flags.FlagValues) -> Rows:
    from jaxrat.compare.experiment import options_of
    from jaxrat.compare.named import EXPERIMENTS

    experiment = EXPERIMENTS["posthoc"]
    yield ["Seconds for 1,000 examples", *(f"`{task}`" for task in experiment.tasks)]
    for method in experiment.methods:
        each = (runs.finished(values, task=task, **options_of(method)) for task in experiment.tasks)
        yield [f"`{method}`", *(_seconds(folder, values.data_dir) for folder in each)]


def _seconds(folder: Path, data_dir: str | None) -> str:
    """With the black box's answers, and without compilation. LIME is timed on 20."""
    from jaxrat.run.load import load_run

    run = load_run(folder)
    count = 20 if run.config.run.method == "lime" else 1000
    examples = run.corpus(data_dir).splits["test"][:count]
    inputs: list[Any] = [e.text if e.pixels is None else e.pixels for e in examples]
    run.explain(inputs)
    start = time.perf_counter()
    run.explain(inputs)
    return f"{(time.perf_counter() - start) * 1000 / count:.1f}"
