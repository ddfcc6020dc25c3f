"""Classifies new text, and shows which words the model decided on.

    python -m launch.explain --workdir=DIR (--text="..." | --input=FILE) [--output=FILE]

It prints one JSON object a text. In a terminal, it also draws the highlights, on stderr.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

import jaxrat
from jaxrat import files
from jaxrat.data.lines import TextFile
from jaxrat.errors import JaxratError
from launch import _command

_TEXTS_AT_ONCE = 512
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"}


def define(values: flags.FlagValues) -> None:
    for name, description in {
        "workdir": "The folder of a training run.",
        "text": "One text to explain.",
        "input": "A file with one text a line.",
        "output": "A file to write instead of printing: .jsonl, .csv or .html.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)


def main(values: flags.FlagValues) -> None:
    workdir = files.user_path(_command.require(values, "workdir"))
    if (values.text is None) == (values.input is None):
        raise JaxratError("Give either --text or --input, and not both.")
    source = None if values.input is None else files.user_path(values.input)
    texts = iter([values.text]) if source is None else _lines(source)

    from jaxrat.report import outputs

    explanations = _explain(workdir, texts)
    if values.output is None:
        drawn = sys.stdout.isatty() and sys.stderr.isatty()
        outputs.write_jsonl(_drawing(explanations) if drawn else explanations, sys.stdout)
        return
    output = files.user_path(values.output)
    own_files = [workdir / "history.jsonl", workdir / "report.html", source]
    if output.resolve() in [path.resolve() for path in own_files if path]:
        raise JaxratError(
            f"--output would overwrite {output}, which is the input or part of the run."
        )
    outputs.write_file(explanations, output)


def _lines(path: Path) -> Iterator[str]:
    if _TABLES & {suffix.lower() for suffix in path.suffixes}:
        raise JaxratError(f"{path} is a table, but --input takes plain text, one text a line.")
    if path.is_file() and not path.stat().st_size:
        raise JaxratError(f"{path} is empty. Give a file with one text a line.")
    return (line for _, line in TextFile(path).lines())


def _explain(workdir: Path, texts: Iterator[str]) -> Iterator["jaxrat.Explanation"]:
    model = jaxrat.load(workdir)
    while chunk := list(itertools.islice(texts, _TEXTS_AT_ONCE)):
        yield from model.explain(chunk)


def _drawing(explanations: Iterable["jaxrat.Explanation"]) -> Iterator["jaxrat.Explanation"]:
    from jaxrat.report import summary, terminal

    console = terminal.make_console(stderr=True)
    for explanation in explanations:
        yield explanation
        terminal.print_case(console, summary.Case(explanation))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
