"""Runs the docs' `launch.compare` commands, and puts each one's output beneath it.

    python -m experiments.results_pages [--only=sst,a2r] [--jobs=2]

Finished runs in runs/ are reused.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from absl import flags

from jaxrat.core import files
from jaxrat.errors import JaxratError
from launch import _command

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(
    r"(?P<head>```sh\npython (?P<command>-m launch\.compare --experiment=(?P<name>\w+)[^`]*)```\n\n"
    r"<!-- output -->\n).*?(?=<!-- end -->)",
    re.DOTALL,
)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_list("only", [], "The experiments to run. Default: all.", flag_values=values)
    flags.DEFINE_integer("jobs", 1, "Runs at a time.", lower_bound=1, flag_values=values)


def main(values: flags.FlagValues) -> None:
    for page in sorted(DOCS.glob("*.md")):
        for block in _BLOCK.finditer(page.read_text("utf-8")):
            if block["name"] in (values.only or [block["name"]]):
                output = _folded(_output(block["command"], block["name"], values.jobs))
                text = page.read_text("utf-8").replace(block[0], f"{block['head']}{output}\n")
                files.write_text(page, text)


def _output(command: str, name: str, jobs: int) -> str:
    """It also renews the plot, if the docs show it."""
    arguments = [sys.executable, *shlex.split(command.replace("\\\n", " ")), f"--jobs={jobs}"]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        raise JaxratError(f"{name} did not finish, so its page is left as it was.")
    if (figure := DOCS / "figures" / f"{name}.svg").exists():
        plots = Path("runs").glob(f"compare-{name}-*/plot.svg")
        shutil.copyfile(max(plots, key=lambda plot: plot.stat().st_mtime), figure)
    return done.stdout.strip()


def _folded(markdown: str) -> str:
    """Under an overview of the tasks, each task's own table is folded away."""
    *tables, remarks = re.split(r"\n\n(?=\*\*|- )", markdown)
    if len(tables) > 1 and "in brackets**" in tables[0]:
        tables = [tables[0], "<details><summary>Each task</summary>", *tables[1:], "</details>"]
    return "\n\n".join(["", *tables, remarks, ""])[1:-1]


if __name__ == "__main__":
    _command.run(__doc__, define, main)
