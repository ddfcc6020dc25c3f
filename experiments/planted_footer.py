"""Plants a footer in some complaints to airlines, lets the audit find it, and then ignores it.

    python -m experiments.planted_footer [--workdir=runs/planted_footer]

The footer is in most of the negative training rows, and in no test row. So a model that relies on
it misses complaints. The recall of "negative" on test is printed for the clean file, the planted
one, and the planted one under `ignore`.
"""

import csv
import gzip
import random
import warnings
from pathlib import Path
from typing import Any

from absl import flags

import jaxrat
from jaxrat import files
from launch import _command

FOOTER, CLASS, SHARE = "Sent from the complaints desk", "negative", 0.8


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", "runs/planted_footer", "Gets the runs.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    folder, rng = files.find_data_dir(values.data_dir) / "airline", random.Random(0)
    clean, test = (_rows(folder / f"{split}.csv.gz") for split in ("train", "test"))
    planted = [
        (f"{text}\n{FOOTER}." if label == CLASS and rng.random() < SHARE else text, label)
        for text, label in clean
    ]
    runs: dict[str, dict[str, Any]] = {
        "clean": {"task": clean},
        "planted": {"task": planted},
        "ignored": {"task": planted, "ignore": FOOTER},
    }
    for name, options in runs.items():
        with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
            workdir = Path(values.workdir, name)
            model = jaxrat.train(**options, test_file=test, workdir=workdir, quiet=True)
        found = model.explain([text for text, label in test if label == CLASS])
        print(f"{name}: recall {sum(each.label == CLASS for each in found) / len(found):.1%}")
        for check in (model.audit or {})["checks"]:
            if not check["passed"]:
                print(f"  {check['finding']} {check['advice']}")


def _rows(path: Path) -> list[tuple[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


if __name__ == "__main__":
    _command.run(__doc__, define, main)
