"""Scores a trained model, a file of predictions, or the ways to explain a model that you have.

    jaxrat evaluate --workdir=DIR [--split=test] [--output=predictions.jsonl]
    jaxrat evaluate --task=movies --split=dev --predictions=FILE
    jaxrat evaluate --model=hf:MODEL --input=FILE [--methods=gate_path,search] [--output=page.html]

It prints one JSON object. Files of predictions are in ERASER's format. With --model, it also shows
a table on stderr, and writes a report.
"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

import jaxrat
from jaxrat import files
from jaxrat.errors import JaxratError
from jaxrat.pretrained.snapshots import model_name_in
from launch import _command, _model, _plugins

if TYPE_CHECKING:
    from jaxrat.report.method_comparison import MethodComparison

_NEED_MODEL = (
    *_model.MODEL_FLAGS,
    *_model.INPUT_FLAGS,
    "input",
    "methods",
    "rationale_column",
    "max_examples",
)
_EXAMPLES, _QUESTIONS = 200, 30


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    for name, description in {
        "workdir": "The folder of a training run.",
        "output": "A .jsonl file to which the run's predictions are written too. With --model, the "
        "report's .html file, which is under runs/ by default.",
        "input": "The texts on which to test --methods: any file that explain reads.",
        "rationale_column": "The column of gold rationales. Default: it is inferred.",
        "against": "Another attention model's run folder, to compare the run with.",
        "predictions": "A file of predictions to score, in place of a run.",
        "task": "The corpus that --predictions is about.",
        "aspect": "The rating that --predictions is about, on beer or beer_rating.",
        "black_box": "MODULE:FUNCTION, if the run explains a function.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)
    split = "The split: train, dev or test. Beer also has test_head and test_tail. Default: test."
    flags.DEFINE_string("split", "test", split, flag_values=values)
    _command.define_data_dir(values)
    _model.define(values)
    methods = (
        "The methods to test on --model, and the folders of any trained explainers. Default: "
        "--method and leave_one_out. If given, --method also finds each label's words."
    )
    flags.DEFINE_list("methods", None, methods, flag_values=values)
    most = f"How many rows of --input the methods are tested on. Default: {_EXAMPLES} texts, or "
    most += f"{_QUESTIONS} questions to a language model."
    flags.DEFINE_integer("max_examples", None, most, lower_bound=1, flag_values=values)


def main(values: flags.FlagValues) -> None:
    with _command.results() as stdout:
        print(json.dumps(_scores(values)), file=stdout)


def _scores(values: flags.FlagValues) -> dict[str, Any]:
    if values.model is not None:
        others = ("workdir", "against", "predictions", "task", "aspect", "black_box", "data_dir")
        split = ("split",) if values["split"].present else ()
        _model.refuse_given(values, others + split, "has no effect with --model")
        return _compare_methods(values)
    _model.refuse_given(values, _NEED_MODEL, "only acts with --model")
    if scores_file := values.predictions is not None:
        run_flags = ("workdir", "output", "against", "black_box")
        _model.refuse_given(values, run_flags, "has no effect with --predictions")
    else:
        _model.refuse_given(values, ("task", "aspect"), "has no effect without --predictions")
    _command.require(values, "task" if scores_file else "workdir")  # Before the slow import of JAX.
    if scores_file:
        return _score_file(values)
    return jaxrat.load(values.workdir, black_box=values.black_box).evaluate(
        values.split, values.data_dir, output=values.output, against=values.against
    )


def _compare_methods(values: flags.FlagValues) -> dict[str, Any]:
    source = files.user_path(_command.require(values, "input"))
    output = _report_path(source, values)

    from jaxrat.report import terminal
    from jaxrat.report.text import inert

    methods = values.methods and list(filter(None, map(str.strip, values.methods)))
    with files.writing(output) as page:  # Opened first, so that a wrong path loses no work.
        compare = _compare_sources if _model.finds_sources(values) else _compare_words
        comparison = compare(values, methods)
        page.write(comparison.page())
    table = [list(map(inert, row)) for row in comparison.table()]
    terminal.print_table(terminal.make_console(stderr=True, wide=True), *table)
    drivers = comparison.driver_lines()
    drivers = drivers and ["The words that drive each label:", *drivers, ""]
    _command.say("\n".join(["", comparison.verdict, "", *drivers, f"Report: {output}"]))
    return comparison.as_json()


def _compare_words(values: flags.FlagValues, methods: list[str] | None) -> "MethodComparison":
    from jaxrat.blackbox.comparison import compare_methods
    from jaxrat.data.tables.streams import read_annotated
    from jaxrat.run.explainer import scorers_of

    explainer, rows = _model.explainer_and_rows(values, read_annotated)
    scorers, most = scorers_of(methods, explainer), values.max_examples or _EXAMPLES
    annotated = ((row.input, row.annotated) for row in rows)
    return compare_methods(
        explainer, scorers, annotated, most, values.target_label, values.method, _command.say
    )


def _compare_sources(values: flags.FlagValues, methods: list[str] | None) -> "MethodComparison":
    from jaxrat.blackbox.context.comparison import compare_sources

    if methods:
        _model.refuse_given(values, ("method",), "has no effect on a language model with --methods")
    rows = _model.read_questions(values, gold=values.rationale_column or True)
    explainer: Any = _model.make_explainer(values)
    return compare_sources(
        explainer, methods, rows, values.max_examples or _QUESTIONS, _command.say
    )


def _report_path(source: Path, values: flags.FlagValues) -> Path:
    if values.output is None:
        model = model_name_in(values.model) or values.model
        names = Path(model).name, source.name.partition(".")[0]
        name = re.sub(r"[^\w-]", "_", "-".join(each[:80] for each in names))
        Path("runs").mkdir(exist_ok=True)
        return Path("runs", f"methods-{name}.html")
    if (output := files.user_path(values.output)).suffix.lower() != ".html":
        raise JaxratError(f"--output is {output}, but with --model it must end in .html.")
    _model.refuse_overwriting(output, values)
    return output


def _score_file(values: flags.FlagValues) -> dict[str, float]:
    from jaxrat.config.resolve import resolve
    from jaxrat.data.tasks import find_kind, load_corpus, split_of
    from jaxrat.data.text_files import TextFile
    from jaxrat.evaluation.eraser import score_file

    data_dir = files.find_data_dir(values.data_dir)
    options = {"task": values.task, "aspect": values.aspect}
    run = resolve(options | find_kind(options, data_dir)).run
    if not (kind := run.dataset.input_kind).sequential:
        raise JaxratError(
            f"--predictions scores highlighted words, but {run.task} has {kind.units}. Choose a "
            "task of single texts."
        )
    file = TextFile(files.user_path(_command.require(values, "predictions")))
    corpus = load_corpus(run, data_dir)
    return score_file(file, split_of(corpus, values.split), corpus.labels)


if __name__ == "__main__":
    _command.stop_cleanly_on_sigterm()
    _command.run(__doc__, define, main)
