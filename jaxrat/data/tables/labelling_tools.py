"""Recognises the exports of labelling tools. Each reader returns a `ExportFormat`, or None."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.data.tables.cells import are_spans, parse_cell
from jaxrat.data.tables.labels import HASH
from jaxrat.data.tables.table import Table, Unlabelled, as_text

Record = Mapping[str, Any]  # A row's cells, by column.

_LABEL_STUDIO_COLUMNS = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_ARGILLA_COLUMNS = {"status", "_server_id", "inserted_at", "updated_at", "external_id", "metadata"}
_DOCCANO_LABELS: tuple[str, ...] = ("label", "labels", "cats", "entities")
_PRODIGY_COLUMNS = {"label", "accept", "answer", "spans", "tokens", "options", "config", "score"}


class ExportFormat(NamedTuple):
    """Where a labelling tool keeps what annotators were shown, and what they answered.

    `fields` read the texts and their metadata. `questions` read a list with each annotator's
    answer, which is a name, a number, a list of names or a list of spans. If it is `mixed`,
    some of its fields may be answers too. If it has `several` labels, an empty answer means no
    label. Rows that agree in the column `task` are about one text, and `combine` merges their
    answers.
    """

    tool: str
    fields: Mapping[str, Callable[[Record], Any]]
    questions: Mapping[str, Callable[[Record], list[Any] | Unlabelled]]
    mixed: bool = False
    several: bool = False
    task: str = ""
    combine: Callable[[list[Any]], list[Any] | Unlabelled] = list


class _Vote(NamedTuple):
    """Prodigy's answer to whether a text has one label: 1 for yes, and -1 for no."""

    label: str
    sign: int


def label_studio_json(table: Table) -> ExportFormat | None:
    """Recognises Label Studio's JSON: `data`, and `annotations` with a result for each answer."""
    key = "completions" if "completions" in table.columns else "annotations"
    imported = set(table.columns) <= {"id", "data", "predictions", "meta"}
    if not ((key in table.columns or imported) and (fields := _nested_fields(table, "data"))):
        return None

    def results(annotations: Any) -> list[list[Record]]:
        kept = [each for each in annotations or () if not each.get("was_cancelled")]
        truth = [each for each in kept if each.get("ground_truth")]
        return [each.get("result") or [] for each in truth or kept]

    def answers(name: str, record: Record) -> list[Any]:
        values = (
            [result["value"] for result in each if result.get("from_name") == name]
            for each in results(record[key])
        )
        return [_label_studio_answer(each) for each in values if each]

    every = (r for cell in table.cells(key) for each in results(cell) for r in each)
    names = dict.fromkeys(result["from_name"] for result in every if "from_name" in result)
    return ExportFormat(
        "Label Studio", fields, {name: functools.partial(answers, name) for name in names}
    )


def label_studio_table(table: Table) -> ExportFormat | None:
    """Recognises Label Studio's CSV and JSON-MIN, which have a row for each annotation."""
    exported = {"annotator", "annotation_id"} <= set(table.columns)

    def is_answer(cell: Any) -> bool:
        written = cell if isinstance(cell, str) else as_text(cell).replace("'", '"')
        listed = exported and written.startswith("[{")
        return listed or written.startswith(('{"choices":', '[{"rating":', '[{"taxonomy":'))

    def answers(name: str, record: Record) -> list[Any]:
        if not is_answer(cell := record[name]):
            return [cell] if as_text(cell) not in ("", "[]") else []
        value = parse_cell(cell)
        return [_label_studio_answer(value if isinstance(value, list) else [value])]

    names = [name for name in table.columns if any(map(is_answer, table.cells(name)))]
    if not (exported or names):
        return None
    questions = {name: functools.partial(answers, name) for name in names}
    fields = _plain_fields(table, {*names, *_LABEL_STUDIO_COLUMNS, "agreement"})
    return ExportFormat(
        "Label Studio", fields, questions, mixed=True, task="id" if exported else ""
    )


