"""The audit on healthy runs, and on runs with a known fault."""

import random
import warnings
from typing import Any

from absl import flags

import jaxrat
from experiments.runs import Rows
from jaxrat.files import find_data_dir

_AROMA = {"task": "beer", "aspect": "aroma"}
_SHUFFLED = "`sst2` with shuffled labels"
_RUNS: list[dict[str, Any]] = [
    {"task": "toy"},
    {"task": "sst2"},
    {"method": "a2r", **_AROMA},
    {"task": "toy", "bias": 0.9},
    {"method": "rnp", **_AROMA, "bias": 0.8},
    {"method": "rnp", **_AROMA, "skew": 10},
    {"method": "rnp", "task": "beer", "aspect": "palate", "skew": 20},
    {"task": "imdb_shortcut"},
]


def audit(values: flags.FlagValues) -> Rows:
    """`--embeddings` is for beer."""
    yield ["Run", "Warnings"]
    titles = [f"`{' '.join(f'--{name}={value}' for name, value in run.items())}`" for run in _RUNS]
    shuffled = {"task": _shuffled(values)}
    for title, options in zip([*titles, _SHUFFLED], [*_RUNS, shuffled], strict=True):
        vectors = values.embeddings if options["task"] == "beer" else None
        with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
            model = jaxrat.train(
                data_dir=values.data_dir, quiet=True, embeddings=vectors, **options
            )
        assert model.audit
        failed = (f"`{check['name']}`" for check in model.audit["checks"] if not check["passed"])
        yield [title, ", ".join(failed) or "None"]


def _shuffled(values: flags.FlagValues) -> tuple[list[str], list[Any]]:
    from jaxrat.data.tasks import DataConfig, load_corpus

    train = load_corpus(DataConfig(task="sst2"), find_data_dir(values.data_dir)).splits["train"]
    labels = random.Random(0).sample([example.label for example in train], len(train))
    return [example.text for example in train], labels
