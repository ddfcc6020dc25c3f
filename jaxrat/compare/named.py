"""Loads the papers' tables from `experiments.toml`."""

import tomllib
from importlib import resources
from typing import Any

from jaxrat.compare.experiment import Experiment


def _read_experiments() -> dict[str, Experiment]:
    file = resources.files("jaxrat.compare").joinpath("experiments.toml")
    entries = tomllib.loads(file.read_text("utf-8"))
    caveats = entries.pop("caveats")
    return {name: _parse_experiment(fields, caveats) for name, fields in entries.items()}


def _parse_experiment(fields: dict[str, Any], caveats: dict[str, str]) -> Experiment:
    columns, rows = fields.pop("columns", ()), fields.pop("published", {})
    return Experiment(
        published={source: dict(zip(columns, row, strict=True)) for source, row in rows.items()},
        options={"faithfulness_examples": 0} | fields.pop("options", {}),
        differences=fields.pop("differences", "").format_map(caveats),
        own_recipes=True,
        **fields,
    )


EXPERIMENTS = _read_experiments()
