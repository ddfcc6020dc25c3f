"""Plots token F1 on HateXplain against the number of training posts whose marks are used.

    python -m experiments.marked_rows [--output=marked_rows.svg]

Each run trains on the same 3,000 posts. Dev has 300 posts, whose marks set the threshold.
"""

import json
from typing import Any

from absl import flags

import jaxrat
from experiments import figures
from jaxrat import files
from jaxrat.core.examples import Corpus, fixed_sample
from jaxrat.data.tasks import DataConfig, load_corpus
from launch import _command

COUNTS = (0, 30, 100, 300, 1000)
_SIZES = {"train": 3000, "dev": 300, "test": 600}


def rows_with(corpus: Corpus, marked: int) -> list[dict[str, object]]:
    """A table in which only that many training rows keep their marks."""
    rows: list[dict[str, object]] = []
    for split, size in _SIZES.items():
        examples = fixed_sample(corpus.splits[split], size)
        places = [place for place, example in enumerate(examples) if example.evidence]
        kept = set(fixed_sample(places, marked if split == "train" else None))
        for place, e in enumerate(examples):
            mask = list(map(int, e.rationale or ())) if place in kept else None
            rows.append({"text": e.tokens, "label": e.label, "rationale": mask, "split": split})
    return rows


def define(values: flags.FlagValues) -> None:
    _command.define_data_dir(values)
    figures.define_output(values, "marked_rows.svg")


def main(values: flags.FlagValues) -> None:
    with figures.drawing(values.output, 1) as (axes,):
        corpus = load_corpus(DataConfig(task="hatexplain"), files.find_data_dir(values.data_dir))
        scores = []
        for count in COUNTS:
            options: dict[str, Any] = {
                "rationale_weight": 1.0 if count else None,
                "faithfulness_examples": 0,
            }
            model = jaxrat.train(task=rows_with(corpus, count), quiet=True, audit=False, **options)
            test = (model.metrics or {})["test"]
            scores.append(100 * test["token_f1_mean"])
            shown = {name: test[name] for name in ("token_f1_mean", "accuracy", "selected")}
            print(json.dumps({"marked": count, **shown}), flush=True)
        axes.plot(COUNTS, scores, "o-", color="#3d8bd4", label="jaxrat")
        everything = 100 * test["token_f1_mean_everything"]
        axes.axhline(everything, color="#858585", linestyle=":", label="keeping every word")
        axes.set_xscale("symlog", linthresh=30, linscale=0.5)
        axes.set_xticks(COUNTS, map("{:,}".format, COUNTS))
        axes.minorticks_off()
        axes.set(xlim=(-5, 1300), xlabel="marked training posts", ylabel="token F1 on test")
        axes.legend(frameon=False)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
