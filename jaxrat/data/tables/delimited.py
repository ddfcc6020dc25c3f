"""Reads CSV and TSV files, as spreadsheets and scripts write them."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxrat.data.tables.header import find_opening, table_under_header
from jaxrat.data.tables.table import (
    Note,
    ReadOptions,
    Row,
    Table,
    format_count,
    format_list,
    make_table,
)
from jaxrat.data.text_files import LONGEST_LINE, TextFile
from jaxrat.errors import JaxratError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\0"  # No line holds this delimiter, so each whole line is one cell.
_OPENING_ROWS = 200
_DECLARED = re.compile(r"sep=(.)\s*")  # Excel names the delimiter this way on the first line.
_FEWEST_ROWS = 10  # In fewer lines, commas may fall into columns by chance.


def read_delimited(file: TextFile, usual: str, reading: ReadOptions) -> Table:
    """Reads a CSV or TSV file as a table. `usual` is the delimiter that its name suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    delimiter = _find_delimiter(file, usual, reading.expected)
    escaped = _escapes_quotes(file, delimiter)
    quoting = delimiter not in ("\t", _ONE_COLUMN) or not _ignores_quotes(file, delimiter, escaped)
    rows = _parse_rows(file, delimiter, quoting, escaped and quoting)
    table = table_under_header(str(file), "line", rows, reading)
    return make_table(
        table.name,
        table.unit,
        table.columns,
        _check_widths(table, delimiter, reading.note),
        grid=True,
    )


def has_columns(file: TextFile, reading: ReadOptions) -> bool:
    """Returns whether a file of unknown format has a header or a column of labels."""
    delimiter = _find_delimiter(file, ",", reading.expected)
    if delimiter == _ONE_COLUMN or not (filled := _opening_rows(file, delimiter)):
        return False
    header, _, known = find_opening(filled, reading.expected)
    width, below = len(header.cells), filled[filled.index(header) + 1 :]
    even = [row for row in below if len(row.cells) == width]
    if header.filled < 2 or known > 1:
        return header.filled > 1
    if not even or len(even) < 0.9 * len(below):
        return False
    if known or width <= reading.sides:
        return bool(known)
    lines = itertools.islice(file.pieces(), _OPENING_ROWS)
    # In prose, a space follows each comma or semicolon.
    if delimiter in ",;" and not any(re.search(rf"{delimiter}\S", line) for line in lines):
        return False
    columns = ([row.text(column) for row in even] for column in range(width))
    return any(_are_labels(cells, tabbed=delimiter == "\t") for cells in columns)


def _are_labels(cells: Sequence[str], tabbed: bool) -> bool:
    if any(len(cell.split()) > 3 for cell in cells) or not any(cells):
        return False
    few = 2 * len(set(cells)) <= len(cells) or not any(map(str.isalpha, "".join(cells)))
    return tabbed or (few and len(cells) >= _FEWEST_ROWS)


def _parse_rows(
    file: TextFile, delimiter: str, quoting: bool, escaped: bool = False, strict: bool = True
) -> Iterator[Row]:
    lines = (line for _, line in file.lines(keep_ends=True, as_written=True))
    if escaped:  # `csv` would drop a backslash that escapes nothing, as in C:\new.
        escape = re.compile(rf'(\\["\\\r\n{re.escape(delimiter)}])|\\')
        lines = (escape.sub(lambda match: match[1] or r"\\", line) for line in lines)
    opening = list(itertools.islice(lines, _OPENING_ROWS))
    if opening and _DECLARED.fullmatch(opening[0]):
        opening[0] = "\n"
    split = [line for line in opening if delimiter in line]
    reader = csv.reader(
        itertools.chain(opening, lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=bool(split) and all(f"{delimiter} " in line for line in split),
        escapechar="\\" if escaped else None,
        strict=strict,
    )
    start = 1
    try:
        for cells in reader:
            blank = len(cells) == 1 and cells[0].isspace() and delimiter != _ONE_COLUMN
            yield Row(start, [] if blank else cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise file.error(
            start,
            'a cell that starts with a quote does not end with one. Close it, and write "" for a '
            "quote inside it.",
        ) from error


def _find_delimiter(file: TextFile, usual: str, expected: Mapping[str, int]) -> str:
    """Returns the delimiter that finds expected names in the header, or else the evenest rows."""
    _, first = next(file.lines(), (1, ""))
    if declared := _DECLARED.fullmatch(first):
        return declared[1]

    def fit(delimiter: str) -> tuple[float, ...]:
        if not (filled := _opening_rows(file, delimiter)):
            return ()
        header, _, known = find_opening(filled, expected)
        below = filled[filled.index(header) :]
        even = sum(len(row.cells) == len(header.cells) for row in below) / len(filled)
        if len(header.cells) == 1:
            return (known, 0.6) if delimiter == _ONE_COLUMN else ()
        return known, even

    return max([usual, *_DELIMITERS.replace(usual, ""), _ONE_COLUMN], key=fit)


def _opening_rows(file: TextFile, delimiter: str) -> list[Row]:
    """Returns the first non-empty rows, with backslashes as escapes if that evens their widths."""

    def rows(escaped: bool) -> list[Row]:
        every = _parse_rows(file, delimiter, quoting=True, escaped=escaped, strict=False)
        return [row for row in itertools.islice(every, _OPENING_ROWS) if row.filled]

    return min(rows(False), rows(True), key=lambda found: len({len(row.cells) for row in found}))


def _escapes_quotes(file: TextFile, delimiter: str) -> bool:
    """Returns whether the file parses only with backslash escapes, as R and MySQL write them."""

    def parses(escaped: bool) -> bool:
        try:
            collections.deque(_parse_rows(file, delimiter, quoting=True, escaped=escaped), maxlen=0)
        except JaxratError:
            return False
        return True

    return any('\\"' in line for line in file.pieces()) and not parses(False) and parses(True)


def _ignores_quotes(file: TextFile, delimiter: str, escaped: bool) -> bool:
    """Returns whether quotes are plain text, as where a script joined the cells with tabs."""
    raw = {len(row.cells) for row in _parse_rows(file, delimiter, quoting=False) if row.filled > 1}
    if len(raw) > 1:
        return False
    try:
        rows = _parse_rows(file, delimiter, quoting=True, escaped=escaped)
        cells = (cell for row in rows for cell in row.cells)
        return any(
            "\n" in cell and cell.count(delimiter) >= max(raw, default=2) - 1 for cell in cells
        )
    except JaxratError:
        return True


def _check_widths(table: Table, delimiter: str, note: Note) -> Iterable[Row]:
    """Refuses rows that are too wide, and notes those that a stray quote or break may explain."""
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
            rows = f"{format_count(len(numbers), 'row')} with {oddity}"
            note(
                f"{table.name} has {rows} (line {format_list(numbers)}). {cause} would do that too."
            )
