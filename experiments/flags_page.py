"""Writes docs/flags.md from the commands and the configs.

python -m experiments.flags_page
"""

import collections
import dataclasses
import importlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

from launch import _command, _options

PAGE = Path(__file__).parents[1] / "docs" / "flags.md"
COMMANDS = ("train", "compare", "explain", "evaluate", "export")
Entry = tuple[str, str]  # A flag's name and its help.
_INTRODUCTION = """\
# Flags

`python -m experiments.flags_page` writes this page from the code.

Each command's own flags come first. The options after them are flags of both `jaxrat train` and
`jaxrat compare`, and keywords of `jaxrat.train`. A preset may replace the default shown here, and
`--print_config` shows the values in effect. `--noNAME` turns a switch off."""


def flags_of(command: str) -> flags.FlagValues:
    values = flags.FlagValues()
    importlib.import_module(f"launch.{command}").define(values)
    return values


def page() -> str:
    from jaxrat.config.settings import RunConfig

    parts = [_INTRODUCTION]
    for command in COMMANDS:
        values, shared = flags_of(command), _options.settable() if command in COMMANDS[:2] else ()
        own = [(name, " ".join(values[name].help.split())) for name in values if name not in shared]
        parts += [f"## jaxrat {command}", _table(own)]
    common = [
        f for name, f in _options.settable().items() if name in RunConfig.__dataclass_fields__
    ]
    parts += ["## Options of every run", _table(map(_entry, common))]
    parts.append("## Options of methods")
    for methods, entries in _by_methods():
        parts += [f"**For {', '.join(methods)}:**", _table(entries)]
    return "\n\n".join(parts) + "\n"


def _by_methods() -> Iterator[tuple[tuple[str, ...], list[Entry]]]:
    """The options that the same methods share, from the most widely shared."""
    from jaxrat.methods import FITTING

    owners: dict[Entry, list[str]] = collections.defaultdict(list)
    for where, recipes in FITTING.items():
        for name, recipe in recipes.items():
            title = name if FITTING["texts"].get(name) is recipe else f"{name} on {where}"
            for field in dataclasses.fields(recipe.config):
                owners[_entry(field)].append(title)
    groups = collections.defaultdict(list)
    for entry, methods in owners.items():
        groups[tuple(dict.fromkeys(methods))].append(entry)
    yield from sorted(groups.items(), key=lambda group: -len(group[0]))


def _entry(field: dataclasses.Field) -> Entry:
    return field.name, _options.describe(field)


def _table(entries: Iterable[Entry]) -> str:
    rows = (f"| `--{name}` | {re.sub(r'[|<*]', _escaped, text)} |" for name, text in entries)
    return "\n".join(["| Flag | Meaning |", "|---|---|", *rows])


def _escaped(sign: re.Match) -> str:
    return "\\" + sign[0]


def main(values: flags.FlagValues) -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    _command.run(__doc__, lambda values: None, main)
