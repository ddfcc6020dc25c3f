"""Turns a labelling tool's export, and nested fields that the user names, into plain columns."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jaxrat.data.tables.cells import Annotators, are_spans, labels_of_spans, parse_cell
from jaxrat.data.tables.labelling_tools import READERS, ExportFormat, Record
from jaxrat.data.tables.table import (
    ReadOptions,
    Row,
    Table,
    Unlabelled,
    as_text,
    digest_of,
    fold_name,
)
from jaxrat.data.text_files import Malformed
from jaxrat.errors import JaxratError

Getters = Mapping[str, Callable[[Record], Any]]

_ROW_NUMBER = "\0"  # A record keeps its row's number under this key, which no column has.
_SHAPE_ERRORS = (AttributeError, KeyError, TypeError, ValueError, IndexError)


def flatten_table(table: Table, reading: ReadOptions) -> Table:
    """Returns the table with a plain column for each field and question that its sample shows."""
    nested = dict(_named_fields(table, reading))
    try:
        form = next(filter(None, (read(table) for read in READERS)), None)
    except (Malformed, *_SHAPE_ERRORS) as error:
        raise JaxratError(
            f"{table.name} has the columns of a labelling tool's export, but not its cells "
            f"({error}). Export it again, or keep only its columns of texts and labels."
        ) from error
    if form:
        reading.note(f"{table.name} is read as an export of {form.tool}.")
        table = _add_answers(table, form)
    return _add_columns(table, nested, {}) if nested else table


def _add_answers(table: Table, form: ExportFormat) -> Table:
    """Adds a column for each field of an export, and for each question's agreed answer."""
    tasks = _group_tasks(table, form.task)
    questions = dict(form.questions)
    if form.mixed:  # A field that differs between the rows of one task is an annotator's answer.
        for name in form.fields:
            if any(len({as_text(record[name]) for record in each}) > 1 for each in tasks.values()):
                questions[name] = functools.partial(_plain_answer, name)
    fields = {name: read for name, read in form.fields.items() if name not in questions}
    labels, rationales, span_labels, types = {}, {}, {}, {}
    for name, read_row in questions.items():
        read = functools.partial(_answers_on_task, form, tasks, read_row)
        every = [each for row in table.sample for each in _read_cell(table, row, name, read)]
        if any(map(are_spans, every)):
            rationales[name] = functools.partial(_spans_in, read)
            if len({label for spans in every for label in labels_of_spans(spans)}) > 1:
                named = functools.partial(_labels_of_spans, read)
                span_labels[f"{name}.labels"] = functools.partial(_agreed_answer, named, False)
        elif every:
            several = form.several or any(isinstance(each, list) and each[1:] for each in every)
            labels[name] = functools.partial(_agreed_answer, read, several)
            if not all(isinstance(each, int | float) for each in every):
                types[name] = "multi" if several else "class"
    if form.mixed:  # A lone choice may hold a comma.
        types |= {name: "class" for name in fields if _has_words(table, name)}
    # The spans' labels serve as the text's labels, unless a field may be an answer.
    if not (labels or (form.mixed and len(fields.keys() - {"id"}) > 1)):
        labels = span_labels
    candidates = {"text": [*fields], "label": [*(labels or fields)], "rationale": [*rationales]}
    added = {name: read for name, read in fields.items() if name not in table.columns}
    plain = _add_columns(table, added, {**labels, **rationales})
    return plain._replace(candidates=candidates, label_types=types)


def _group_tasks(table: Table, column: str) -> dict[str, list[Record]]:
    """Returns the sample's rows by task, for the tasks that have several rows."""
    tasks = collections.defaultdict(list)
    for row in table.sample if column in table.columns else ():
        record = _record(table, row)
        tasks[as_text(record[column])].append(record)
    return {task: records for task, records in tasks.items() if task and records[1:]}


def _answers_on_task(
    form: ExportFormat,
    tasks: Mapping[str, list[Record]],
    read: Callable[[Record], Any],
    record: Record,
) -> Any:
    """Returns the answers of all of a task's rows for its first row, and none for the others."""
    records = tasks.get(as_text(record.get(form.task)), [record])
    if records[0][_ROW_NUMBER] != record[_ROW_NUMBER]:
        return Unlabelled("whose answer counts in an earlier row of the same task")
    given = list(map(read, records))
    return form.combine([*itertools.chain(*given)]) if any(given) else given[0]


