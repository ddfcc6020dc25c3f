"""Trains what an analysis needs, and reuses the runs that it or `jaxrat compare` has finished."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

import jaxrat
from launch import _command

Rows = Iterator[list[str]]


def define(values: flags.FlagValues) -> None:
    description = "The word vectors, as in jaxrat train."
    flags.DEFINE_string("embeddings", None, description, flag_values=values)
    _command.define_data_dir(values)


def finished(values: flags.FlagValues, **options: Any) -> Path:
    """The folder of a finished run, under `runs/`. Faithfulness is left out unless asked for."""
    from jaxrat.config.resolve import default_workdir, resolve
    from jaxrat.run.folder import RunFolder
    from jaxrat.run.request import refuse_conflicts

    if values.embeddings:
        options["embeddings"] = values.embeddings
    if "faithfulness_examples" in resolve(options).in_effect():
        options.setdefault("faithfulness_examples", 0)
    folder = RunFolder(default_workdir(options))
    if folder.read_metrics() is None:
        jaxrat.train(data_dir=values.data_dir, quiet=True, audit=False, **options)
    refuse_conflicts(folder.path, folder.read_manifest(), resolve(options).flat())
    return folder.path
