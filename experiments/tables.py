"""Prints a table of the docs' results, and trains the runs that it lacks.

python -m experiments.tables --table=NAME
"""

from collections.abc import Callable
from typing import Any

from absl import flags

import jaxrat
from experiments import runs
from experiments.audit_table import audit
from experiments.runs import Rows, percent
from experiments.seat_tables import SEEDS, SMALL_BERT, ablation, controls, encoders, robust, seat
from experiments.shortcut_tables import demonstration, explaining, posthoc, weighting
from launch import _command

Options = dict[str, Any]

ASPECTS = ("appearance", "aroma", "palate")
F1, PRECISION = "token_f1_micro", "token_precision_micro"


def a2r(values: flags.FlagValues) -> Rows:
    yield ["Token F1 (words kept)", *ASPECTS]
    default = [[_beer("a2r", aspect, seed=seed) for seed in SEEDS] for aspect in ASPECTS]
    tests = [[runs.metrics(values, **run)["test"] for run in seeds] for seeds in default]
    yield ["`a2r`", *map(_f1_and_rate, tests)]
    models = [[jaxrat.load(runs.finished(values, **run)) for run in seeds] for seeds in default]
    tails = [[model.evaluate("test_tail", values.data_dir) for model in seeds] for seeds in models]
    yield ["The same, on `test_tail`", *map(_f1_and_rate, tails)]
    single = [[run | {"budget": "one"} for run in seeds] for seeds in default]
    singles = [[runs.metrics(values, **run)["test"] for run in seeds] for seeds in single]
    yield ["`a2r --budget=one`", *map(_f1_and_rate, singles)]
    for floor in ("random", "first", "everything"):
        yield [
            f"Floor: {floor}",
            *(percent([t[f"{F1}_{floor}"] for t in ts], False) for ts in tests),
        ]


def methods(values: flags.FlagValues) -> Rows:
    yield ["Token F1 (words kept)", *ASPECTS, "Dev balanced accuracy"]
    for method in ("a2r", "bernoulli", "3player", "hardkuma", "gumbel_topk", "fr", "dr", "mcd"):
        found = [runs.metrics(values, **_beer(method, aspect)) for aspect in ASPECTS]
        accuracy = " / ".join(percent([run["dev"]["balanced_accuracy"]]) for run in found)
        yield [f"`{method}`", *(_f1_and_rate([run["test"]]) for run in found), accuracy]


def variants(values: flags.FlagValues) -> Rows:
    cases: list[tuple[str, Options]] = [
        ("a2r", {"unit": "word"}),
        ("a2r", {"extra_data": True, "epochs": 2}),
        ("gumbel_topk", {"switch_cost": 0.0}),
        ("dr", {"unit": "sentence", "gate": "hardkuma"}),
        ("dr", {"warm_start": 0, "epochs": 5}),
    ]
    return _on_aroma(values, cases)


def traps(values: flags.FlagValues) -> Rows:
    cases: list[tuple[str, Options]] = [
        ("a2r", {"bias": 0.8}),
        ("a2r", {"bias": 0.8, "budget": "one"}),
        ("rnp", {"bias": 0.8}),
        ("rnp", {"bias": 0.8, "selector_rate": 1.0}),
        ("rnp", {"bias": 0.8, "exploration": 0.5}),
        ("a2r", {"skew": 10, "budget": "one"}),
        ("rnp", {"skew": 10}),
    ]
    return _on_aroma(values, cases)


def movies(values: flags.FlagValues) -> Rows:
    names = ["token_f1_macro", "iou_f1_macro", "auprc", "selected", "accuracy"]
    yield ["Test", *(f"`{name}`" for name in names)]
    for method, seeds in {"a2r": SEEDS, "bernoulli": (0,)}.items():
        tests = [runs.metrics(values, method=method, task="movies", seed=s)["test"] for s in seeds]
        yield [f"`{method}`", *(percent([test[name] for test in tests]) for name in names)]
    for floor in ("random", "first", "everything"):
        floors = (tests[0].get(f"{name}_{floor}") for name in names)
        yield [f"Floor: {floor}", *("" if value is None else percent([value]) for value in floors)]


