"""Tables from Python's values: data frames, columns, records and rows."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.data.tables.table import (
    SAMPLE_ROWS,
    Row,
    Table,
    as_text,
    folded,
    listed,
    split_named,
    table_of,
)
from jaxrat.errors import JaxratError

Numbered = tuple[int, Mapping[str, Any]]


def from_values(name: str, source: Any, first: int = 0) -> Table | None:
    """Python's data as a table, or None if it is none. Rows count from `first`."""
    if isinstance(source, Mapping) and source and all(map(_is_frame, source.values())):
        return _from_splits(name, source)
    if hasattr(source, "column_names"):  # Arrow's table, or a Dataset, which wraps one.
        table = _from_frame(name, source, source.column_names)
        return with_class_names(table, getattr(source, "data", source).schema.metadata)
    if hasattr(source, "columns"):  # pandas, Polars.
        if (index := getattr(getattr(source, "index", None), "name", None)) and index not in source:
            source = source.reset_index()  # A named index is how its rows are known.
        return _from_frame(name, source, list(source.columns))
    if isinstance(source, tuple) and len(source) == 2 and all(map(_is_column, source)):
        source = dict(zip(("text", "label"), source, strict=True))
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        return _from_columns(name, {key: _plain(cells) for key, cells in source.items()}, first)
    rows = _plain(source) if _is_column(source) else []
    if rows and all(isinstance(row, Mapping) for row in rows):
        return from_records(name, "row", enumerate(rows, first), enumerate(rows, first))
    if rows and all(isinstance(row, str) for row in rows):
        return _from_columns(name, {"text": rows}, first)
    widths = {len(row) if _is_column(row) else 0 for row in rows}
    if widths in ({2}, {3}):
        names = ["text", "label"] if widths == {2} else ["premise", "hypothesis", "label"]
        return table_of(name, "row", names, itertools.starmap(Row, enumerate(rows, first)))
    return None


def from_records(
    name: str, unit: str, records: Iterator[Numbered], again: Iterable[Numbered] = ()
) -> Table:
    """Records as a table. If they can be read `again`, keys that only come late are found too."""
    opening = list(itertools.islice(records, SAMPLE_ROWS))
    seen = {key for _, record in opening for key in record if _has(record[key])}
    late: list[Numbered] = []
    for number, record in itertools.islice(again, SAMPLE_ROWS, None):
        if len(late) < SAMPLE_ROWS and (
            new := {key for key in record.keys() - seen if _has(record[key])}
        ):
            seen |= new
            late.append((number, record))
    if not (keys := list(dict.fromkeys(key for _, record in opening + late for key in record))):
        raise JaxratError(f"{name} is empty.")
    spellings: dict[str, list[Any]] = {}
    for key in keys:
        spellings.setdefault(folded(str(key)), []).append(key)
    # Spellings of one name are one column, unless a record has two of them.
    together = any(len({folded(str(key)) for key in record}) < len(record) for _, record in opening)
    columns = [[key] for key in keys] if together else list(spellings.values())

    def row(number: int, record: Mapping[str, Any]) -> Row:
        cells = [next((record[key] for key in own if key in record), None) for own in columns]
        return Row(number, cells, record)

    rows = itertools.starmap(row, itertools.chain(opening, records))
    table = table_of(name, unit, (own[0] for own in columns), rows)
    return table._replace(sample=[*table.sample, *itertools.starmap(row, late)])


def with_class_names(table: Table, metadata: Mapping[bytes, bytes] | None) -> Table:
    """Hugging Face keeps the names of a `ClassLabel` in the metadata of Arrow's schema."""
    saved = json.loads((metadata or {}).get(b"huggingface", "{}"))
    classes = {}
    for column, feature in saved.get("info", {}).get("features", {}).items():
        # A list of labels wraps its feature in a list, or in a Sequence or a List.
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            classes[column] = tuple(map(str, inner["names"]))
    return table._replace(classes=classes)


def _has(cell: Any) -> bool:
    return as_text(cell) not in ("", "[]")


def _is_frame(values: Any) -> bool:
    return hasattr(values, "column_names") or hasattr(values, "columns")


def _from_splits(name: str, frames: Mapping[Any, Any]) -> Table:
    """A `DatasetDict`, or any dict of frames by split, as one table with a column of splits."""
    splits = {key: split for key in frames if (split := split_named(str(key)))}
    if others := [key for key in frames if key not in splits and key != "unsupervised"]:
        raise JaxratError(
            f"{name} has a part {others[0]!r}, which is not train, dev or test. Rename it, or give "
            "the parts one by one."
        )
    tables = [table for key in splits if (table := from_values(name, frames[key]))]
    records = [
        table.as_typed(row) | {"split": split}
        for table, split in zip(tables, splits.values(), strict=True)
        for row in table.rows
    ]
    classes = {column: names for table in tables for column, names in table.classes.items()}
    return from_records(name, "row", enumerate(records), enumerate(records))._replace(
        classes=classes
    )


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _plain(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    return [cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell for cell in column]


def _from_frame(name: str, frame: Any, names: Sequence[Any]) -> Table:
    if len(set(names)) < len(names):
        raise JaxratError(f"Two columns of {name} have one name: {listed(names, 20)}.")
    return _from_columns(name, {column: _plain(frame[column]) for column in names}, 0)


def _from_columns(name: str, columns: Mapping[Any, Sequence[Any]], first: int) -> Table:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = (f"{key} has {len(column):,}" for key, column in columns.items())
        raise JaxratError(f"The columns of {name} differ in length: {listed(lengths, 20)}.")
    rows = enumerate(zip(*columns.values(), strict=True), first)
    return table_of(name, "row", columns, itertools.starmap(Row, rows))
