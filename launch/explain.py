"""Predicts from new text, and shows which words the model decided on.

    python -m launch.explain --workdir=DIR (--text="..." | --input=FILE) [--output=FILE]
    python -m launch.explain --workdir=DIR --premise="..." --hypothesis="..."

It prints one JSON object a text. In a terminal, it also draws the highlights, on stderr.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

import jaxrat
from jaxrat import files
from jaxrat.data.inputs import read_pairs, read_texts
from jaxrat.errors import JaxratError
from launch import _command

_TEXTS_AT_ONCE = 512
_SOURCES = ("text", "input", "premise", "hypothesis")


def define(values: flags.FlagValues) -> None:
    for name, description in {
        "workdir": "The folder of a training run.",
        "text": "One text to explain.",
        "premise": "The first sentence of one pair to explain.",
        "hypothesis": "Its second sentence.",
        "input": "A file with one text a line, or one pair with a tab between its sides. "
        "For a model of images, a picture or a .npy file.",
        "black_box": "MODULE:FUNCTION, if the run explains a function.",
        "output": "A file to write instead of printing: .jsonl, .csv or .html.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)


def main(values: flags.FlagValues) -> None:
    workdir = files.user_path(_command.require(values, "workdir"))
    given = [name for name in _SOURCES if values[name].value is not None]
    source = None if values.input is None else files.user_path(values.input)
    if given not in (["text"], ["input"], ["premise", "hypothesis"]):
        raise JaxratError("Give either --text, or --input, or --premise with --hypothesis.")
    if source and source.is_file() and not source.stat().st_size:
        raise JaxratError(f"{source} is empty, so there is nothing to explain.")

    from jaxrat.report import outputs

    model = jaxrat.load(workdir, black_box=values.black_box)
    explanations = _explain(model, source, values)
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
    outputs.write_file(explanations, output, model._marking)


def _explain(model: "jaxrat.Model", source: Path | None, values: flags.FlagValues) -> Iterator[Any]:
    from jaxrat.data.new_images import read_images

    paired, image = model._task.paired, model._vocabulary.image
    texts: Iterator[Any]
    if image:
        if source is None:
            raise JaxratError(f"The model in {model.workdir} explains images. Give --input.")
        texts = iter(read_images(source, image))
    elif source:
        texts = read_pairs(source) if paired else read_texts(source)
    elif paired != (values.text is None):
        wanted = "pairs. Give --premise and --hypothesis" if paired else "single texts. Give --text"
        raise JaxratError(f"The model in {model.workdir} explains {wanted}, or --input.")
    else:
        texts = iter([(values.premise, values.hypothesis) if paired else values.text])
    chunk: list[Any]
    while chunk := list(itertools.islice(texts, _TEXTS_AT_ONCE)):
        yield from model.explain(chunk)


def _drawing(explanations: Iterable[Any]) -> Iterator[Any]:
    from jaxrat.report import summary, terminal

    console = terminal.make_console(stderr=True)
    for explanation in explanations:
        yield explanation
        terminal.print_case(console, summary.Case(explanation))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
