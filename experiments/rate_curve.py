"""Plots the task's score against the share of words kept: figures 3 and 4 of HardKuma's paper.

python -m experiments.rate_curve --task=beer_rating|sst [--output=rate_curve.svg]
"""

import json
from typing import Any, NamedTuple

from absl import flags

from experiments import figures, runs
from launch import _command


class Curve(NamedTuple):
    title: str
    split: str
    metric: str
    rates: tuple[float, ...]
    options: dict[str, Any]


# Short runs: a small network on SST, and a part of the data on beer.
SMALL = {"hidden_size": 50, "principal_components": 100, "dropout": 0.3}
CURVES = {
    "sst": Curve("SST", "dev", "accuracy", (0.1, 0.25, 0.4, 0.7), SMALL),
    "beer_rating": Curve(
        "Beer, all aspects",
        "dev",
        "mse",
        (0.1, 0.3, 0.6),
        {"aspect": "all", "max_examples": 5000},
    ),
}


def define(values: flags.FlagValues) -> None:
    description = f"One of: {', '.join(CURVES)}."
    flags.DEFINE_enum("task", None, list(CURVES), description, flag_values=values)
    runs.define(values)
    figures.define_output(values, "rate_curve.svg")


def main(values: flags.FlagValues) -> None:
    task = _command.require(values, "task")
    curve = CURVES[task]

    def point(**options: Any) -> tuple[float, float]:
        scores = runs.metrics(values, task=task, **curve.options, **options)[curve.split]
        return scores["selected"], scores[curve.metric]

    with figures.drawing(values.output, 1) as [axes]:
        points = {
            method: [point(method=method, selection=r) for r in curve.rates]
            for method in ("hardkuma", "bernoulli")
        }
        points["full"] = [point(method="full")]
        for (method, line), marker in zip(points.items(), "xo*", strict=True):
            colour = figures.COLOURS[method]
            axes.plot(*zip(*line, strict=True), marker=marker, color=colour, label=method)
        axes.axhline(points["full"][0][1], color=figures.COLOURS["full"], linestyle=":", lw=1)
        axes.xaxis.set_major_formatter("{x:.0%}")
        label = f"{curve.split} {curve.metric.replace('mse', 'MSE')}"
        axes.set(title=curve.title, xlabel="words kept", ylabel=label, xlim=(0, 1.05))
        axes.legend(frameon=False)
        print(json.dumps(points))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
