"""Trains what an experiment needs, and reuses what has finished."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import jaxrat
from jaxrat.data.examples import Example
from launch import _command

Rows = Iterator[list[str]]


def define(values: flags.FlagValues) -> None:
    description = "The word vectors, as in launch.train."
    flags.DEFINE_string("embeddings", None, description, flag_values=values)
    _command.define_data_dir(values)


def finished(values: flags.FlagValues, **options: Any) -> Path:
    """The folder of a finished run, under `runs/`. Faithfulness is left out unless asked for."""
    from jaxrat.config import default_workdir, resolve
    from jaxrat.run_folder import RunFolder
    from jaxrat.teacher import with_teachers_settings

    if values.embeddings and not options.get("encoder", "").startswith("hf:"):
        options["embeddings"] = values.embeddings
    options = with_teachers_settings(options)
    if "faithfulness_examples" in resolve(options).in_effect():
        options.setdefault("faithfulness_examples", 0)
    config = resolve(options)
    folder = RunFolder(default_workdir(config))
    if folder.read_metrics() is None:
        jaxrat.train(data_dir=values.data_dir, quiet=True, audit=False, **options)
    folder.refuse_other_config(config)
    return folder.path


def metrics(values: flags.FlagValues, **options: Any) -> dict[str, dict[str, float]]:
    return scores_in(finished(values, **options))


def scores_in(folder: Path) -> dict[str, dict[str, float]]:
    from jaxrat.run_folder import RunFolder

    return RunFolder(folder).read_metrics() or {}


def test_split(values: flags.FlagValues, model: "jaxrat.Model") -> list[Example]:
    from jaxrat.data.tasks import load_corpus
    from jaxrat.files import find_data_dir

    return load_corpus(model._run, find_data_dir(values.data_dir)).splits["test"]


def percent(fractions: list[float], spread: bool = True) -> str:
    mean = f"{100 * np.mean(fractions):.1f}"
    return f"{mean} ± {100 * np.std(fractions, ddof=1):.1f}" if spread and fractions[1:] else mean
