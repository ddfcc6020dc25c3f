"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from jaxrat.data.lines import LONGEST_LINE, TextFile
from jaxrat.data.tables.table import (
    Reading,
    Row,
    Table,
    find_header,
    folded,
    table_of,
    under_header,
)
from jaxrat.errors import JaxratError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\0"  # No line has one, so a whole line is a cell.
_OPENING_ROWS = 200
_DECLARED = re.compile(r"sep=(.)\n?")  # Excel's hint, on the first line.


def read_delimited(file: TextFile, usual: str, reading: Reading) -> Table:
    """`usual` is the delimiter that the file's name suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    delimiter = _delimiter(file, usual, reading.expected)
    quoting = not (delimiter in ("\t", _ONE_COLUMN) and _ignores_quotes(file, delimiter))
    table = under_header(str(file), "line", _rows(file, delimiter, quoting), reading)
    return table_of(table.name, table.unit, table.columns, _fitting(table, delimiter))


def _rows(file: TextFile, delimiter: str, quoting: bool, strict: bool = True) -> Iterator[Row]:
    lines = (line for _, line in file.lines(keep_ends=True))
    opening = list(itertools.islice(lines, _OPENING_ROWS))
    if opening and _DECLARED.fullmatch(opening[0]):
        opening[0] = "\n"
    split = [line for line in opening if delimiter in line]
    reader = csv.reader(
        itertools.chain(opening, lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=bool(split) and all(f"{delimiter} " in line for line in split),
        strict=strict,
    )
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise file.error(
            start,
            'a cell that starts with a quote does not end with one. Close it, and write "" for a '
            "quote inside it.",
        ) from error


def _delimiter(file: TextFile, usual: str, expected: Collection[str]) -> str:
    """The one that gives the header expected names, or else most rows the header's width."""
    _, first = next(file.lines(), (1, ""))
    if declared := _DECLARED.fullmatch(first):
        return declared[1]

    def fit(delimiter: str) -> tuple[float, ...]:
        rows = itertools.islice(_rows(file, delimiter, quoting=True, strict=False), _OPENING_ROWS)
        if not (filled := [row for row in rows if row.filled]):
            return ()
        header, named = find_header(filled, expected)
        known = named * sum(folded(cell) in expected for cell in header.cells)
        below = filled[filled.index(header) :]
        even = sum(len(row.cells) == len(header.cells) for row in below) / len(filled)
        if len(header.cells) == 1:
            return (known, 0.6) if delimiter == _ONE_COLUMN else ()
        return known, even

    return max([usual, *_DELIMITERS.replace(usual, ""), _ONE_COLUMN], key=fit)


def _ignores_quotes(file: TextFile, delimiter: str) -> bool:
    """Scripts often join cells with tabs and quote nothing, so a text may start with a quote."""
    raw = {len(row.cells) for row in _rows(file, delimiter, quoting=False) if row.filled > 1}
    if len(raw) > 1:
        return False
    try:
        cells = (cell for row in _rows(file, delimiter, quoting=True) for cell in row.cells)
        return any(
            "\n" in cell and cell.count(delimiter) >= max(raw, default=2) - 1 for cell in cells
        )
    except JaxratError:
        return True


def _fitting(table: Table, delimiter: str) -> Iterable[Row]:
    width = len(table.columns)
    while width > 1 and not table.columns[width - 1]:
        width -= 1
    for row in table.rows:
        if any(cell.strip() for cell in row.cells[width:]):
            raise table.error(
                row.number,
                f"it has {len(row.cells)} cells, but the header has {width}. Put quotes around a "
                f"cell that holds {delimiter!r}.",
            )
        yield row
