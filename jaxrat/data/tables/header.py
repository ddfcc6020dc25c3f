"""Finds the header in a grid of cells, which may have a title above it, or no header at all."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxrat.data.tables.table import (
    SAMPLE_ROWS,
    ReadOptions,
    Row,
    Table,
    excerpt,
    fold_name,
    format_count,
    make_table,
)
from jaxrat.errors import JaxratError

_TITLE_ROWS = 30
_NAME_WORDS = 6  # A cell with more words is a text, and not a column's name.
_WIDE_TITLES, _FEWEST_BELOW = 4, 10
_QUALTRICS_NAMES = {("responseid", "responseid"), ("v1", "responseid")}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class Opening(NamedTuple):
    """The first row that is not a title. `is_header` is None if that cannot be told."""

    row: Row
    is_header: bool | None
    weight: int  # The total weight of the expected names in the row.


def table_under_header(name: str, unit: str, rows: Iterable[Row], reading: ReadOptions) -> Table:
    """Returns the rows under the header as a table. With no header, columns are named 1, 2, ..."""
    rows = iter(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not (filled := [row for row in sample if row.filled]):
        raise JaxratError(f"{name} is empty.")
    first, is_header, _ = find_opening(filled, reading.expected)
    if is_header is None and not reading.numbered:
        cells = excerpt(", ".join(first.texts))
        raise JaxratError(
            f"{name}, {unit} {first.number}: cannot tell whether {cells} is a header or data. "
            "If it is a header, give `text_column='NAME'`. If there is none, call "
            "columns by their numbers, as in `text_column=1`."
        )
    if above := filled.index(first):
        reading.note(
            f"{name} starts at {unit} {first.number}. Left out: {format_count(above, unit)}."
        )
    if more := last_header_row(filled[above:]) if is_header else None:
        reading.note(f"{name} has a header of several rows, as far as {unit} {more.number}.")
    below = itertools.chain(sample[sample.index(more or first) + bool(is_header) :], rows)
    if is_header:
        return make_table(name, unit, first.cells, below, grid=True)
    reading.note(f"{name} has no header, so its columns are called by their numbers, from 1.")
    return make_table(name, unit, range(1, len(first.cells) + 1), below, grid=True)


def find_opening(filled: Sequence[Row], expected: Mapping[str, int]) -> Opening:
    """Finds the first non-empty row after any title, and judges whether it is a header."""
    [(usual, _)] = collections.Counter(row.filled for row in reversed(filled)).most_common(1)

    def weight(row: Row) -> int:
        return sum(expected.get(name, 0) for name in set(map(fold_name, row.texts)))

    def is_wide(row: Row) -> bool:
        # pandas gives its column of row numbers no name.
        nameless = not row.texts[0] and all(row.texts[1:])
        return row.filled + nameless >= max(usual - 1, min(usual, 2))

    top = filled[:_TITLE_ROWS]
    likeliest = max(top, key=lambda row: (weight(row), row.filled))
    wide = next(filter(is_wide, top), top[0])
    above = [row for row in top[: top.index(likeliest)] if is_wide(row)]
    if weight(likeliest) < 2 and (
        header := _header_after_title(list(filter(is_wide, top)), filled)
    ):
        return Opening(header, True, weight(header))
    # One usual name, such as "comment", could be a row's class. A title with a comma looks wide.
    if weight(likeliest) > (len(above) > 1) and not _is_among_data(likeliest, above, filled):
        sure = weight(likeliest) > 1 and not above
        if sure or not _looks_like_data(likeliest, filled):
            return Opening(likeliest, True, weight(likeliest))
    if _looks_like_data(wide, filled):
        return Opening(wide, False, 0)
    if not weight(wide):  # It may be a title that is as wide as the header.
        later = filled[filled.index(wide) + 1 :][:_WIDE_TITLES]
        names = itertools.takewhile(lambda row: not _looks_like_data(row, filled), later)
        wide = next((row for row in reversed([*names]) if _is_unlike_data(row, filled)), wide)
    evident = weight(wide) or _looks_like_header(wide, filled)
    return Opening(wide, True if evident else None, weight(wide))


def last_header_row(filled: Sequence[Row]) -> Row | None:
    """Returns the last of the extra header rows that Qualtrics writes: questions and their ids."""
    header, *below = filled[:3]
    for row in reversed(below):
        names = set(zip(map(fold_name, header.texts), map(fold_name, row.texts), strict=False))
        if row.text(0).startswith(('{"ImportId"', "{'ImportId'")) or names & _QUALTRICS_NAMES:
            return row
    return None


def _is_unlike_data(row: Row, filled: Sequence[Row]) -> bool:
    """Returns whether each of the row's cells is a short name, unlike the cells below it."""
    below = filled[filled.index(row) + 1 :]
    if len(below) < _FEWEST_BELOW or row.filled < 2 or not _looks_like_header(row, filled):
        return False
    for column, cell in enumerate(row.texts):
        others = [other.text(column).strip() for other in below]
        words = len(cell.split())
        if len(set(others)) <= len(others) / 2:  # A rare class could pass for a name.
            unlike = min(collections.Counter(others).values()) > 1
        else:
            unlike = not any(map(str.isdigit, cell)) and all(
                len(other.split()) > words or any(map(str.isdigit, other)) for other in others
            )
        if words > _NAME_WORDS // 2 or not unlike:
            return False
    return True


def _header_after_title(wide: Sequence[Row], filled: Sequence[Row]) -> Row | None:
    """Returns a header that an empty line separates from a title of the same width, if any."""
    for before, row, after in zip(wide, wide[1:], wide[2:], strict=False):
        cells = {(column, cell) for column, cell in enumerate(before.texts) if cell}
        later = (other for other in filled if other.number > before.number)
        if any(cells.intersection(enumerate(other.texts)) for other in later):
            return None  # A row whose cells recur below is data.
        apart = row.number > before.number + 1 and after.number == row.number + 1
        if apart and not _looks_like_data(row, filled) and _looks_like_header(row, filled):
            return row
    return None


def _is_among_data(row: Row, above: Sequence[Row], filled: Sequence[Row]) -> bool:
    """Returns whether a row that holds a column's name is just one more text, such as "text"."""
    if row.filled > 1:
        return sum(_looks_like_data(other, filled) for other in above) > 1
    sentences = any(other.texts[0].endswith((".", "!", "?")) for other in above)
    return bool(above) and (sentences or row.number == above[-1].number + 1)


def _looks_like_data(row: Row, filled: Sequence[Row]) -> bool:
    """Returns whether a cell recurs below, is a number above numbers, or is a sentence."""
    for cell, below in _cells_and_columns(row, filled):
        is_long = len(cell.split()) > (2 if cell.endswith((".", "!")) else _NAME_WORDS)
        is_sentence = is_long and not cell.endswith("?")  # A survey's header holds questions.
        if is_sentence or cell in below or (_NUMBER.fullmatch(cell) and _are_numbers(below)):
            return True
    return False


def _looks_like_header(row: Row, filled: Sequence[Row]) -> bool:
    """Returns whether the row stands above a column of numbers or of repeated values."""
    columns = (below for _, below in _cells_and_columns(row, filled) if below)
    return any(_are_numbers(below) or len(set(below)) <= len(below) / 2 for below in columns)


def _cells_and_columns(row: Row, filled: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """Yields each cell of the row, with the non-empty cells below it."""
    others = [other for other in filled if other.number > row.number and other.cells != row.cells]
    for column, cell in enumerate(row.texts):
        yield cell, [text for other in others if (text := other.text(column).strip())]


def _are_numbers(cells: Sequence[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 0.8 * len(cells)
