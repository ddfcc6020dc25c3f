"""Tables 1 to 3 of Bai et al. (2021), for `experiments.tables`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

import jaxrat
from experiments import runs
from experiments.runs import Rows, percent

TASKS = ("imdb", "yelp", "mnist", "fashion_mnist")
_WEIGHT: dict[str, Any] = {"method": "l2x", "mitigation": "weight"}
EXPLAINERS: dict[str, dict[str, Any]] = {
    "Gradient": {"method": "gradient"},
    "LIME": {"method": "lime"},
    "CXPlain": {"method": "cxplain"},
    "L2X": {"method": "l2x", "query_prediction": False},
    "VIBI": {"method": "vibi"},
    "AIL": {"method": "ail"},
    "L2X with ŷ": {"method": "l2x"},
    "The same, `pretrain`": {"method": "l2x", "mitigation": "pretrain"},
    "The same, `weight`": _WEIGHT,
}


def demonstration(values: flags.FlagValues) -> Rows:
    columns = {
        "Positive": "default_token_attention_positive",
        "Negative": "default_token_attention_negative",
        "Mean": "default_token_attention",
        "Accuracy": "accuracy",
        "Label from the mask": "mask_label_accuracy",
    }
    yield ["Encoder", "Mitigation", *columns]
    for encoder in ("pooling", "lai_rcnn"):
        for mitigation in ("none", "pretrain", "weight"):
            options = {"encoder": encoder, "mitigation": mitigation}
            test = runs.metrics(values, method="attention", task="imdb_shortcut", **options)["test"]
            cells = (percent([test[name]]) for name in columns.values())
            yield [f"`{encoder}`", f"`{mitigation}`", *cells]


def posthoc(values: flags.FlagValues) -> Rows:
    def scores(folder: Path) -> str:
        test = runs.scores_in(folder)["test"]
        return f"{percent([test['posthoc_accuracy']])} ({100 * test['mask_label_accuracy']:.0f})"

    yield from _table(values, "Post-hoc accuracy (label from the mask)", scores)
    folders = [runs.finished(values, task=task, method="l2x") for task in TASKS]
    floors = (runs.scores_in(folder)["test"]["posthoc_accuracy_random"] for folder in folders)
    yield ["Floor: random units", *(percent([floor]) for floor in floors)]
    own = (runs.scores_in(folder / "black_box")["test"]["accuracy"] for folder in folders)
    yield ["The black box's own accuracy", *(percent([accuracy]) for accuracy in own)]


def weighting(values: flags.FlagValues) -> Rows:
    yield ["Post-hoc accuracy", *(f"`{task}`" for task in TASKS)]
    halves = {"Weights alone": {"borrowing": 0.0}, "Borrowing alone": {"mask_rate": 1e-9}}
    for name, options in halves.items():
        each = (runs.metrics(values, task=task, **_WEIGHT, **options)["test"] for task in TASKS)
        yield [name, *(percent([test["posthoc_accuracy"]]) for test in each)]


def explaining(values: flags.FlagValues) -> Rows:
    def seconds(folder: Path) -> str:
        """With the black box's answers, and without compilation. LIME is timed on 20."""
        model = jaxrat.load(folder)
        count = 20 if model.config["method"] == "lime" else 1000
        examples = runs.test_split(values, model)[:count]
        inputs: list[Any] = [e.text if e.pixels is None else e.pixels for e in examples]
        model.explain(inputs)
        start = time.perf_counter()
        model.explain(inputs)
        return f"{(time.perf_counter() - start) * 1000 / count:.1f}"

    return _table(values, "Seconds for 1,000 examples", seconds)


def _table(values: flags.FlagValues, title: str, cell: Callable[[Path], str]) -> Rows:
    yield [title, *(f"`{task}`" for task in TASKS)]
    for name, options in EXPLAINERS.items():
        yield [name, *(cell(runs.finished(values, task=task, **options)) for task in TASKS)]
