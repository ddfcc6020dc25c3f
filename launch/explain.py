"""Predicts from new text, and shows which words the model decided on.

    jaxrat explain --workdir=DIR (--text="..." | --input=FILE) [--output=FILE]
    jaxrat explain --workdir=DIR --premise="..." --hypothesis="..."

It prints one JSON object a text. In a terminal, it also draws the highlights, on stderr.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxrat.core import files
from jaxrat.errors import JaxratError
from launch import _command, _plugins

if TYPE_CHECKING:
    from jaxrat.run.exported import LoadedExport
    from jaxrat.run.load import LoadedRun

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 1024, 1_000_000
_SOURCES = ("text", "input", "premise", "hypothesis")
_OF_INPUT = ("text_column", "pair_column", "sheet", "encoding")


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    for name, description in {
        "workdir": "The folder of a training run, or an export.",
        "text": "One text to explain.",
        "premise": "The first sentence of one pair to explain.",
        "hypothesis": "Its second sentence.",
        "input": "Any file or folder that training reads, or a file with one text a line, or "
        "one pair with a tab between its sides. For a model of images, a picture or a .npy file.",
        "text_column": "The column of texts. Default: that of training, or else it is inferred.",
        "pair_column": "The column of second sentences, for a model of pairs.",
        "sheet": "The sheet of an .xlsx file that has several.",
        "encoding": "That of a text file, if it is detected wrongly.",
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
    for name in _OF_INPUT:
        if values[name].value is not None and not source:
            raise JaxratError(f"--{name} only acts with --input. Leave it out.")
    if source and source.is_file() and not source.stat().st_size:
        raise JaxratError(f"{source} is empty, so there is nothing to explain.")

    from jaxrat.report import outputs
    from jaxrat.run.exported import LoadedExport, load_run_or_export
    from jaxrat.run.inputs import refuse_among, refuse_overwriting

    run = load_run_or_export(workdir, values.black_box)
    chunks = _chunks(_inputs(run, source, values))
    explanations = (explanation for chunk in chunks for explanation in run.explain(chunk))
    if values.output is None:
        drawn = sys.stdout.isatty() and sys.stderr.isatty()
        outputs.write_jsonl(_drawing(explanations) if drawn else explanations, sys.stdout)
        return
    output = files.user_path(values.output)
    read = [source] if source else []
    if isinstance(run, LoadedExport):
        refuse_among(output, [*read, *run.parts])
    else:
        refuse_overwriting(output, run.folder, files.find_data_dir(None), read)
    outputs.write_file(explanations, output, run.marking)


def _inputs(
    run: "LoadedRun | LoadedExport", source: Path | None, values: flags.FlagValues
) -> Iterable[Any]:
    from jaxrat.data.new_images import read_images
    from jaxrat.data.tables.columns import Columns
    from jaxrat.data.tables.streams import read_inputs
    from jaxrat.data.tasks import OwnDataConfig

    paired, image = run.task.kind == "pairs", run.vocabulary.image
    if image:
        if source is None:
            raise JaxratError(f"The model in {run.folder.path} explains images. Give --input.")
        return read_images(source, image)
    if source:
        options: dict[str, Any] = {name: values[name].value for name in _OF_INPUT}
        asked = OwnDataConfig(**options)
        given, trained = Columns.of(asked), run.columns
        reading = given.reading(_command.note_once(), asked.encoding, asked.sheet, *trained)
        return read_inputs(source, paired, given, trained, reading)
    if paired != (values.text is None):
        wanted = "pairs. Give --premise and --hypothesis" if paired else "single texts. Give --text"
        raise JaxratError(f"The model in {run.folder.path} explains {wanted}, or --input.")
    return [(values.premise, values.hypothesis) if paired else values.text]


def _chunks(inputs: Iterable[Any]) -> Iterator[list[Any]]:
    chunk, size = [], 0
    for item in inputs:
        chunk.append(item)
        size += len(item)
        if len(chunk) == _TEXTS_AT_ONCE or size > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _drawing(explanations: Iterable[Any]) -> Iterator[Any]:
    from jaxrat.report import summary, terminal

    console = terminal.make_console(stderr=True)
    for explanation in explanations:
        yield explanation
        terminal.print_case(console, summary.Case(explanation))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