def _label_studio_answer(values: Sequence[Record]) -> Any:
    if "start" in (first := values[0]):
        return list(values)
    if "taxonomy" in first:
        return [" / ".join(path) for path in first["taxonomy"]]
    return next((first[key] for key in ("choices", "rating", "number", "text") if key in first), [])


def argilla_json(table: Table) -> ExportFormat | None:
    """Recognises Argilla's JSON: `fields`, and `responses` with a list for each question."""
    if "responses" not in table.columns or not (fields := _nested_fields(table, "fields")):
        return None

    def answers(name: str, record: Record) -> list[Any]:
        return _submitted_values((record["responses"] or {}).get(name) or ())

    names = dict.fromkeys(name for cell in table.cells("responses") for name in cell or ())
    questions = {name: functools.partial(answers, name) for name in names}
    return ExportFormat("Argilla", _nested_fields(table, "metadata") | fields, questions)


def argilla_table(table: Table) -> ExportFormat | None:
    """Recognises Argilla's tables: a column QUESTION.responses, or version 1's lists in cells."""

    def is_version_1(name: str) -> bool:
        first = next((cell for cell in table.cells(name) if isinstance(cell, list) and cell), [0])
        return isinstance(first[0], dict) and {"user_id", "value"} <= first[0].keys()

    def answers(name: str, record: Record) -> list[Any]:
        values = parse_cell(record[name]) or ()
        if not name.endswith(".responses"):
            return _submitted_values(values)
        statuses = parse_cell(record.get(f"{name}.status")) or [None] * len(values)
        return _submitted_values(
            {"value": v, "status": s} for v, s in zip(values, statuses, strict=True)
        )

    def is_version_2(name: str) -> bool:
        cells = (as_text(cell) for cell in table.cells(name))
        return name.endswith(".responses") and all(cell[:1] in ("", "[") for cell in cells)

    names = [name for name in table.columns if is_version_2(name) or is_version_1(name)]
    if not names:
        return None
    prefixes = tuple(name.removesuffix(".responses") + sign for name in names for sign in ".-")
    others = {name for name in table.columns if name.startswith(prefixes)}
    questions = {name: functools.partial(answers, name) for name in names}
    return ExportFormat(
        "Argilla", _plain_fields(table, {*names, *others, *_ARGILLA_COLUMNS}), questions
    )


def _submitted_values(responses: Iterable[Record]) -> list[Any]:
    """Returns the values of the responses, without drafts and discarded ones."""
    counted = (each for each in responses if each.get("status") in (None, "submitted"))
    return [each["value"] for each in counted if each["value"] is not None]


def prodigy(table: Table) -> ExportFormat | None:
    """Recognises Prodigy's tasks, whose `answer` accepts or rejects a label, options or spans."""
    either = "accept" if "accept" in table.columns else "label"
    asked = [name for name in table.columns if name in (either, "spans")]
    verdicts = set(map(as_text, table.cells("answer"))) - {""}
    if not (asked and verdicts and verdicts <= {"accept", "reject", "ignore"}):
        return None
    # If every task asks about one label, then rejecting it is the other class.
    yes_or_no = len(set(map(as_text, table.cells("label"))) - {""}) == 1
    rejected = Unlabelled("whose 'answer' is reject or ignore")

    def answers(name: str, record: Record) -> list[Any] | Unlabelled:
        verdict = record["answer"]
        if name == "label" and verdict in ("accept", "reject") and as_text(record[name]):
            return [_Vote(as_text(record[name]), 1 if verdict == "accept" else -1)]
        if verdict != "accept":
            return rejected
        value = None if name == "label" else parse_cell(record[name])
        if name == "accept":  # An option's id may be a mere number.
            titles = {
                each["id"]: each.get("text") for each in parse_cell(record.get("options")) or ()
            }
            value = [key if isinstance(key, str) else titles.get(key) or key for key in value or ()]
        return [] if value is None else [value]

    def combine(given: list[Any]) -> list[Any] | Unlabelled:
        if not (given and isinstance(given[0], _Vote)):
            return given
        if yes_or_no:
            return [label if sign > 0 else f"not {label}" for label, sign in given]
        margins = collections.Counter[str]()
        for label, sign in given:
            margins[label] += sign
        return [list(+margins)] if +margins else rejected

    reserved = {name for name in table.columns if name.startswith("_")} | _PRODIGY_COLUMNS
    questions = {name: functools.partial(answers, name) for name in asked}
    return ExportFormat(
        "Prodigy", _plain_fields(table, reserved), questions, task="_input_hash", combine=combine
    )


