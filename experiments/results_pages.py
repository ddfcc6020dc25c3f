"""Runs the docs' `jaxrat compare` commands, and renews the figures in the table beneath each.

    python -m experiments.results_pages [--only=sst,a2r] [--jobs=2]

A page's table chooses its rows and columns, by their titles in the command's first table. Finished
runs in runs/ are reused.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from absl import flags

from jaxrat.core import files
from jaxrat.errors import JaxratError
from launch import _command

DOCS = Path(__file__).parents[1] / "docs"
_TABLE = r"(?P<table>(?:^\|.*\n)+)"
BLOCK = re.compile(
    r"```sh\njaxrat compare (?P<arguments>--experiment=(?P<name>\w+).*)\n```\n\n" + _TABLE, re.M
)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_list("only", [], "The experiments to run. Default: all.", flag_values=values)
    flags.DEFINE_integer("jobs", 1, "Runs at a time.", lower_bound=1, flag_values=values)


def main(values: flags.FlagValues) -> None:
    found = [
        (p, block) for p in DOCS.glob("*.md") for block in BLOCK.finditer(p.read_text("utf-8"))
    ]
    if unknown := set(values.only) - {block["name"] for _, block in found}:
        raise JaxratError(f"--only has {min(unknown)}, but no page has a table of that experiment.")
    for page, block in found:
        if block["name"] in (values.only or [block["name"]]):
            table = renewed(block["table"], _output(block, values.jobs))
            text = page.read_text("utf-8").replace(
                block[0], block[0].replace(block["table"], table)
            )
            files.write_text(page, text)


def renewed(table: str, output: str) -> str:
    """The page's table, with the figures of the first table in a comparison's output."""
    titles, _, *rows = map(_cells, re.findall(_TABLE, output, re.M)[0].splitlines())
    figures = {row[0]: dict(zip(titles, row, strict=True)) for row in rows}
    header, rule, *old = table.splitlines()
    try:
        new = [[figures[_cells(row)[0]][title] for title in _cells(header)] for row in old]
    except KeyError as error:
        raise JaxratError(f"The comparison has no row or column {error}.") from error
    lines = (f"| {' | '.join(row)} |".replace("  ", " ") for row in new)
    return "\n".join([header, rule, *lines, ""])


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.split("|")[1:-1]]


def _output(block: re.Match, jobs: int) -> str:
    arguments = [*shlex.split(block["arguments"]), f"--jobs={jobs}"]
    command = [sys.executable, "-m", "launch.compare", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        raise JaxratError(f"{block['name']} did not finish, so its table is left as it was.")
    return done.stdout


if __name__ == "__main__":
    _command.run(__doc__, define, main)
