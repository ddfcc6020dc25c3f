"""Plots the treebank's labels of the words that are kept and dropped: HardKuma's figure 5.

python -m experiments.word_sentiment [--output=word_sentiment.svg]
"""

import json
from collections.abc import Sequence

import numpy as np
from absl import flags
from jaxtyping import Bool

from experiments import figures, runs
from jaxrat.core import files
from jaxrat.data.datasets import sst
from launch import _command

RATE = 0.25


def kept_by_label(labels: Sequence[str], mask: Bool[np.ndarray, " words"]) -> dict[str, list[int]]:
    """For each label, how many of its words are kept, and how many dropped."""
    own = {label: mask[np.equal(labels, label)] for label in sst.LABELS}
    return {label: [int(kept.sum()), int((~kept).sum())] for label, kept in own.items()}


def define(values: flags.FlagValues) -> None:
    runs.define(values)
    figures.define_output(values, "word_sentiment.svg")


def main(values: flags.FlagValues) -> None:
    from jaxrat.compare.named import SMALL_LSTM
    from jaxrat.run.load import load_run

    folder, counts = files.find_data_dir(values.data_dir), {}
    dev = sst.load_sst(folder).splits["dev"]
    labels = [label for sentence in sst.word_sentiments(folder, "dev") for label in sentence]
    with figures.drawing(values.output, 2) as panels:
        for axes, method in zip(panels, ("hardkuma", "bernoulli"), strict=True):
            run = runs.finished(values, method=method, task="sst", selection=RATE, **SMALL_LSTM)
            # Not `explain`, which would split the treebank's words anew.
            mask = np.concatenate([prediction.mask for prediction in load_run(run).predict(dev)])
            counts[method] = kept_by_label(labels, mask)
            kept, dropped = np.array(list(counts[method].values())).T
            share, names = kept / (kept + dropped), _with_sizes(counts[method])
            axes.barh(names, share, color=figures.COLOURS[method])
            axes.barh(names, 1 - share, left=share, color=figures.COLOURS["full"], alpha=0.25)
            axes.bar_label(axes.containers[0], fmt="{:.0%}", padding=3)
            axes.xaxis.set_major_formatter("{x:.0%}")
            axes.set(title=f"{method}, {mask.mean():.0%} of dev words", xlabel="kept, then dropped")
        print(json.dumps(counts))


def _with_sizes(counts: dict[str, list[int]]) -> list[str]:
    return [f"{label}\n{sum(both):,} words" for label, both in counts.items()]


if __name__ == "__main__":
    _command.run(__doc__, define, main)
