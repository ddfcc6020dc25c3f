"""Writes docs/flags.md from the commands and the resolved settings.

python -m experiments.flags_page
"""

import importlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import flags

from launch import _command, _options

PAGE = Path(__file__).parents[1] / "docs" / "flags.md"
COMMANDS = ("train", "compare", "explain", "evaluate", "export")
EVERYDAY = (
    *("task", "workdir", "text_column", "label_column", "dev_file", "test_file", "label_type"),
    *("selection", "unit", "ignore", "rationale_column", "rationale_weight", "method", "encoder"),
    *("embeddings", "preset", "epochs", "seed", "max_examples", "print_config"),
)
_INTRODUCTION = f"""\
# Flags

`python -m experiments.flags_page` writes this page from the code.

The options of a run are flags of `jaxrat train` and `jaxrat compare`, and keywords of
`jaxrat.train`. `--noNAME` turns a switch off, and a flag that would do nothing is refused. The
tables give two defaults:

- **Your file** is the default recipe on {_options.TYPICAL_ROWS:,} English texts of \
{_options.TYPICAL_WORDS} words, in even classes.
  The cell is empty if that recipe does not use the flag, or infers it.
- **Built-in tasks** is HardKuma's value, with the tasks that differ in brackets. For a flag that
  HardKuma lacks, it is the value on `sst`, with the methods that differ.

Other data, another `--method` and `--preset=paper` change some defaults. `--print_config` shows
every value that a command would use, and where it comes from."""


def flags_of(command: str) -> flags.FlagValues:
    values = flags.FlagValues()
    importlib.import_module(f"launch.{command}").define(values)
    return values


def _subjects() -> dict[str, list[str]]:
    """Returns the flags under each heading. A flag goes under the first heading that has it."""
    from jaxrat.config.settings import WORD_VECTOR_OPTIONS, RunConfig
    from jaxrat.core.options import fields_of
    from jaxrat.data.tasks import DataConfig
    from jaxrat.methods import LINEAR_METHODS, METHODS, POSTHOC_METHODS
    from jaxrat.methods.classifier import ClassifierConfig
    from jaxrat.methods.mitigation import MitigationConfig
    from jaxrat.methods.training import TrainingConfig

    def options_of(*recipes: str) -> list[str]:
        known = METHODS | POSTHOC_METHODS | {"phrases": LINEAR_METHODS["hardkuma"]}
        return [name for recipe in recipes for name in fields_of(known[recipe].config)]

    left, subjects = {*_options.settable(), *EVERYDAY}, {}
    headings: dict[str, Iterable[str]] = {
        "Everyday flags": EVERYDAY,
        "Data": fields_of(DataConfig),
        "Word vectors": WORD_VECTOR_OPTIONS,
        "Training": [*fields_of(RunConfig), *fields_of(TrainingConfig)],
        "Encoders": fields_of(ClassifierConfig),
        "Remedies for shortcuts": [*fields_of(MitigationConfig), "borrowing"],
        "Selecting words": options_of("phrases", "hardkuma", "3player", "a2r", "mcd"),
        "Explaining a black box": options_of(*POSTHOC_METHODS),
        "Attention": _options.settable(),
    }
    for heading, names in headings.items():
        subjects[heading] = [name for name in dict.fromkeys(names) if name in left]
        left -= set(names)
    return subjects


def page() -> str:
    parts, train, defaults = [_INTRODUCTION], flags_of("train"), _options.defaults()
    meanings = {name: train[name].help for name in train}
    meanings |= {name: _options.describe(field) for name, field in _options.settable().items()}
    for heading, names in _subjects().items():
        rows = [(name, meanings[name], *defaults.get(name, ("", ""))) for name in names]
        parts += [f"## {heading}", _table(["Flag", "Meaning", "Your file", "Built-in tasks"], rows)]
    parts.append("## Other flags of each command")
    listed = {"train": {*_options.settable(), *EVERYDAY}, "compare": set(_options.settable())}
    for command in COMMANDS:
        values = flags_of(command)
        others = [
            (name, values[name].help) for name in values if name not in listed.get(command, ())
        ]
        parts += [f"### jaxrat {command}", _table(["Flag", "Meaning"], others)]
    return "\n\n".join(parts) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for name, *cells in rows:
        escaped = (re.sub(r"[|<*]", r"\\\g<0>", " ".join(cell.split())) for cell in cells)
        lines.append(f"| `--{name}` | {' | '.join(escaped)} |")
    return "\n".join(lines)


def main(values: flags.FlagValues) -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    _command.run(__doc__, lambda values: None, main)
