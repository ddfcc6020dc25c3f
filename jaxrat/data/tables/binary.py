"""Excel's workbooks, and Parquet."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from jaxrat.data.tables.header import under_header
from jaxrat.data.tables.table import SAMPLE_ROWS, UNSAVED, Reading, Row, Table, listed
from jaxrat.data.tables.values import from_records, with_class_names
from jaxrat.errors import JaxratError


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    def records() -> Iterator[dict[str, Any]]:
        with _unreadable(path, "Parquet"), parquet.ParquetFile(path, buffer_size=2**20) as file:
            for batch in file.iter_batches(batch_size=SAMPLE_ROWS):
                yield from batch.to_pylist()

    with _unreadable(path, "Parquet"):
        table = from_records(str(path), "row", enumerate(records(), 1))
        return with_class_names(table, parquet.read_schema(path).metadata)


def read_workbook(path: Path, reading: Reading) -> Table:
    """A sheet as a table. A formula counts as the value that was saved with it."""
    return under_header(str(path), "row", _sheet_rows(path, reading), reading)


def _sheet_rows(path: Path, reading: Reading) -> Iterator[Row]:
    from openpyxl.cell.read_only import EMPTY_CELL

    with _unreadable(path, "xlsx"), path.open("rb") as file, path.open("rb") as again:
        sheet = _chosen_sheet(path, _sheets(file, data_only=True), reading.sheet)
        # openpyxl gives values or formulas. The second reading goes only as far as it is needed.
        formulas = enumerate(_formulas(again, sheet.title), 1)
        for number, cells in enumerate(sheet.iter_rows(), 1):
            values = [_unescaped(cell.value) for cell in cells]
            # A formula whose saved value is an empty text has the type "str".
            if unsure := [
                place
                for place, cell in enumerate(cells)
                if cell.value is None and cell is not EMPTY_CELL and cell.data_type != "str"
            ]:
                written = next(row for at, row in formulas if at == number)
                for place in (place for place in unsure if written[place] is not None):
                    values[place] = UNSAVED
                    reading.note(f"{path} has formulas whose values were not saved.")
            yield Row(number, values or [None])


def _sheets(file: BinaryIO, data_only: bool) -> list[Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About styles.
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write wrong ones.
    return list(book.worksheets)


def _formulas(file: BinaryIO, title: str) -> Iterator[Sequence[Any]]:
    [sheet] = (sheet for sheet in _sheets(file, data_only=False) if sheet.title == title)
    yield from sheet.iter_rows(values_only=True)


def _chosen_sheet(path: Path, sheets: Sequence[Any], wanted: str | None) -> Any:
    if wanted is None:
        found = [s for s in sheets if any(itertools.chain.from_iterable(s.values))]
        found = [s for s in found if s.sheet_state == "visible"] or found or list(sheets[:1])
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    if len(found) != 1:
        problem = "several sheets" if found else f"no sheet {wanted!r}"
        titles = listed((repr(sheet.title) for sheet in found or sheets), 20)
        raise JaxratError(f"{path} has {problem}. Give `sheet` as one of: {titles}.")
    return found[0]


def _unescaped(cell: Any) -> Any:
    """The cell with its carriage returns, which Excel spells out."""
    return cell.replace("_x000D_", "\r") if isinstance(cell, str) else cell


@contextlib.contextmanager
def _unreadable(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (JaxratError, PermissionError, MemoryError):
        raise
    except Exception as error:  # These libraries' errors have no common base.
        raise JaxratError(f"{path} is not a whole {kind} file. Save it again.") from error
