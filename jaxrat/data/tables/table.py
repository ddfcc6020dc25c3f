"""A table of rows under a header, whatever it was read from, and how messages name its parts."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError

SAMPLE_ROWS = 1000  # Guesses about a table look at this many rows.
# The limit on a file that is read whole, and on its texts once they are unpacked.
MAX_BYTES = 1_000_000_000
UNSAVED = "=\0"  # Stands for a workbook's formula with no saved value. No text holds a NUL.
_SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validate"), "dev"),
    **dict.fromkeys(("validation", "eval", "evaluation"), "dev"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), "test"),
}

Note = Callable[[str], None]


class ReadOptions(NamedTuple):
    """The options for opening a table. `note` receives what the user should be told.

    `expected` maps the folded names that a header may have to a weight: 2 if the user gave the
    name, and otherwise 1. `numbered` is whether the user calls a column by its number. If the file
    may be plain lines, `sides` is the number of texts in each line.
    """

    expected: Mapping[str, int]
    note: Note
    encoding: str | None = None
    sheet: str | None = None
    numbered: bool = False
    sides: int = 0


class Unlabelled(str):
    """An empty label that knows why it is empty. `reason` completes "left out 3 rows ..."."""

    reason: str

    def __new__(cls, reason: str) -> "Unlabelled":
        label = super().__new__(cls)
        label.reason = reason
        return label


class Row(NamedTuple):
    """A row's cells and its `number`, which in a text file is its line. An empty line has no cells.

    If the cells differ from the file's, `typed` holds the file's cells by column.
    """

    number: int
    cells: Sequence[Any]
    typed: Mapping[str, Any] | None = None

    def cell(self, column: int) -> Any:
        return self.cells[column] if column < len(self.cells) else None

    def text(self, column: int) -> str:
        return as_text(self.cell(column))

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, self.texts))

    @property
    def texts(self) -> list[str]:
        return [as_text(cell).strip() for cell in self.cells]


class Table(NamedTuple):
    """A table whose `rows` can be read once, with a `sample` of them.

    `unit` is "line", "row" or "file". A `grid` came from a spreadsheet or the like, where some rows
    may not be data. `classes` are the names that a column's numbers stand for. `places` name the
    rows, if numbers do not. In a labelling tool's export, `candidates` are the columns that may
    have each role, and `label_types` say which hold one class and which hold several labels.
    """

    name: str
    unit: str
    columns: tuple[str, ...]
    sample: list[Row]
    rows: Iterator[Row]
    grid: bool
    classes: Mapping[str, Sequence[str]] = {}
    places: Sequence[object] = ()
    candidates: Mapping[str, Sequence[str]] = {}
    label_types: Mapping[str, str] = {}

    def as_typed(self, row: Row) -> dict[str, Any]:
        """Returns the row as the file has it. A nameless or repeated column gets its number."""
        if row.typed is not None:
            return {str(name): cell for name, cell in row.typed.items()}
        typed: dict[str, Any] = {}
        for place, name in enumerate(self.columns):
            typed[name if name and name not in typed else f"{name}{place + 1}"] = row.cell(place)
        return typed

    def cells(self, name: str) -> Iterator[Any]:
        """Returns the named column's cells in the sample, or none if the table lacks the column."""
        place = self.columns.index(name) if name in self.columns else None
        return (row.cell(place) for row in self.sample) if place is not None else iter(())

    def place(self, row: int) -> object:
        return self.places[row] if self.places else row

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.place(row)}"

    def error(self, row: int, problem: str) -> JaxratError:
        return JaxratError(f"{self.where(row)}: {problem}")

    def single(self, row: Row, column: int) -> str:
        """Returns a cell's text. Refuses a list, an object, or a formula with no saved value."""
        if isinstance(cell := row.cell(column), list | tuple | dict):
            problem = f"{self.columns[column]!r} holds a list or an object, and not a single value."
            problem += nested_hint(self.columns[column], cell)
            raise self.error(row.number, problem)
        if (text := row.text(column)) == UNSAVED:
            raise self.error(
                row.number,
                f"{self.columns[column]!r} holds a formula whose value was not saved. Open the "
                "workbook in a spreadsheet program and save it, or write values.",
            )
        return text

    def values(self, column: int) -> list[str]:
        """Returns the column's non-empty values in the sample."""
        return [text for row in self.sample if (text := row.text(column).strip())]


def make_table(
    name: str, unit: str, columns: Iterable[Any], rows: Iterable[Row], grid: bool = False
) -> Table:
    rows = iter(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    names = tuple(as_text(column).strip() for column in columns)
    return Table(name, unit, names, sample, itertools.chain(sample, rows), grid)


def as_text(cell: Any) -> str:
    """Returns a cell as text. A missing value is empty, and a spreadsheet's 1.0 is 1."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None or type(cell).__name__ in ("NAType", "NaTType") else str(cell)


def nested_hint(column: str, cell: Any) -> str:
    """Returns advice on naming a nested field if the cell is an object, and otherwise ""."""
    keys = list(cell) if isinstance(cell, dict) else []
    return f" A nested field can be named too, as in '{column}.{keys[0]}'." if keys else ""


def fold_name(name: str) -> str:
    """Returns a column's name in the form in which names are compared.

    >>> fold_name(" Review_Text ") == fold_name("review text")
    True
    """
    return re.sub(r"[\s_\ufeff]", "", name).casefold()


def digest_of(column: str) -> str:
    """Returns the digest that an export keeps in place of a column's name, which may be private."""
    return hashlib.sha256(fold_name(column).encode(errors="replace")).hexdigest()


def parse_split(name: str) -> str | None:
    """Returns the split that a name stands for, if any.

    >>> parse_split("Validation set")
    'dev'
    """
    return _SPLITS.get(fold_name(name).replace("-", "").removesuffix("set").removesuffix("data"))


def too_large_error(name: str) -> JaxratError:
    return JaxratError(f"{name} is over the limit of {MAX_BYTES / 1e9:g} GB. Give a part of it.")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_list(items: Iterable[Any], most: int = 5) -> str:
    items = [str(item) for item in items]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


FORMATS = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
TO_CONVERT = (".xls", ".ods", ".numbers")
_OTHER_SUFFIXES = {".tab": ".tsv", ".ndjson": ".jsonl", ".xlsm": ".xlsx", ".pq": ".parquet"}


def format_of(path: str | os.PathLike) -> str | None:
    """Returns one of `FORMATS` or `TO_CONVERT`, or None if the suffix is not that of a table."""
    name = os.fspath(path).lower().removesuffix(".gz").removesuffix(".zip")
    suffix = Path(name).suffix
    return suffix if suffix in FORMATS + TO_CONVERT else _OTHER_SUFFIXES.get(suffix)
