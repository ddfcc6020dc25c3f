"""Joins columns of 0 and 1, one for each label, into one column of lists."""

from collections.abc import Sequence

from jaxrat.data.tables.table import Row, Table, folded, quoted

_YES = {"1", "1.0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "false", "no", "n", ""}


def is_binary(table: Table, column: int) -> bool:
    values = {value.casefold() for value in table.values(column)}
    return bool(values) and values <= _YES | _NO


def named_columns(table: Table, name: str | None) -> list[int]:
    """The columns that a name lists with commas, unless it is a column's own name."""
    known = list(map(folded, table.columns))
    parts = folded(name or "").split(",")
    if len(parts) < 2 or folded(name or "") in known:
        return []
    places = {str(place + 1): place for place in range(len(known))}
    places |= {column: place for place, column in enumerate(known)}
    return [places[part] for part in parts] if places.keys() >= set(parts) else []


def joined(
    table: Table, rows: Sequence[Row], columns: Sequence[int], name: str
) -> tuple[Table, list[Row]]:
    """The table with one more column, which lists the names of those that say yes in a row."""

    def with_list(row: Row) -> Row:
        cells = {table.columns[column]: table.single(row, column).strip() for column in columns}
        header = all(folded(cell) == folded(column) for column, cell in cells.items())
        for column, cell in cells.items():
            if cell.casefold() not in _YES | _NO and not header:
                raise table.error(row.number, f"{column!r} holds {quoted(cell)}, and not 0 or 1.")
        listed = [column for column, cell in cells.items() if cell.casefold() in _YES]
        # A row of empty cells says no to every label, unless the file writes its noes out.
        unlabelled = header or not row.filled or (has_no and not any(cells.values()))
        others = [row.cell(column) for column in range(len(table.columns))]
        return Row(row.number, [*others, None if unlabelled else listed])

    has_no = any(value.casefold() in _NO for column in columns for value in table.values(column))
    rows, sample = list(map(with_list, rows)), list(map(with_list, table.sample))
    return table._replace(columns=(*table.columns, name), sample=sample, rows=iter(rows)), rows
