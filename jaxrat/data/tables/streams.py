"""Streams the texts or pairs of a file to explain, one for each row."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import digits
from typing import Any, NamedTuple

from jaxrat.core.examples import Example
from jaxrat.data.new_inputs import size_of
from jaxrat.data.tables import columns as column_choice
from jaxrat.data.tables.cells import read_example, text_reader
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.flattening import flatten_table
from jaxrat.data.tables.sources import open_file, open_source
from jaxrat.data.tables.table import (
    Note,
    ReadOptions,
    Row,
    Table,
    digest_of,
    fold_name,
    format_count,
)
from jaxrat.data.text_files import Malformed
from jaxrat.errors import JaxratError

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class InputRow(NamedTuple):
    """A text, a pair or an image to explain, with its row's other columns as they were typed.

    `place` says where the row is in its file. `annotated` is set if it has a gold rationale.
    """

    input: Any
    others: Mapping[str, Any] = {}
    place: str = ""
    annotated: Example | None = None

    @property
    def size(self) -> int:
        return size_of(self.input)


class IndexedRow(dict[str, Any]):
    """The cells of a row of a pandas frame, with its label in that frame's `index`."""

    def __init__(self, cells: Mapping[str, Any] = {}, index: Any = None) -> None:
        super().__init__(cells)
        self.index = index


def read_inputs(
    path: Path, paired: bool | None, given: Columns, trained: Columns, reading: ReadOptions
) -> Iterator[InputRow]:
    """Yields a file's texts or pairs, from the columns `given`, or `trained` on, or inferred.

    If `paired` is None, the model takes both, and the columns decide.
    """
    if given.pair and paired is False:
        raise JaxratError("`pair_column` needs a model of pairs. Leave it out.")
    table = _open_table(path, paired, given, reading)
    if not table.columns:
        return _read_lines(table, paired, reading.note)
    return (found for _, found in _rows_and_inputs(table, paired, given, trained, reading.note))


def read_annotated(
    path: Path, paired: bool | None, given: Columns, trained: Columns, reading: ReadOptions
) -> Iterator[InputRow]:
    """Yields the rows as `read_inputs` does, with their gold rationales."""
    table = _open_table(path, paired, given, reading)
    if not (table.columns or "rationale" in given.named()):
        yield from _read_lines(table, paired, reading.note)
        return
    given = _add_trained_columns(table, given, trained)
    columns = column_choice.infer_rationale(table, given)
    places = column_choice.find_columns(table, columns)
    given = columns if "rationale" in places else given
    for row, found in _rows_and_inputs(table, paired, given, trained, reading.note):
        annotated = "rationale" in places and not columns.pair and found.input.strip()
        try:
            example = read_example(row, [found.input], places) if annotated else None
        except Malformed as error:
            raise table.error(row.number, str(error)) from error
        yield found._replace(annotated=example if example and example.evidence else None)


def inputs_in_frame(
    frame: Any, paired: bool | None, trained: Columns
) -> tuple[Iterable[Any], Iterable[Mapping[str, Any]]]:
    """Returns the texts of a frame, a dict of columns or a list of dicts, and the other columns.

    Anything else is taken for the texts themselves.
    """
    records = isinstance(frame, list) and frame and all(isinstance(r, Mapping) for r in frame)
    named = hasattr(frame, "columns") or hasattr(frame, "column_names")
    if not (records or named or isinstance(frame, Mapping)):
        return frame, itertools.repeat({})
    reading = Columns().reading(lambda _: None, None, None, *trained)
    table = flatten_table(open_source(frame, "The data", reading), reading)
    try:
        rows = [row for _, row in _rows_and_inputs(table, paired, Columns(), trained, reading.note)]
    except JaxratError as error:  # In Python, no option names a column.
        advice = "Pass the texts themselves, as in frame[NAME], or pairs as zip(first, second)."
        raise JaxratError(re.sub(r"Give `text_column`[^.]*\.", advice, str(error))) from None
    others: list[Any] = [row.others for row in rows]
    if hasattr(frame, "iloc"):
        others = list(map(IndexedRow, others, frame.index))
    return [row.input for row in rows], others


def _open_table(path: Path, paired: bool | None, given: Columns, reading: ReadOptions) -> Table:
    sides = 0 if given.text or given.pair else 1 + bool(paired)
    return flatten_table(open_file(path, reading._replace(sides=sides)), reading)


