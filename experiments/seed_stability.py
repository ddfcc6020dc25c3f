"""Plots how far attention differs between training seeds: figure 2 of SEAT's paper.

python -m experiments.seed_stability [--output=seed_stability.svg]
"""

import json
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Float, Int

from experiments import figures, runs
from experiments.seat_controls import SEEDS, trained
from jaxrat.core import files
from jaxrat.data.datasets import sst
from launch import _command

EDGES = (0.25, 0.5, 0.75)
COLOURS = {"negative": figures.COLOURS["hardkuma"], "positive": figures.COLOURS["bernoulli"]}


def define(values: flags.FlagValues) -> None:
    runs.define(values)
    figures.define_output(values, "seed_stability.svg")


def main(values: flags.FlagValues) -> None:
    from jaxrat.evaluation.stability import jsd

    test, means = sst.load_sst2(files.find_data_dir(values.data_dir)).splits["test"], {}
    with figures.drawing(values.output, 2) as panels:
        for axes, method in zip(panels, ("attention", "seat"), strict=True):
            seeds = [trained(values, method, "sst2", seed) for seed in SEEDS]
            base, *others = ([p.scores for p in run.predict(test)] for run in seeds)
            divergences = np.max([list(map(jsd, base, other)) for other in others], axis=0)
            bins = np.digitize([weights.max() for weights in base], EDGES)
            _violins(axes, divergences, bins, np.array([example.label for example in test]))
            axes.set(title=method, xlabel="largest JSD from another seed", xlim=(0, 0.7))
            means[method] = float(divergences.mean())
        panels[0].set_ylabel("largest weight in the text")
        panels[1].legend(frameon=False)
        print(json.dumps(means))


def _violins(
    axes: Any,
    divergences: Float[np.ndarray, " texts"],
    bins: Int[np.ndarray, " texts"],
    labels: Int[np.ndarray, " texts"],
) -> None:
    for label, (name, colour) in enumerate(COLOURS.items()):
        axes.plot([], [], color=colour, linewidth=6, alpha=0.6, label=name)
        for place in range(len(EDGES) + 1):
            if len(own := divergences[(bins == place) & (labels == label)]) > 2:
                shape = {"side": ("high", "low")[label], "orientation": "horizontal"}
                drawn = axes.violinplot(own, [place], widths=0.9, showextrema=False, **shape)
                drawn["bodies"][0].set(color=colour, alpha=0.6)
    names = [f"{low:g} to {high:g}" for low, high in zip((0, *EDGES), (*EDGES, 1), strict=True)]
    axes.set_yticks(range(len(names)), names)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
