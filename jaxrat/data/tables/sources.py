"""Opens a file, a data frame or lists as a table."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat import files
from jaxrat.data.lines import TextFile
from jaxrat.data.records import Malformed, read_records, shown
from jaxrat.data.tables.delimited import read_delimited
from jaxrat.data.tables.header import under_header
from jaxrat.data.tables.table import (
    SAMPLE_ROWS,
    Reading,
    Row,
    Table,
    folded,
    listed,
    quoted,
    table_of,
)
from jaxrat.errors import JaxratError

FORMATS = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
_ALSO = {
    ".tab": ".tsv",
    ".ndjson": ".jsonl",
    ".json": ".jsonl",
    ".xlsm": ".xlsx",
    ".pq": ".parquet",
}
_TO_CONVERT = (".xls", ".ods", ".numbers")


def format_of(path: str | os.PathLike) -> str | None:
    """One of `FORMATS`, or of those that must be converted, or None if the name says no table."""
    name = os.fspath(path).lower().removesuffix(".gz").removesuffix(".zip")
    suffix = Path(name).suffix
    return suffix if suffix in FORMATS + _TO_CONVERT else _ALSO.get(suffix)


def open_file(path: Path, reading: Reading) -> Table:
    """A file whose name gives no format is read as delimited text."""
    kind = format_of(path)
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise JaxratError(f"{path} {problem}. Give a file in one of: {', '.join(FORMATS)}.")
    if kind in _TO_CONVERT:
        raise JaxratError(
            f"{path} is in a format that jaxrat cannot read. Save it as .xlsx or .csv."
        )
    if kind == ".xlsx":
        return under_header(str(path), "row", _sheet_rows(path, reading), reading)
    if kind == ".parquet":
        return _from_records(str(path), "row", enumerate(_parquet_records(path), 1))
    with path.open("rb") as opened:
        if opened.read(4) == b"PK\x03\x04" and path.suffix.lower() != ".zip":
            raise JaxratError(f"{path} is a binary file. If it is a workbook, name it .xlsx.")
    file = users_text(path, reading)
    if kind == ".jsonl":
        if next(file.lines(), (1, ""))[1].lstrip().startswith("["):
            raise file.error(
                1, "this is a JSON array. Save it as JSON Lines, with one object a line."
            )
        return _from_records(str(file), "line", read_records(file, file.lines(), _as_object))
    return read_delimited(file, "\t" if kind == ".tsv" else ",", reading)


def users_text(path: Path, reading: Reading) -> TextFile:
    if reading.encoding:
        return TextFile(path, encoding=reading.encoding)
    file = TextFile(path).detected()
    if not str(file.encoding).startswith("utf"):
        words = (word for line in file.pieces() if not line.isascii() for word in line.split())
        shown = " ".join(itertools.islice((word for word in words if not word.isascii()), 3))
        reading.note(
            f"{path} is read as {file.encoding}: {quoted(shown)}. If those letters are wrong, "
            "give --encoding."
        )
    return file


def open_source(source: Any, name: str, reading: Reading) -> Table:
    """`name` is for what has none of its own. Its rows count from 0, as Python's do."""
    if isinstance(source, str | os.PathLike):
        return open_file(files.user_path(source), reading)
    if hasattr(source, "column_names") or hasattr(source, "columns"):  # Arrow, pandas, Polars.
        names = list(getattr(source, "column_names", None) or source.columns)
        if len(set(names)) < len(names):
            raise JaxratError(f"Two columns of {name} have one name: {listed(names, 20)}.")
        source = {column: source[column] for column in names}
    elif isinstance(source, tuple) and len(source) == 2 and all(map(_is_column, source)):
        source = dict(zip(("text", "label"), source, strict=True))
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        return _from_columns(name, {key: _plain(column) for key, column in source.items()})
    rows = _plain(source) if _is_column(source) else []
    if rows and all(isinstance(row, Mapping) for row in rows):
        return _from_records(name, "row", enumerate(rows))
    widths = {len(row) if _is_column(row) else 0 for row in rows}
    if widths in ({2}, {3}):
        names = ["text", "label"] if widths == {2} else ["premise", "hypothesis", "label"]
        return table_of(name, "row", names, itertools.starmap(Row, enumerate(rows)))
    raise JaxratError(
        f"{name} must be a path, a data frame, (texts, labels), a dict of columns, or a list of "
        "dicts or of (text, label)."
    )


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _plain(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return [cell.item() if isinstance(cell, np.generic) else cell for cell in column]


def _from_columns(name: str, columns: Mapping[Any, Sequence[Any]]) -> Table:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = (f"{key} has {len(column):,}" for key, column in columns.items())
        raise JaxratError(f"The columns of {name} differ in length: {listed(lengths, 20)}.")
    rows = enumerate(zip(*columns.values(), strict=True))
    return table_of(name, "row", columns, itertools.starmap(Row, rows))


def _from_records(name: str, unit: str, records: Iterator[tuple[int, Mapping[str, Any]]]) -> Table:
    opening = list(itertools.islice(records, SAMPLE_ROWS))
    if not opening:
        raise JaxratError(f"{name} is empty.")
    keys = list(dict.fromkeys(key for _, record in opening for key in record))
    spellings: dict[str, list[Any]] = {}
    for key in keys:
        spellings.setdefault(folded(str(key)), []).append(key)
    # Spellings of one name are one column, unless a record has two of them.
    together = any(len({folded(str(key)) for key in record}) < len(record) for _, record in opening)
    columns = [[key] for key in keys] if together else list(spellings.values())
    rows = (
        Row(number, [next((record[key] for key in own if key in record), None) for own in columns])
        for number, record in itertools.chain(opening, records)
    )
    return table_of(name, unit, (own[0] for own in columns), rows)


def _as_object(record: Any) -> Mapping[str, Any]:
    if not isinstance(record, dict):
        raise Malformed(f"expected one JSON object a line, but found {shown(record)}.")
    return record


def _parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    from pyarrow import parquet

    with _unreadable(path, "Parquet"), parquet.ParquetFile(path, buffer_size=2**20) as file:
        for batch in file.iter_batches(batch_size=SAMPLE_ROWS):
            yield from batch.to_pylist()


def _sheet_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """A formula counts as the value that was saved with it."""
    import openpyxl

    with _unreadable(path, "xlsx"), path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # About styles.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs write wrong ones.
        sheet = _chosen_sheet(path, book.worksheets, reading.sheet)
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            yield Row(number, list(map(_unescaped, cells)) or [None])


def _chosen_sheet(path: Path, sheets: Sequence[Any], wanted: str | None) -> Any:
    if wanted is None:
        found = [sheet for sheet in sheets if any(map(any, sheet.iter_rows(values_only=True)))]
        found = found or list(sheets[:1])
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    if len(found) != 1:
        problem = "several sheets" if found else f"no sheet {wanted!r}"
        titles = listed((repr(sheet.title) for sheet in sheets), 20)
        raise JaxratError(f"{path} has {problem}. Give --sheet as one of: {titles}.")
    return found[0]


def _unescaped(cell: Any) -> Any:
    """Excel spells out the carriage return of a line break."""
    return cell.replace("_x000D_", "\r") if isinstance(cell, str) else cell


@contextlib.contextmanager
def _unreadable(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (JaxratError, PermissionError, MemoryError):
        raise
    except Exception as error:  # These libraries' errors have no common base.
        raise JaxratError(f"{path} is not a whole {kind} file. Save it again.") from error
