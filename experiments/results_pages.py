"""Runs the docs' `jaxrat compare` commands, and renews the figures in the table beneath each.

    python -m experiments.results_pages [--only=sst,a2r] [--jobs=2]

A page's table chooses its rows and columns, by their titles in its commands' first tables.
Finished runs in runs/ are reused.
"""

import collections
import re
import shlex
import subprocess
import sys
from pathlib import Path

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError
from launch import _command

DOCS = Path(__file__).parents[1] / "docs"
_TABLE = r"(?P<table>(?:^\|.*\n)+)"
_COMMAND = re.compile(r"^jaxrat compare (--experiment=(\w+).*)\n", re.M)
BLOCK = re.compile(rf"```sh\n(?P<commands>(?:{_COMMAND.pattern})+)```\n\n{_TABLE}", re.M)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_list("only", [], "The experiments to run. Default: all.", flag_values=values)
    flags.DEFINE_integer("jobs", 1, "Runs at a time.", lower_bound=1, flag_values=values)


def main(values: flags.FlagValues) -> None:
    found = [
        (p, block) for p in DOCS.glob("*.md") for block in BLOCK.finditer(p.read_text("utf-8"))
    ]
    if unknown := set(values.only).difference(*(commands(block).values() for _, block in found)):
        raise JaxratError(f"--only has {min(unknown)}, but no page has a table of that experiment.")
    for page, block in found:
        if not values.only or set(values.only) & set(commands(block).values()):
            outputs = [_output(arguments, values.jobs) for arguments in commands(block)]
            new = block[0].replace(block["table"], renewed(block["table"], *outputs))
            files.write_text(page, page.read_text("utf-8").replace(block[0], new))


def commands(block: re.Match) -> dict[str, str]:
    """The arguments of each command above a table, with its experiment."""
    return dict(_COMMAND.findall(block["commands"]))


def renewed(table: str, *outputs: str) -> str:
    """The page's table, with the figures of the first table in each comparison's output.

    A cell that none of them has is left empty.
    """
    figures: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for output in outputs:
        titles, _, *rows = map(_cells, re.findall(_TABLE, output, re.M)[0].splitlines())
        for row in rows:
            figures[row[0]] |= dict(zip(titles, row, strict=True))
    header, rule, *old = table.splitlines()
    titles, names = _cells(header), [_cells(row)[0] for row in old]
    if unknown := {*titles, *names}.difference(figures, *figures.values()):
        raise JaxratError(f"The comparison has no row or column {min(unknown)!r}.")
    new = [[figures[name].get(title, "") for title in titles] for name in names]
    lines = (re.sub(" +", " ", f"| {' | '.join(row)} |") for row in new)
    return "\n".join([header, rule, *lines, ""])


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.split("|")[1:-1]]


def _output(arguments: str, jobs: int) -> str:
    command = [sys.executable, "-m", "launch.compare", *shlex.split(arguments), f"--jobs={jobs}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        raise JaxratError(f"{arguments} did not finish, so its table is left as it was.")
    return done.stdout


if __name__ == "__main__":
    _command.run(__doc__, define, main)
