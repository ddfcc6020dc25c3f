"""Predicts from new text, and shows which words the model decided on.

    jaxrat explain --workdir=DIR (--text="..." | --input=FILE) [--output=FILE]
    jaxrat explain --model=hf:MODEL (--text="..." | --input=FILE) [--method=M] [--output=FILE]
    jaxrat explain --model=hf:LANGUAGE_MODEL --context=FILE --question="..." [--answer="..."]

For a pair, give --premise="..." and --hypothesis="..." in place of --text.
It prints one JSON object a text. In a terminal, it also draws the highlights, on stderr.
"""

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError
from launch import _command, _model, _plugins

if TYPE_CHECKING:
    from jaxrat.blackbox.explainer import Explainer
    from jaxrat.data.tables.streams import InputRow
    from jaxrat.export.loaded import LoadedExport
    from jaxrat.report.resumable import Job
    from jaxrat.run.load import LoadedRun

INTERRUPTED = "Interrupted. With --output, the same command goes on from here."
_SOURCES = ("text", "input", "premise", "hypothesis", "context", "question")
_FIRST_CHUNK, _RUN_CHUNK = 4, 1024  # Rows at a time. An explainer may need minutes for each.


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    for name, description in {
        "workdir": "The folder of a training run, or an export.",
        "text": "One text to explain.",
        "premise": "The first sentence of one pair to explain.",
        "hypothesis": "The second sentence of that pair.",
        "context": "A text file from which a language model answers --question.",
        "question": "One question on --context.",
        "answer": "The answer whose sources to find. Default: the model writes one.",
        "input": "Any file or folder that training reads, or a file with one text a line, or "
        "one pair with a tab between its sides. For a model of images, a picture or a .npy file.",
        "black_box": "MODULE:FUNCTION, if the run explains a function. An explainer's export also "
        "takes hf:MODEL or a run folder.",
        "output": "A file to write instead of printing: .jsonl, .csv or .html.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)
    for name, (least, description) in {
        "hosts": (1, "How many hosts share --input. They need no connection."),
        "host_index": (0, "This host's number, from 0. It takes every --hosts-th text from there."),
    }.items():
        flags.DEFINE_integer(name, None, description, lower_bound=least, flag_values=values)
    _model.define(values)


def main(values: flags.FlagValues) -> None:
    if values.model is None:
        if not values.workdir:
            raise JaxratError("Give --workdir for a training run, or --model for any classifier.")
        _model.refuse_given(values, _model.MODEL_FLAGS, "only acts with --model")
    else:
        _model.refuse_given(values, ("workdir", "black_box"), "has no effect with --model")
    given = [name for name in _SOURCES if values[name].value is not None]
    source = None if values.input is None else files.user_path(values.input)
    if given not in (["text"], ["input"], ["premise", "hypothesis"], ["context", "question"]):
        raise JaxratError(
            "Give either --text, or --input, or --premise with --hypothesis, or --context with "
            "--question."
        )
    if values.context is None:
        _model.refuse_given(values, ("answer",), "only acts with --context")
    if not source:
        unread = {*_model.INPUT_FLAGS, "hosts", "host_index"} - {values.context and "encoding"}
        _model.refuse_given(values, tuple(sorted(unread)), "only acts with --input")
    elif source.is_file() and not source.stat().st_size:
        raise JaxratError(f"{source} is empty, so there is nothing to explain.")
    if (values.hosts is None) != (values.host_index is None):
        raise JaxratError("Several hosts need both --hosts and --host_index.")
    if values.hosts and values.host_index >= values.hosts:
        raise JaxratError(f"--host_index must be from 0 to {values.hosts - 1}.")

    output = None if values.output is None else files.user_path(values.output)
    with _command.results() as stdout:
        job, rows, marking = _make_job(values, output)

        def share() -> Iterator["InputRow"]:
            return itertools.islice(rows, values.host_index, None, values.hosts)

        from jaxrat.report import outputs

        if output is None:
            found, drawn = job.results(share()), stdout.isatty() and sys.stderr.isatty()
            outputs.write_jsonl(_draw_each(found, marking) if drawn else found, stdout)
            return
        write = outputs.writer_for(output, marking)
        with job.saved_results(share, output) as found, files.writing(output) as stream:
            write(found, stream)
            if write is outputs.write_csv and not stream.tell():  # This host's share is empty.
                for like in job.results(itertools.islice(rows, 1)):
                    outputs.write_csv_header(like, stream)


def _make_job(
    values: flags.FlagValues, output: Path | None
) -> tuple["Job", Iterable["InputRow"], str]:
    """Returns the work to do, the rows to do it on, and the key of the highlights' legend."""
    if _model.finds_sources(values):
        return _sources_job(values, output)
    reason = "needs a language model as --model, with no --labels"
    _model.refuse_given(values, ("context",), reason)
    return (_run_job if values.model is None else _explainer_job)(values, output)


def _sources_job(
    values: flags.FlagValues, output: Path | None
) -> tuple["Job", Iterable["InputRow"], str]:
    from jaxrat.data.tables import contexts
    from jaxrat.data.tables.streams import InputRow

    if output:
        _model.refuse_overwriting(output, values)
    if values.input:
        rows = _model.read_questions(values)
    elif values.context is None:
        raise JaxratError(
            f"{values.model} is a language model. Give it --context and --question, or give "
            "--prompt and --labels to classify the text."
        )
    else:
        reading = contexts.reading_options(_command.note_once(), values.encoding)
        path = files.user_path(values.context)
        rows = [InputRow(contexts.read_one(path, values.question, values.answer, reading))]
    return _job_of(_model.make_explainer(values), values, at_once=1), rows, "sources"


def _job_of(explainer: "Explainer", values: flags.FlagValues, at_once: int) -> "Job":
    from jaxrat.report.resumable import Job

    settings = [values[name].value for name in _model.MODEL_FLAGS]
    model = [*_model.fingerprint(values.model), explainer._model.commit, *settings]
    explain = functools.partial(explainer.explain, target_label=values.target_label)
    return Job(explain, model, at_once, _command.note_once())


def _explainer_job(
    values: flags.FlagValues, output: Path | None
) -> tuple["Job", Iterable["InputRow"], str]:
    from jaxrat.data.tables.streams import InputRow, read_inputs

    if output:
        _model.refuse_overwriting(output, values)
    if values.input:
        explainer, rows = _model.explainer_and_rows(values, read_inputs)
    else:
        explainer, rows = _model.make_explainer(values), [InputRow(_typed_input(values))]
    job = _job_of(explainer, values, _FIRST_CHUNK)
    if _model.is_function(values.model):
        job.outputs = explainer._outputs
    return job, rows, "signed"


def _run_job(
    values: flags.FlagValues, output: Path | None
) -> tuple["Job", Iterable["InputRow"], str]:
    from jaxrat.export.loaded import LoadedExport
    from jaxrat.report.resumable import Job, model_outputs
    from jaxrat.run.folder import RunFolder
    from jaxrat.run.inputs import refuse_overwriting
    from jaxrat.run.load import load_run_or_export

    run = load_run_or_export(files.user_path(values.workdir), values.black_box)
    read = [files.user_path(values.input)] if values.input else []
    if output and isinstance(run, LoadedExport):
        files.refuse_overwriting(output, [*read, *run.parts])
    elif output:
        refuse_overwriting(output, RunFolder(run.path), files.find_data_dir(None), read)
    model = [*_model.fingerprint(values.workdir), *_model.fingerprint(values.black_box)]
    job = Job(run.explain, model, _RUN_CHUNK, _command.note_once())
    if _model.is_function(values.black_box):
        job.outputs = lambda inputs: list(map(model_outputs, run.explain(inputs)))
    return job, _rows(run, values), run.marking


def _rows(run: "LoadedRun | LoadedExport", values: flags.FlagValues) -> Iterable["InputRow"]:
    from jaxrat.data.new_inputs import read_images
    from jaxrat.data.tables.streams import InputRow, read_inputs
    from jaxrat.report.resumable import Spool

    paired, image = run.input_kind.paired, run.vocabulary.image
    source = values.input and files.user_path(values.input)
    if image:
        if not source:
            raise JaxratError(f"The model in {run.path} explains images. Give --input.")
        images = enumerate(read_images(source, image), 1)
        return [InputRow(each, {}, f"{source}, image {number}") for number, each in images]
    if source:
        given, reading = _model.input_options(values, *run.columns)
        return Spool(read_inputs(source, paired, given, run.columns, reading))
    if paired != (values.text is None):
        wanted = "pairs. Give --premise and --hypothesis" if paired else "single texts. Give --text"
        raise JaxratError(f"The model in {run.path} explains {wanted}, or --input.")
    return [InputRow(_typed_input(values))]


def _typed_input(values: flags.FlagValues) -> Any:
    return (values.premise, values.hypothesis) if values.text is None else values.text


def _draw_each(explanations: Iterable[Any], marking: str) -> Iterator[Any]:
    from jaxrat.report import terminal
    from jaxrat.report.explanation import Case

    console = terminal.make_console(stderr=True)
    for number, explanation in enumerate(explanations):
        yield explanation
        if number == 0:
            terminal.print_legend(console, explanation, marking)
        if marking == "sources":
            terminal.print_answer(console, explanation)
        else:
            terminal.print_case(console, Case(explanation))


if __name__ == "__main__":
    _command.stop_cleanly_on_sigterm(INTERRUPTED)
    _command.run(__doc__, define, main, INTERRUPTED)
