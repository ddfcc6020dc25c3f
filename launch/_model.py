"""`--model`: the flags with which explain and evaluate take a classifier that exists already."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxrat import files
from jaxrat.core.functions import FUNCTION
from jaxrat.errors import JaxratError
from jaxrat.pretrained.snapshots import model_name_in
from launch import _command

if TYPE_CHECKING:
    from jaxrat.blackbox.explainer import Explainer
    from jaxrat.data.tables.columns import Columns
    from jaxrat.data.tables.table import ReadOptions

MODEL_FLAGS = (
    *("method", "target_label", "selection", "unit", "max_queries"),
    *("labels", "label_type", "prompt"),
)
INPUT_FLAGS = ("text_column", "pair_column", "sheet", "encoding")
_MODEL_FILES = ("*config.json", "model.json", "checkpoints/index.json")


def define(values: flags.FlagValues) -> None:
    for name, description in {
        "model": "A classifier or a language model to explain with no training: hf:MODEL, "
        "hf:FOLDER, a run folder, or MODULE:FUNCTION.",
        "method": "What scores the words of --model: gate_path, search, leave_one_out, lime, "
        "shapley or integrated_gradients. Default: gate_path for hf:MODEL, and else shapley.",
        "unit": "The unit that gets a score, with --model: a word, a sentence or a passage. "
        "Default: word, or sentence in a language model's context.",
        "prompt": "What a language model reads, with {context} and {question}. With {text}, it "
        "chooses among --labels. For an NLI model, a hypothesis with {label}.",
        "target_label": "The label to score the words for. Default: the model's answer.",
        "label_type": "What the outputs of --model are: class, multi or number. Default: what the "
        "model declares, or else class.",
        "text_column": "The column of texts. Default: as in training, or else it is inferred.",
        "pair_column": "The column of second sentences, for a model of pairs.",
        "sheet": "The sheet to read, if an .xlsx file has several.",
        "encoding": "The encoding of a text file, if it is detected wrongly.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)
    description = "A name for each output of --model, or the labels that --prompt offers."
    flags.DEFINE_list("labels", None, description, flag_values=values)
    description = "The share of the words to highlight, with --model. Default: 0.2."
    flags.DEFINE_float("selection", None, description, flag_values=values)
    description = "The most copies of a text that --model is asked about. Default: no limit."
    flags.DEFINE_integer("max_queries", None, description, lower_bound=1, flag_values=values)


def make_explainer(values: flags.FlagValues) -> "Explainer":
    import jaxrat

    given: dict[str, Any] = {
        name: values[name].value for name in MODEL_FLAGS if values[name].value is not None
    }
    given.pop("target_label", None)
    return jaxrat.explainer(_command.require(values, "model"), **given)


def input_options(values: flags.FlagValues, *also: str | None) -> tuple["Columns", "ReadOptions"]:
    """Returns the columns that the flags name, and how to open the input.

    `also` are other names that its header may have.
    """
    from jaxrat.data.tables.columns import Columns
    from jaxrat.data.tasks import UserDataConfig

    names = [name for name in (*INPUT_FLAGS, "rationale_column") if name in values]
    options: dict[str, Any] = {name: values[name].value for name in names}
    asked = UserDataConfig(**options)
    given = Columns.of(asked)
    return given, given.reading(_command.note_once(), asked.encoding, asked.sheet, *also)


def explainer_and_rows(
    values: flags.FlagValues, read: Callable[..., Iterable[Any]]
) -> tuple["Explainer", Iterable[Any]]:
    """Returns the explainer, and the rows of --input. The model's columns are the default."""
    from jaxrat.data.tables.columns import Columns
    from jaxrat.report.resumable import Spool

    source = files.user_path(values.input)
    if model_name_in(values.model) is not None:  # A wrong file fails before a download.
        given, opening = input_options(values)
        rows = Spool(read(source, None, given, Columns(), opening))
        return make_explainer(values), rows
    model = (found := make_explainer(values))._model
    given, opening = input_options(values, *model.columns)
    return found, Spool(read(source, model.paired, given, model.columns, opening))


def finds_sources(values: flags.FlagValues) -> bool:
    """Whether --model is a language model that is to answer questions. It reads only its config."""
    if (name := model_name_in(values.model)) is None or values.labels:
        return False
    if values.input and not (source := files.user_path(values.input)).exists():
        raise JaxratError(f"{source} does not exist. Check --input.")
    from jaxrat.pretrained import hub
    from jaxrat.run import explainer

    if found := explainer.finds_sources(hub.HubModel(hub.pin_commit(name)), values.prompt, None):
        refuse_given(values, ("target_label", "selection"), "has no effect on an answer's sources")
    return found


def read_questions(values: flags.FlagValues, gold: str | bool = False) -> Iterable[Any]:
    """Returns the rows of --input, for a language model."""
    from jaxrat.data.tables import contexts
    from jaxrat.report.resumable import Spool

    reason = "has no effect on a language model, which reads the columns context and question"
    refuse_given(values, ("text_column", "pair_column"), reason)
    reading = contexts.reading_options(_command.note_once(), values.encoding, values.sheet)
    return Spool(contexts.read_questions(files.user_path(values.input), reading, gold))


def is_function(name: str | None) -> bool:
    return bool(name and FUNCTION.fullmatch(name) and model_name_in(name) is None)


def fingerprint(name: str | None) -> list[str]:
    """Returns digests of the model's settings or code and of its weights, to notice a change."""
    if name is None:
        return []
    folder, paths = files.user_path(model_name_in(name) or name), []
    if folder.is_dir():
        paths = [path for each in _MODEL_FILES for path in sorted(folder.glob(each))]
    elif is_function(name):
        module = sys.modules.get(name.partition(":")[0])
        paths = [Path(source) for source in [getattr(module, "__file__", None)] if source]
    weights = (path.stat() for path in sorted(folder.glob("*.safetensors")))
    digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    return [name, *digests, *(f"{each.st_size} {each.st_mtime_ns}" for each in weights)]


def refuse_overwriting(output: Path, values: flags.FlagValues) -> None:
    """Refuses an output that is the input, or that a run or a model needs."""
    names = values.input, "context" in values and values.context
    read = [files.user_path(name) for name in names if name]
    for name in [values.model, *(values.methods or () if "methods" in values else ())]:
        if (folder := files.user_path(name)).is_dir():
            from jaxrat.run import inputs
            from jaxrat.run.folder import RunFolder

            if (run := RunFolder(folder)).config.exists():
                inputs.refuse_overwriting(output, run, files.find_data_dir(None))
    files.refuse_overwriting(output, read)


def refuse_given(values: flags.FlagValues, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if values[name].value is not None:
            raise JaxratError(f"--{name} {reason}. Leave it out.")