def _read_lines(file: Table, paired: bool | None, note: Note) -> Iterator[InputRow]:
    if paired is None and {line.count("\t") for line in file.values(0)} == {1}:
        note(f"Each line of {file.name} has a tab, so it is read as a pair.")
        paired = True
    found = _read_pairs(file) if paired else ((row.number, row.text(0)) for row in file.rows)
    return (InputRow(each, {}, file.where(number)) for number, each in found)


def _add_trained_columns(table: Table, given: Columns, trained: Columns) -> Columns:
    """Adds the columns that training used, if the table has them and no others are `given`."""
    for role in ("text", "pair"):
        wanted = getattr(trained, role) or ""
        # A name that is a number is skipped, since this file's columns may be in another order.
        found = (c for c in table.columns if digest_of(c) in (wanted, digest_of(wanted)))
        if wanted and not getattr(given, role) and (name := next(found, "")).strip(digits):
            given = given._replace(**{role: name})
    return given


def _rows_and_inputs(
    table: Table, paired: bool | None, given: Columns, trained: Columns, note: Note
) -> Iterator[tuple[Row, InputRow]]:
    given = _add_trained_columns(table, given, trained)
    columns = column_choice.infer_texts(table, given, paired)
    if not (given.text or column_choice.holds_texts(table, str(columns.text))):
        lacks = "no column with the name that training used, and " if trained.text else ""
        raise JaxratError(
            f"{table.name} has {lacks}no column that looks like texts. Give `text_column`. "
            + column_choice.describe_columns(table)
        )
    columns = Columns(columns.text, columns.pair)
    named = columns.named()
    note(f"Explaining the column {' with '.join(map(repr, named.values()))} of {table.name}.")
    places = column_choice.find_columns(table, columns)
    sides = [text_reader(table, place) for place in places.values()]
    # A spreadsheet may have columns with no name and no cells.
    unused = (str(c + 1) for c, name in enumerate(table.columns) if not (name or table.values(c)))
    left_out, empty = {*map(fold_name, named.values()), *unused}, 0
    is_carried = functools.cache(lambda name: fold_name(name) not in left_out)
    for row in _aligned_rows(table, note) if table.grid else table.rows:
        texts = [read(row) for read in sides]
        empty += not texts[0].strip()
        others = {name: cell for name, cell in table.as_typed(row).items() if is_carried(name)}
        found = _check_pair(table, row.number, *texts) if columns.pair else texts[0]
        yield row, InputRow(found, others, table.where(row.number))
    if empty:
        note(
            f"{table.name} has {format_count(empty, 'row')} with no text, "
            f"whose results rest on no word."
        )


def _aligned_rows(table: Table, note: Note) -> Iterator[Row]:
    """Yields the rows, with empty ones kept so that results line up with a spreadsheet.

    Empty rows at the end are dropped, and so is an empty line among lines of several cells.
    """
    skipped, waiting, last = 0, 0, 0
    single = len(table.columns) == 1
    for row in table.rows:
        if row.filled or (single and any(isinstance(cell, str) for cell in row.cells)):
            yield from (Row(last + 1, ()) for _ in range(waiting))
            yield row
            waiting, last = 0, row.number
        elif row.cells or single:
            waiting += 1
        else:
            skipped += 1
    if skipped + waiting:
        note(f"{table.name}: left out {format_count(skipped + waiting, f'empty {table.unit}')}.")


def _read_pairs(file: Table) -> Iterator[tuple[int, tuple[str, str]]]:
    """Yields each line's number and pair. Only the last lines may be empty, so results line up."""
    empty, expected = 0, "expected a premise, a tab and a hypothesis, but it"
    for number, (line,), _ in file.rows:
        if not line.strip():
            empty = empty or number
            continue
        if empty:
            raise file.error(empty, f"{expected} is empty.")
        premise, *rest = map(_unquote, line.split("\t"))
        if len(rest) != 1:
            raise file.error(number, f"{expected} has {f'{len(rest)} tabs' if rest else 'no tab'}.")
        yield number, _check_pair(file, number, premise, rest[0])
    if empty == 1:
        raise file.error(empty, f"{expected} is empty.")


def _check_pair(source: Table, number: int, premise: str, hypothesis: str) -> tuple[str, str]:
    for side, text in {"premise": premise, "hypothesis": hypothesis}.items():
        if not text.strip():
            raise source.error(number, f"the {side} is empty, but a pair needs both its sides.")
    return premise, hypothesis


def _unquote(field: str) -> str:
    """Strips the quotes of a field that is quoted whole. `csv` would drop other quotes too."""
    quoted = _QUOTED.fullmatch(field)
    return quoted[1].replace('""', '"') if quoted else field