def ratings(values: flags.FlagValues) -> Rows:
    yield ["Precision (words kept)", *ASPECTS, "Dev MSE"]

    def options(method: str) -> list[Options]:
        return [{"method": method, "task": "beer_rating", "aspect": aspect} for aspect in ASPECTS]

    def precision(scores: dict[str, float]) -> str:
        return f"{percent([scores[PRECISION]])} ({percent([scores['selected']])})"

    for method in ("hardkuma", "bernoulli", "attention_topk", "full"):
        found = [runs.metrics(values, **run) for run in options(method)]
        errors = " / ".join(f"{run['dev']['mse']:.4f}" for run in found)
        yield [f"`{method}`", *(precision(run["test"]) for run in found), errors]
    models = [jaxrat.load(runs.finished(values, **run)) for run in options("hardkuma")]
    tails = [model.evaluate("test_tail", values.data_dir) for model in models]
    yield ["`hardkuma`, on `test_tail`", *map(precision, tails), ""]
    tests = [runs.metrics(values, **run)["test"] for run in options("hardkuma")]
    for floor in ("random", "first"):
        yield [f"Floor: {floor}", *(percent([t[f"{PRECISION}_{floor}"]]) for t in tests), ""]


def snli(values: flags.FlagValues) -> Rows:
    yield ["SNLI", "Dev", "Test", "Test cells that are not 0"]
    for method in ("attention", "hardkuma"):
        dev, test = runs.metrics(values, method=method, task="snli").values()
        shares = dev["accuracy"], test["accuracy"], test["selected"]
        yield [f"`{method}`", *(percent([share]) for share in shares)]


def pretrained(values: flags.FlagValues) -> Rows:
    yield ["Test", "Accuracy", "Words kept", "`token_f1_macro`"]
    short = {"epochs": 1, "samples": 1}  # The recipe's would take an hour.
    for method, task in [("full", "sst2"), ("hardkuma", "sst2"), ("bernoulli", "movies")]:
        options = SMALL_BERT | short if task == "movies" else SMALL_BERT
        test = runs.metrics(values, method=method, task=task, **options)["test"]
        found = map(test.get, ("accuracy", "selected", "token_f1_macro"))
        yield [f"`{method}` on `{task}`", *("" if x is None else percent([x]) for x in found)]


def _on_aroma(values: flags.FlagValues, cases: list[tuple[str, Options]]) -> Rows:
    yield ["Aroma", "Token F1 (words kept)", "In the first sentence", "Dev balanced accuracy"]
    for method, options in cases:
        found = runs.metrics(values, **_beer(method, "aroma", **options))
        shares = found["test"]["first_sentence_share"], found["dev"]["balanced_accuracy"]
        given = (f"--{k}" if v is True else f"--{k}={v}" for k, v in options.items())
        title = f"`{method} {' '.join(given)}`"
        yield [title, _f1_and_rate([found["test"]]), *(percent([share]) for share in shares)]


def _beer(method: str, aspect: str, **options: Any) -> Options:
    return {"method": method, "task": "beer", "aspect": aspect, **options}


def _f1_and_rate(seeds: list[dict[str, float]]) -> str:
    f1, rate = ([scores[name] for scores in seeds] for name in (F1, "selected"))
    return f"{percent(f1)} ({percent(rate, spread=False)})"


TABLES: dict[str, Callable[[flags.FlagValues], Rows]] = {
    table.__name__: table
    for tables in (
        (a2r, methods, variants, traps, movies, ratings, snli),
        (seat, controls, robust, encoders, ablation, pretrained),
        (demonstration, posthoc, weighting, explaining),
        (audit,),
    )
    for table in tables
}


def define(values: flags.FlagValues) -> None:
    description = f"One of: {', '.join(TABLES)}."
    flags.DEFINE_enum("table", None, list(TABLES), description, flag_values=values)
    runs.define(values)


def main(values: flags.FlagValues) -> None:
    header, *rows = TABLES[_command.require(values, "table")](values)
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    _command.run(__doc__, define, main)
