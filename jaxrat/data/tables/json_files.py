"""JSON Lines, and the shapes in which a table is saved as one JSON document."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from jaxrat.data.io.lines import TextFile
from jaxrat.data.io.records import Malformed, read_records, shown
from jaxrat.data.tables.table import MAX_BYTES, Table, split_named, too_large
from jaxrat.data.tables.values import from_records, from_values
from jaxrat.errors import JaxratError


def read_json(file: TextFile, by_lines: bool) -> Table:
    """A JSON or JSON Lines file as a table. `by_lines`, from its name, is only a hint."""
    first, *more = [*itertools.islice(filter(str.strip, file.pieces()), 2)] or ["{}"]
    line_each = by_lines or (first.rstrip().endswith("}") and more and more[0].startswith("{"))
    if line_each and first.strip() != "{" and not first.lstrip().startswith("["):
        passes = (read_records(file, file.lines(), _as_object) for _ in range(2))
        return from_records(str(file), "line", next(passes), next(passes))
    if (table := from_values(str(file), _unwrapped(_document(file)), first=1)) is None:
        raise JaxratError(f"{file} holds no rows. Save it as an array of objects, one a row.")
    return table


def _document(file: TextFile) -> Any:
    pieces, size = [], 0
    for piece in file.pieces():
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_BYTES:
            raise too_large(str(file))
    try:
        return json.loads("".join(pieces))
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too large")
        problem = f"this is not one JSON document, nor one object a line ({reason})."
        raise file.error(getattr(error, "lineno", 1), problem) from error


def _unwrapped(document: Any) -> Any:
    """The document's records, or its columns."""
    if isinstance(document, list):
        return {"text": document} if _all(document, str) else document
    if not isinstance(document, dict) or not document:
        return None
    values = list(document.values())
    lists = {key: rows for key, rows in document.items() if _all(rows, dict)}
    if len(lists) > 1 and all(map(split_named, lists)):
        return [row | {"split": key} for key, rows in lists.items() for row in rows]
    if len(lists) == 1 and not any(_all(other, str) for other in values):  # Such as "data".
        return next(iter(lists.values()))
    if isinstance(document.get("columns"), list) and _all(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if _all(values, dict):
        if all(key.isdecimal() for key in values[0]):  # pandas' default: by column, then by row.
            return [{name: own.get(row) for name, own in document.items()} for row in values[0]]
        return values  # By their ids.
    return document if _all(values, list) else [document]


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _as_object(record: Any) -> Mapping[str, Any]:
    if not isinstance(record, dict):
        raise Malformed(f"expected one JSON object a line, but found {shown(record)}.")
    return record