def spacy(table: Table) -> ExportFormat | None:
    """Recognises spaCy's `cats`, with a number for each class, perhaps inside another object."""

    def cats_in(name: str, cell: Any) -> Any:
        cell = parse_cell(cell) if name == "cats" and as_text(cell).startswith("{") else cell
        if not isinstance(cell, dict):
            return None
        cats = cell.get("cats", cell if name == "cats" else None)
        return cats if isinstance(cats, dict) else None

    def answers(name: str, record: Record) -> list[Any]:
        cats = cats_in(name, record[name]) or {}
        chosen = [label for label, value in cats.items() if value and value >= 0.5]
        return [chosen or [f"not {label}" for label in cats if len(labels) == 1]] if cats else []

    for name in table.columns:
        if every := [cats for cell in table.cells(name) if (cats := cats_in(name, cell))]:
            labels = {label for cats in every for label in cats}
            # A few rows with no class were skipped. Many show that a text may have none.
            none = sum(not any(cats.values()) for cats in every)
            several = len(labels) > 1 and none > 0.1 * len(every)
            questions = {name: functools.partial(answers, name)}
            return ExportFormat("spaCy", _plain_fields(table, {name}), questions, several=several)
    return None


def doccano(table: Table) -> ExportFormat | None:
    """Recognises doccano's exports. An unannotated row has [], and a CSV joins labels with #."""
    names = [name for name in _DOCCANO_LABELS if name in table.columns]
    cells = [cell for name in names for cell in table.cells(name)]
    if {"id", "Comments"} <= set(table.columns) and {"text", "data"} & set(table.columns):
        found = any(isinstance(cell, list) or HASH.search(as_text(cell)) for cell in cells)
    else:
        spanned = (cell for name in ("label", "labels") for cell in table.cells(name))
        paired = "entities" in names and {"cats", "relations"} & set(table.columns)
        found = bool(paired) or any(are_spans(cell) for cell in spanned)
    if not found:
        return None

    def answers(name: str, record: Record) -> list[Any]:
        cell = parse_cell(record[name]) if as_text(record[name]).startswith("[") else record[name]
        value = cell if isinstance(cell, list) else list(filter(None, HASH.split(as_text(cell))))
        return [value] if value else []

    questions = {name: functools.partial(answers, name) for name in names}
    return ExportFormat(
        "doccano", _plain_fields(table, {*names, "Comments", "relations"}), questions
    )


READERS = (
    *(label_studio_json, label_studio_table, argilla_json, argilla_table),
    *(prodigy, spacy, doccano),
)


def _plain_fields(table: Table, others: set[str]) -> dict[str, Callable[[Record], Any]]:
    return {name: operator.itemgetter(name) for name in table.columns if name not in others}


def _nested_fields(table: Table, column: str) -> dict[str, Callable[[Record], Any]]:
    """Returns a reader for each field of a column's objects, named COLUMN.FIELD if names clash."""

    def read(key: str, record: Record) -> Any:
        return (record[column] or {}).get(key)

    objects = (cell for cell in table.cells(column) if isinstance(cell, dict))
    keys = dict.fromkeys(key for each in objects for key in each)
    return {
        f"{column}.{key}" if key in table.columns else key: functools.partial(read, key)
        for key in keys
    }
