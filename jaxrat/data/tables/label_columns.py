"""Joins columns of 0 and 1, one for each label, into one column of lists."""

import re
from collections.abc import Sequence

from jaxrat.data.tables.table import Row, Table, folded, quoted

_YES = re.compile(r"1(\.0+)?(e\+?0+)?|true|yes|y|x", re.I)
_NO = re.compile(r"0(\.0+)?(e\+?0+)?|false|no|n|", re.I)


def is_binary(table: Table, column: int) -> bool:
    """A few other cells are taken for slips, which `joined` names."""
    values = table.values(column)
    return sum(map(_is_answer, values)) > 0.9 * len(values)


def _is_answer(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell))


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
            if not (_is_answer(cell) or header):
                raise table.error(
                    row.number,
                    f"{column!r} holds {quoted(cell)}, and not 0 or 1. Mend it, or list the "
                    "labels' columns in `label_column`.",
                )
        listed = [column for column, cell in cells.items() if _YES.fullmatch(cell)]
        # A row of empty cells says no to every label, unless the file writes its noes out.
        unlabelled = header or not row.filled or (has_no and not any(cells.values()))
        others = [row.cell(column) for column in range(len(table.columns))]
        return Row(row.number, [*others, None if unlabelled else listed])

    has_no = any(_NO.fullmatch(value) for column in columns for value in table.values(column))
    rows, sample = list(map(with_list, rows)), list(map(with_list, table.sample))
    return table._replace(columns=(*table.columns, name), sample=sample, rows=iter(rows)), rows
