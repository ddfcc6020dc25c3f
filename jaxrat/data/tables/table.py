"""Rows of cells under a header, whatever they were read from."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError

SAMPLE_ROWS = 1000  # What a guess about a table may look at.

Note = Callable[[str], None]


class Reading(NamedTuple):
    """How to open a table. `note` hears what the user should know.

    `expected` are folded names that a header may have: of weight 2 if the user gave them, and else
    1. `numbered` is whether the user calls a column by its number.
    """

    expected: Mapping[str, int]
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
        return sum(map(bool, self.texts))

    @property
    def texts(self) -> list[str]:
        return [as_text(cell).strip() for cell in self.cells]


class Table(NamedTuple):
    """`rows` can be read once. `sample` is some of them. `unit` is "line" or "row".

    A `grid` came from a spreadsheet or the like, where not every row need be data.
    """

    name: str
    unit: str
    columns: tuple[str, ...]
    sample: list[Row]
    rows: Iterator[Row]
    grid: bool

    def error(self, row: int, problem: str) -> JaxratError:
        return JaxratError(f"{self.name}, {self.unit} {row}: {problem}")

    def single(self, row: Row, column: int) -> str:
        if isinstance(row.cell(column), list | tuple | dict):
            problem = f"{self.columns[column]!r} holds a list or an object, and not a single value."
            raise self.error(row.number, problem)
        return row.text(column)

    def values(self, column: int) -> list[str]:
        """The sample's, without the empty ones."""
        return [text for row in self.sample if (text := row.text(column).strip())]


def table_of(
    name: str, unit: str, columns: Iterable[Any], rows: Iterable[Row], grid: bool = False
) -> Table:
    rows = iter(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    names = tuple(as_text(column).strip() for column in columns)
    return Table(name, unit, names, sample, itertools.chain(sample, rows), grid)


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
