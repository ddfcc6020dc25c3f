"""Rows of cells under a header, whatever they were read from."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError

SAMPLE_ROWS = 1000  # What a guess about a table may look at.
_TITLE_ROWS = 30
_NAME_WORDS = 6  # A longer cell is a text, and no column's name.
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")

Note = Callable[[str], None]


class Reading(NamedTuple):
    """How to open a table. `note` hears what the user should know.

    `expected` are folded names that a header may have. `numbered` is whether the user calls a
    column by its number.
    """

    expected: Collection[str]
    note: Note
    encoding: str | None = None
    sheet: str | None = None
    numbered: bool = False


class Row(NamedTuple):
    """`number` is its line in a text file, or else its row. An empty line has no cells."""

    number: int
    cells: Sequence[Any]

    def cell(self, column: int) -> Any:
        return self.cells[column] if column < len(self.cells) else None

    def text(self, column: int) -> str:
        return as_text(self.cell(column))

    @property
    def filled(self) -> int:
        return sum(bool(as_text(cell).strip()) for cell in self.cells)


class Table(NamedTuple):
    """`rows` can be read once. `sample` is the first of them. `unit` is "line" or "row"."""

    name: str
    unit: str
    columns: tuple[str, ...]
    sample: list[Row]
    rows: Iterator[Row]

    def error(self, row: int, problem: str) -> JaxratError:
        return JaxratError(f"{self.name}, {self.unit} {row}: {problem}")

    def values(self, column: int) -> list[str]:
        """The sample's, without the empty ones."""
        return [text for row in self.sample if (text := row.text(column).strip())]


def table_of(name: str, unit: str, columns: Iterable[Any], rows: Iterable[Row]) -> Table:
    rows = iter(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    names = tuple(as_text(column).strip() for column in columns)
    return Table(name, unit, names, sample, itertools.chain(sample, rows))


def under_header(name: str, unit: str, rows: Iterable[Row], reading: Reading) -> Table:
    """Finds the header in a grid. Without one, columns are called 1, 2 and so on."""
    expected, note = reading.expected, reading.note
    rows = iter(rows)
    opening = list(itertools.islice(rows, SAMPLE_ROWS))
    filled = [row for row in opening if row.filled]
    if not filled:
        raise JaxratError(f"{name} is empty.")
    header, named = find_header(filled, expected)
    if named and _could_be_texts(header, filled, expected):
        if not reading.numbered:
            raise JaxratError(
                f"{name}, {unit} {header.number}: cannot tell whether {quoted(header.text(0))} is "
                "a header or a text. If it is a header, give --text_column=NAME. If there is none, "
                "call columns by their numbers, as in --text_column=1."
            )
        named = False
    below = opening[opening.index(header) + named :]
    if above := filled.index(header):
        note(f"{name} starts at {unit} {header.number}. Left out above it: {counted(above, unit)}.")
    if named:
        return table_of(name, unit, header.cells, itertools.chain(below, rows))
    note(f"{name} has no header, so its columns are called by their numbers, from 1.")
    numbers = range(1, max(len(row.cells) for row in filled) + 1)
    return table_of(name, unit, numbers, itertools.chain(below, rows))


def find_header(filled: Sequence[Row], expected: Collection[str]) -> tuple[Row, bool]:
    """The first row that is no title, and whether it holds names and not data."""
    [(usual, _)] = collections.Counter(row.filled for row in reversed(filled)).most_common(1)
    # A column of row numbers often has no name.
    wide = [row for row in filled[:_TITLE_ROWS] if row.filled >= max(usual - 1, min(usual, 2))]
    if not wide:
        return filled[0], False

    def known(row: Row) -> int:
        return sum(folded(as_text(cell)) in expected for cell in row.cells)

    likeliest = max(wide, key=known)
    if known(likeliest) and not _is_data(likeliest, filled, expected):
        return likeliest, True
    return wide[0], not _is_data(wide[0], filled, expected)


def _is_data(row: Row, filled: Sequence[Row], expected: Collection[str]) -> bool:
    """Whether a cell of it is like those below it. A header that is repeated whole is not."""
    others = [other for other in filled if other.number > row.number and other.cells != row.cells]
    cells = [row.text(column).strip() for column in range(len(row.cells))]
    if sum(folded(cell) in expected for cell in cells) >= min(row.filled, 2):
        return False
    for column, cell in enumerate(cells):
        below = {other.text(column).strip() for other in others} - {""}
        numeric = below and all(map(_NUMBER.fullmatch, [cell, *below]))
        long = len(cell.split()) > (2 if cell.endswith((".", "!")) else _NAME_WORDS)
        long &= not cell.endswith("?")  # A survey's question.
        if folded(cell) not in expected and (cell in below or numeric or long):
            return True
    return False


def _could_be_texts(row: Row, filled: Sequence[Row], expected: Collection[str]) -> bool:
    """Phrases above columns of phrases, with no known name among them."""
    phrases = all(" " in as_text(cell).strip() for cell in row.cells)
    below = [as_text(cell) for other in filled[filled.index(row) + 1 :] for cell in other.cells]
    varied = 2 * len(set(below)) > len(below) + len(below) // 2 or not below
    return phrases and varied and not any(folded(as_text(cell)) in expected for cell in row.cells)


def as_text(cell: Any) -> str:
    """A missing value is empty, and a spreadsheet's 1.0 is 1."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None or type(cell).__name__ in ("NAType", "NaTType") else str(cell)


def folded(name: str) -> str:
    """A column's name, as it is compared.

    >>> folded(" Review_Text ") == folded("review text")
    True
    """
    return re.sub(r"[\s_\ufeff]", "", name).casefold()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(items: Iterable[Any], most: int = 5) -> str:
    items = [str(item) for item in items]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
