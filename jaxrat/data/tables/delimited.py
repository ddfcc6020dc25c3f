"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from jaxrat.data.lines import LONGEST_LINE, TextFile
from jaxrat.data.tables.header import find_opening, under_header
from jaxrat.data.tables.table import Note, Reading, Row, Table, counted, listed, table_of
from jaxrat.errors import JaxratError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\0"  # No line has one, so a whole line is a cell.
_OPENING_ROWS = 200
_DECLARED = re.compile(r"sep=(.)\s*")  # Excel's hint, on the first line.


def read_delimited(file: TextFile, usual: str, reading: Reading) -> Table:
    """`usual` is the delimiter that the file's name suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    delimiter = _delimiter(file, usual, reading.expected)
    quoting = not (delimiter in ("\t", _ONE_COLUMN) and _ignores_quotes(file, delimiter))
    table = under_header(str(file), "line", _rows(file, delimiter, quoting), reading)
    return table_of(
        table.name, table.unit, table.columns, _fitting(table, delimiter, reading.note), grid=True
    )


def _rows(file: TextFile, delimiter: str, quoting: bool, strict: bool = True) -> Iterator[Row]:
    lines = (line for _, line in file.lines(keep_ends=True, as_written=True))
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
            yield Row(
                start,
                []
                if len(cells) == 1 and cells[0].isspace() and delimiter != _ONE_COLUMN
                else cells,
            )
            start = reader.line_num + 1
    except csv.Error as error:
        raise file.error(
            start,
            'a cell that starts with a quote does not end with one. Close it, and write "" for a '
            "quote inside it.",
        ) from error


def _delimiter(file: TextFile, usual: str, expected: Mapping[str, int]) -> str:
    """The one that gives the header expected names, or else most rows the header's width."""
    _, first = next(file.lines(), (1, ""))
    if declared := _DECLARED.fullmatch(first):
        return declared[1]

    def fit(delimiter: str) -> tuple[float, ...]:
        rows = itertools.islice(_rows(file, delimiter, quoting=True, strict=False), _OPENING_ROWS)
        if not (filled := [row for row in rows if row.filled]):
            return ()
        header, _, known = find_opening(filled, expected)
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


def _fitting(table: Table, delimiter: str, note: Note) -> Iterable[Row]:
    """Refuses rows that are too wide, and tells of those that a stray sign may have shaped."""
    width, short, joined = len(table.columns), list[int](), list[int]()
    for row in table.rows:
        if any(row.texts[width:]):
            raise table.error(
                row.number,
                f"it has {len(row.cells)} cells, but the header has {width}. Put quotes around a "
                f"cell that holds {delimiter!r}.",
            )
        if row.filled and len(row.cells) < width and all(table.columns[len(row.cells) :]):
            short.append(row.number)
        if any("\n" in cell for cell in row.cells):
            joined.append(row.number)
        yield row
    for numbers, oddity, cause in (
        (short, "fewer cells than the header", "A line break outside quotes"),
        (joined, "a cell of several lines", "A stray quote"),
    ):
        if numbers:
            rows = f"{counted(len(numbers), 'row')} with {oddity}"
            note(f"{table.name} has {rows} (line {listed(numbers)}). {cause} would do that too.")
