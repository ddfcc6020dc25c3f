"""Makes tables from JSON files and from Python's values: data frames, columns, records and rows."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.data.tables.table import (
    MAX_BYTES,
    SAMPLE_ROWS,
    Row,
    Table,
    as_text,
    fold_name,
    format_list,
    make_table,
    parse_split,
    too_large_error,
)
from jaxrat.data.text_files import Malformed, TextFile, json_excerpt, read_records
from jaxrat.errors import JaxratError

Numbered = tuple[int, Mapping[str, Any]]


def from_values(name: str, source: Any, first: int = 0) -> Table | None:
    """Returns Python data as a table whose rows count from `first`, or None if it is not one."""
    if isinstance(source, Mapping) and source and all(map(_is_frame, source.values())):
        return _from_splits(name, source)
    # An Arrow table has these, and so has a Dataset, which wraps one.
    if hasattr(source, "column_names"):
        table = _from_frame(name, source, source.column_names)
        return with_class_names(table, getattr(source, "data", source).schema.metadata)
    if hasattr(source, "columns"):  # pandas and Polars have these.
        if (index := getattr(getattr(source, "index", None), "name", None)) and index not in source:
            source = source.reset_index()  # A named index identifies the rows.
        return _from_frame(name, source, list(source.columns))
    if isinstance(source, tuple) and len(source) == 2 and all(map(_is_column, source)):
        source = dict(zip(("text", "label"), source, strict=True))
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        return _from_columns(name, {key: _to_list(cells) for key, cells in source.items()}, first)
    rows = _to_list(source) if _is_column(source) else []
    if rows and all(isinstance(row, Mapping) for row in rows):
        return from_records(name, "row", enumerate(rows, first), enumerate(rows, first))
    if rows and all(isinstance(row, str) for row in rows):
        return _from_columns(name, {"text": rows}, first)
    widths = {len(row) if _is_column(row) else 0 for row in rows}
    if widths in ({2}, {3}):
        names = ["text", "label"] if widths == {2} else ["premise", "hypothesis", "label"]
        return make_table(name, "row", names, itertools.starmap(Row, enumerate(rows, first)))
    return None


def from_records(
    name: str, unit: str, records: Iterator[Numbered], again: Iterable[Numbered] = ()
) -> Table:
    """Returns records as a table. If they can be read `again`, late keys are found too."""
    opening = list(itertools.islice(records, SAMPLE_ROWS))
    seen = {key for _, record in opening for key in record if _is_filled(record[key])}
    late: list[Numbered] = []
    for number, record in itertools.islice(again, SAMPLE_ROWS, None):
        if len(late) < SAMPLE_ROWS and (
            new := {key for key in record.keys() - seen if _is_filled(record[key])}
        ):
            seen |= new
            late.append((number, record))
    if not (keys := list(dict.fromkeys(key for _, record in opening + late for key in record))):
        raise JaxratError(f"{name} is empty.")
    spellings: dict[str, list[Any]] = {}
    for key in keys:
        spellings.setdefault(fold_name(str(key)), []).append(key)
    # Spellings of one name are one column, unless a record has two of them.
    together = any(
        len({fold_name(str(key)) for key in record}) < len(record) for _, record in opening
    )
    columns = [[key] for key in keys] if together else list(spellings.values())

    def row(number: int, record: Mapping[str, Any]) -> Row:
        cells = [next((record[key] for key in names if key in record), None) for names in columns]
        return Row(number, cells, record)

    rows = itertools.starmap(row, itertools.chain(opening, records))
    table = make_table(name, unit, (names[0] for names in columns), rows)
    return table._replace(sample=[*table.sample, *itertools.starmap(row, late)])


def with_class_names(table: Table, metadata: Mapping[bytes, bytes] | None) -> Table:
    """Adds the class names that Hugging Face keeps in an Arrow schema for each `ClassLabel`."""
    saved = json.loads((metadata or {}).get(b"huggingface", "{}"))
    classes = {}
    for column, feature in saved.get("info", {}).get("features", {}).items():
        # A list of labels wraps its feature in a list, or in a Sequence or a List.
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            classes[column] = tuple(map(str, inner["names"]))
    return table._replace(classes=classes)


def _is_filled(cell: Any) -> bool:
    return as_text(cell) not in ("", "[]")


def _is_frame(values: Any) -> bool:
    return hasattr(values, "column_names") or hasattr(values, "columns")


def _from_splits(name: str, frames: Mapping[Any, Any]) -> Table:
    """Joins a `DatasetDict`, or any dict of frames by split, into a table with a split column."""
    splits = {key: split for key in frames if (split := parse_split(str(key)))}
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
    joined = from_records(name, "row", enumerate(records), enumerate(records))
    return joined._replace(classes=classes)


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _to_list(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    return [cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell for cell in column]


def _from_frame(name: str, frame: Any, names: Sequence[Any]) -> Table:
    if len(set(names)) < len(names):
        raise JaxratError(f"Two columns of {name} have one name: {format_list(names, 20)}.")
    return _from_columns(name, {column: _to_list(frame[column]) for column in names}, 0)


def _from_columns(name: str, columns: Mapping[Any, Sequence[Any]], first: int) -> Table:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = (f"{key} has {len(column):,}" for key, column in columns.items())
        raise JaxratError(f"The columns of {name} differ in length: {format_list(lengths, 20)}.")
    rows = enumerate(zip(*columns.values(), strict=True), first)
    return make_table(name, "row", columns, itertools.starmap(Row, rows))


def read_json_table(file: TextFile, by_lines: bool) -> Table:
    """Reads a JSON or JSON Lines file as a table. `by_lines`, from its name, is only a hint."""
    first, *more = [*itertools.islice(filter(str.strip, file.pieces()), 2)] or ["{}"]
    line_each = by_lines or (first.rstrip().endswith("}") and more and more[0].startswith("{"))
    if line_each and first.strip() != "{" and not first.lstrip().startswith("["):
        passes = (read_records(file, file.lines(), _as_object) for _ in range(2))
        return from_records(str(file), "line", next(passes), next(passes))
    if (table := from_values(str(file), _unwrap(_load_document(file)), first=1)) is None:
        raise JaxratError(f"{file} holds no rows. Save it as an array of objects, one a row.")
    return table


def _load_document(file: TextFile) -> Any:
    pieces, size = [], 0
    for piece in file.pieces():
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_BYTES:
            raise too_large_error(str(file))
    try:
        return json.loads("".join(pieces))
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too large")
        problem = f"this is not one JSON document, nor one object a line ({reason})."
        raise file.error(getattr(error, "lineno", 1), problem) from error


def _unwrap(document: Any) -> Any:
    """Returns the document's records, or its dict of columns."""
    if isinstance(document, list):
        return {"text": document} if _is_list_of(document, str) else document
    if not isinstance(document, dict) or not document:
        return None
    values = list(document.values())
    lists = {key: rows for key, rows in document.items() if _is_list_of(rows, dict)}
    if len(lists) > 1 and all(map(parse_split, lists)):
        return [row | {"split": key} for key, rows in lists.items() for row in rows]
    # The records are under one key, such as "data".
    if len(lists) == 1 and not any(_is_list_of(other, str) for other in values):
        return next(iter(lists.values()))
    if isinstance(document.get("columns"), list) and _is_list_of(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if _is_list_of(values, dict):
        if all(key.isdecimal() for key in values[0]):  # pandas' default: by column, then by row.
            return [
                {name: column.get(row) for name, column in document.items()} for row in values[0]
            ]
        return values  # The records are keyed by their ids.
    return document if _is_list_of(values, list) else [document]


def _is_list_of(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _as_object(record: Any) -> Mapping[str, Any]:
    if not isinstance(record, dict):
        raise Malformed(f"expected one JSON object a line, but found {json_excerpt(record)}.")
    return record
