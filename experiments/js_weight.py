"""Plots A2R's token F1 on beer aroma against its Jensen-Shannon weight: figure 5 of its paper.

python -m experiments.js_weight [--output=js_weight.svg]
"""

import json

from absl import flags

from experiments import figures, runs
from launch import _command

WEIGHTS = (0.0, 0.1, 1.0, 10.0, 100.0)


def define(values: flags.FlagValues) -> None:
    runs.define(values)
    figures.define_output(values, "js_weight.svg")


def main(values: flags.FlagValues) -> None:
    with figures.drawing(values.output, 1) as [axes]:
        f1, accuracy = [], []
        for weight in WEIGHTS:
            found = runs.metrics(
                values, method="a2r", task="beer", aspect="aroma", js_weight=weight
            )
            f1.append(100 * found["test"]["token_f1_micro"])
            accuracy.append(100 * found["dev"]["balanced_accuracy"])
        axes.plot(WEIGHTS, f1, ".-", color="#3d8bd4", label="test token F1")
        axes.plot(WEIGHTS, accuracy, ".-", color="#d9822b", label="dev balanced accuracy")
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.7)
        axes.set_xticks(WEIGHTS, [f"{weight:g}" for weight in WEIGHTS])
        axes.set(xlabel="--js_weight", ylabel="percent", ylim=(0, 100), title="A2R on beer aroma")
        axes.legend(frameon=False)
        print(json.dumps({"js_weight": WEIGHTS, "token_f1": f1, "balanced_accuracy": accuracy}))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