def _plain_answer(name: str, record: Record) -> list[Any]:
    return [record[name]] if as_text(record[name]).strip() else []


def _has_words(table: Table, name: str) -> bool:
    return any(sign.isalpha() for cell in table.cells(name) for sign in as_text(cell)[:20])


def _agreed_answer(read: Callable[[Record], Any], several: bool, record: Record) -> Any:
    """Returns the annotators' commonest label, or with `several` those that over half gave."""
    if not (answers := read(record)):
        return answers if isinstance(answers, Unlabelled) else None
    if all(isinstance(each, float) for each in answers):
        return statistics.fmean(answers)
    lists = [each if isinstance(each, list) else [each] for each in answers]
    names = [tuple(sorted(set(map(as_text, each)))) for each in lists]
    if several:
        votes = collections.Counter(name for each in names for name in each)
        agreed = [name for name, count in votes.items() if 2 * count > len(names)]
        if agreed or 2 * names.count(()) > len(names):
            return agreed
    elif len(modes := statistics.multimode(names)) == 1:
        return list(modes[0]) or None
    return Unlabelled("on which the annotators disagree")


def _spans_in(read: Callable[[Record], Any], record: Record) -> Annotators | None:
    return Annotators(filter(None, read(record))) or None


def _labels_of_spans(read: Callable[[Record], Any], record: Record) -> Any:
    return (answers := read(record)) and list(map(labels_of_spans, filter(None, answers)))


def _named_fields(
    table: Table, reading: ReadOptions
) -> Iterator[tuple[str, Callable[[Record], Any]]]:
    """Yields the nested fields, such as data.text, that the user or the model's training named."""

    def paths(prefix: tuple[str, ...], value: Any) -> Iterator[tuple[str, ...]]:
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield (*prefix, key)
            yield from paths((*prefix, key), inner)

    def read(path: Sequence[str], record: Record) -> Any:
        value = _as_object(record[path[0]])
        for key in path[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    if not (named := {name for name, weight in reading.expected.items() if weight > 1}):
        return
    cells = ((name, cell) for name in table.columns for cell in table.cells(name))
    for path in dict.fromkeys(p for name, cell in cells for p in paths((name,), _as_object(cell))):
        name = ".".join(map(str, path))
        if named & {fold_name(name), digest_of(name)} and name not in table.columns:
            yield name, functools.partial(read, path)


def _as_object(cell: Any) -> Any:
    """Parses a cell that holds an object as text, as in a CSV. Other cells are unchanged."""
    try:
        return parse_cell(cell) if isinstance(cell, str) and cell.startswith("{") else cell
    except Malformed:
        return cell


def _add_columns(table: Table, fields: Getters, answers: Getters) -> Table:
    """Adds columns, or replaces those of the same name. Explanations carry the new `fields`."""
    getters = {**fields, **answers}
    columns = (*table.columns, *(name for name in getters if name not in table.columns))

    def plain(row: Row) -> Row:
        if not row.filled:
            return row
        found = {name: _read_cell(table, row, name, read) for name, read in getters.items()}
        cells = [found.get(name, row.cell(place)) for place, name in enumerate(columns)]
        typed = table.as_typed(row) | {name: found[name] for name in fields}
        return Row(row.number, cells, typed)

    sample = list(map(plain, table.sample))
    return table._replace(columns=columns, sample=sample, rows=map(plain, table.rows))


def _record(table: Table, row: Row) -> Record:
    cells = {name: row.cell(place) for place, name in enumerate(table.columns)}
    return cells | {_ROW_NUMBER: row.number}


def _read_cell(table: Table, row: Row, name: str, read: Callable[[Record], Any]) -> Any:
    try:
        return read(_record(table, row))
    except Malformed as error:
        raise table.error(row.number, str(error)) from error
    except _SHAPE_ERRORS as error:
        problem = f"{name!r} is not in the form that the other rows have ({error})."
        raise table.error(row.number, problem) from error
