"""Reads the `config.json` of any run format as one of the present format."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrat.config.settings import Config, RunConfig
from jaxrat.core.options import fields_of, values_for
from jaxrat.errors import warn
from jaxrat.run.formats.linear_2 import RetiredRunConfig

# The keys that formats 2 and 3 added. Format 1 does not record which options the user gave.
LATER_KEYS: Mapping[str, Any] = {"typed": (), "inputs": {}, "marks": "", "commits": {}}


def read_config(saved: Mapping[str, Any]) -> Config:
    """Returns a saved run's settings. An option that it lacks gets the value of its time."""
    retired = saved.get("linear") and saved["format_version"] == 2
    run = _build(RetiredRunConfig if retired else RunConfig, saved)
    return Config(run, _build(run.recipe.config, saved))


def advise_training_again(path: Path) -> None:
    """Warns about a run or an export of 0.2.0's default recipe, which can no longer train."""
    warn(
        f"{path} is from jaxrat 0.2.0's linear recipe, in which words that are not highlighted can "
        "decide the label, and whose exports can give private words away. It answers as it did. "
        "Train it again, in a new `workdir`."
    )


def _build(config: type[Any], saved: Mapping[str, Any]) -> Any:
    values = {name: field.metadata["before"] for name, field in fields_of(config).items()}
    values |= values_for(config, saved)
    # Today's default need not be what the run used, so none is filled in.
    if lacking := [name for name, value in values.items() if value is dataclasses.MISSING]:
        raise KeyError(lacking[0])
    return config(**values)
