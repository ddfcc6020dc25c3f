"""The texts or pairs of a file to explain, one for each row, without holding the file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import digits
from typing import Any

from jaxrat.core.examples import Example
from jaxrat.data.io.records import Malformed
from jaxrat.data.tables import columns as column_choice
from jaxrat.data.tables.cells import text_reader
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.rows import example_in
from jaxrat.data.tables.sources import open_file, open_source
from jaxrat.data.tables.table import Note, Reading, Row, Table, counted, digest_of
from jaxrat.errors import JaxratError

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_inputs(
    path: Path, paired: bool | None, given: Columns, trained: Columns, reading: Reading
) -> Iterator[Any]:
    """A file's texts or pairs, from the columns `given`, or `trained` on, or else inferred.

    If `paired` is None, the model takes both, and the columns decide.
    """
    if given.pair and paired is False:
        raise JaxratError("`pair_column` needs a model of pairs. Leave it out.")
    table = _opened(path, paired, given, reading)
    if not table.columns:
        return _lines(table, paired, reading.note)
    return _inputs_in(table, paired, given, trained, reading.note)


def read_marked(
    path: Path, paired: bool | None, given: Columns, trained: Columns, reading: Reading
) -> Iterator[tuple[Any, Example | None]]:
    """A file's texts or pairs, each with an example if people marked words in it."""
    table = _opened(path, paired, given, reading)
    if not (table.columns or given.rationale):
        yield from ((item, None) for item in _lines(table, paired, reading.note))
        return
    given = _with_trained(table, given, trained)
    found = column_choice.with_rationale(table, given)
    given = found if found.rationale else given
    places = column_choice.places(table, found)
    for row, item in _rows_and_inputs(table, paired, given, trained, reading.note):
        marked = found.rationale and not found.pair and item.strip()
        try:
            example = example_in(row, [item], places) if marked else None
        except Malformed as error:
            raise table.error(row.number, str(error)) from error
        yield item, example if example and example.evidence else None


def inputs_in_frame(frame: Any, paired: bool | None, trained: Columns) -> Iterable[Any]:
    """The texts of a frame, a dict of columns or a list of dicts. Anything else is itself."""
    records = isinstance(frame, list) and frame and all(isinstance(r, Mapping) for r in frame)
    named = hasattr(frame, "columns") or hasattr(frame, "column_names")
    if not (records or named or isinstance(frame, Mapping)):
        return frame
    reading = trained.reading(lambda _: None, None, None)
    table = open_source(frame, "The data", reading)
    return _inputs_in(table, paired, Columns(), trained, reading.note)


def _inputs_in(
    table: Table, paired: bool | None, given: Columns, trained: Columns, note: Note
) -> Iterator[Any]:
    return (item for _, item in _rows_and_inputs(table, paired, given, trained, note))


def _opened(path: Path, paired: bool | None, given: Columns, reading: Reading) -> Table:
    sides = 0 if given.text or given.pair else 1 + bool(paired)
    return open_file(path, reading._replace(sides=sides))


def _lines(file: Table, paired: bool | None, note: Note) -> Iterator[Any]:
    if paired is None and {line.count("\t") for line in file.values(0)} == {1}:
        note(f"Each line of {file.name} has a tab, so it is read as a pair.")
        paired = True
    return _pairs(file) if paired else (row.text(0) for row in file.rows)


def _with_trained(table: Table, given: Columns, trained: Columns) -> Columns:
    """Adds the columns of training that the table has, unless others are `given`."""
    for role in ("text", "pair"):
        wanted = getattr(trained, role) or ""
        # A number names a place, and this file's columns may be in other places.
        found = (c for c in table.columns if digest_of(c) in (wanted, digest_of(wanted)))
        if wanted and not getattr(given, role) and (name := next(found, "")).strip(digits):
            given = given._replace(**{role: name})
    return given


def _rows_and_inputs(
    table: Table, paired: bool | None, given: Columns, trained: Columns, note: Note
) -> Iterator[tuple[Row, Any]]:
    given = _with_trained(table, given, trained)
    columns = column_choice.with_texts(table, given, paired)
    if not (given.text or column_choice.holds_texts(table, str(columns.text))):
        lacks = "no column with the name that training used, and " if trained.text else ""
        raise JaxratError(
            f"{table.name} has {lacks}no column that looks like texts. Give `text_column`. "
            + column_choice.hint(table)
        )
    columns = Columns(columns.text, columns.pair)
    named = columns.named()
    note(f"Explaining the column {' with '.join(map(repr, named.values()))} of {table.name}.")
    sides = [text_reader(table, place) for place in column_choice.places(table, columns).values()]
    empty = 0
    for row in _counted_rows(table, note) if table.grid else table.rows:
        texts = [read(row) for read in sides]
        empty += not texts[0].strip()
        yield row, _pair(table, row.number, *texts) if columns.pair else texts[0]
    if empty:
        note(
            f"{table.name} has {counted(empty, 'row')} with no text, whose results rest on no word."
        )


def _counted_rows(table: Table, note: Note) -> Iterator[Row]:
    """Empty rows stay, to keep results in step with a spreadsheet, unless they end the table.

    An empty line among lines of several cells is no row.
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
        note(f"{table.name}: left out {counted(skipped + waiting, f'empty {table.unit}')}.")


def _pairs(file: Table) -> Iterator[tuple[str, str]]:
    """The pair on each line. Only the end may have empty lines, so that results stay in step."""
    empty, expected = 0, "expected a premise, a tab and a hypothesis, but it"
    for number, (line,) in file.rows:
        if not line.strip():
            empty = empty or number
            continue
        if empty:
            raise file.error(empty, f"{expected} is empty.")
        premise, *rest = map(_unquoted, line.split("\t"))
        if len(rest) != 1:
            raise file.error(number, f"{expected} has {f'{len(rest)} tabs' if rest else 'no tab'}.")
        yield _pair(file, number, premise, rest[0])
    if empty == 1:
        raise file.error(empty, f"{expected} is empty.")


def _pair(source: Table, number: int, premise: str, hypothesis: str) -> tuple[str, str]:
    for side, text in {"premise": premise, "hypothesis": hypothesis}.items():
        if not text.strip():
            raise source.error(number, f"the {side} is empty, but a pair needs both its sides.")
    return premise, hypothesis


def _unquoted(field: str) -> str:
    """The field without its quotes, if it is quoted whole. `csv` would drop other quotes too."""
    quoted = _QUOTED.fullmatch(field)
    return quoted[1].replace('""', '"') if quoted else field
