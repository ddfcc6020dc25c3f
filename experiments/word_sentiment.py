"""Which words HardKuma keeps, by the treebank's label for each word: figure 5 of its paper."""

import re

import numpy as np
from absl import flags

from experiments import runs
from experiments.runs import Rows
from jaxrat.files import find_data_dir

_LEAF = re.compile(r"\(([0-4])\s+[^()\s][^()]*\)")


def words(values: flags.FlagValues) -> Rows:
    """The share of dev's words that the runs of `--experiment=sst_paper` keep."""
    from jaxrat.data.datasets import sst
    from jaxrat.data.downloads import fetch_members
    from jaxrat.run.load import load_run

    folder = find_data_dir(values.data_dir)
    [trees] = fetch_members(sst.ARCHIVE, folder / "sst", ["trees/dev.txt"])
    labels = np.array([int(label) for _, tree in trees.lines() for label in _LEAF.findall(tree)])
    yield ["Method", *sst.LABELS]
    for method in ("hardkuma", "bernoulli"):
        run = load_run(runs.finished(values, method=method, task="sst", preset="paper"))
        kept = np.concatenate([p.mask for p in run.predict(run.corpus(folder).splits["dev"])])
        yield [method, *(f"{kept[labels == y].mean():.0%}" for y in range(len(sst.LABELS)))]
