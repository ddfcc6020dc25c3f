"""Finds the header in a grid of cells, which may have a title above it, or no header at all."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxrat.data.tables.table import (
    SAMPLE_ROWS,
    Reading,
    Row,
    Table,
    counted,
    folded,
    quoted,
    table_of,
)
from jaxrat.errors import JaxratError

_TITLE_ROWS = 30
_NAME_WORDS = 6  # A longer cell is a text, and no column's name.
_WIDE_TITLES, _FEWEST_BELOW = 4, 10
_OF_QUALTRICS = {("responseid", "responseid"), ("v1", "responseid")}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class Opening(NamedTuple):
    """The first row that is no title. `is_header` is None if that cannot be told."""

    row: Row
    is_header: bool | None
    weight: int  # Of the expected names in it.


def under_header(name: str, unit: str, rows: Iterable[Row], reading: Reading) -> Table:
    """The rows under the header, as a table. Without one, columns are called 1, 2 and so on."""
    rows = iter(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not (filled := [row for row in sample if row.filled]):
        raise JaxratError(f"{name} is empty.")
    first, is_header, _ = find_opening(filled, reading.expected)
    if is_header is None and not reading.numbered:
        cells = quoted(", ".join(first.texts))
        raise JaxratError(
            f"{name}, {unit} {first.number}: cannot tell whether {cells} is a header or data. "
            "If it is a header, give `text_column='NAME'`. If there is none, call "
            "columns by their numbers, as in `text_column=1`."
        )
    if above := filled.index(first):
        reading.note(f"{name} starts at {unit} {first.number}. Left out: {counted(above, unit)}.")
    if more := last_header_row(filled[above:]) if is_header else None:
        reading.note(f"{name} has a header of several rows, as far as {unit} {more.number}.")
    below = itertools.chain(sample[sample.index(more or first) + bool(is_header) :], rows)
    if is_header:
        return table_of(name, unit, first.cells, below, grid=True)
    reading.note(f"{name} has no header, so its columns are called by their numbers, from 1.")
    return table_of(name, unit, range(1, len(first.cells) + 1), below, grid=True)


def find_opening(filled: Sequence[Row], expected: Mapping[str, int]) -> Opening:
    [(usual, _)] = collections.Counter(row.filled for row in reversed(filled)).most_common(1)

    def weight(row: Row) -> int:
        return sum(expected.get(name, 0) for name in set(map(folded, row.texts)))

    def is_wide(row: Row) -> bool:
        nameless = not row.texts[0] and all(row.texts[1:])  # As pandas leaves its row numbers.
        return row.filled + nameless >= max(usual - 1, min(usual, 2))

    top = filled[:_TITLE_ROWS]
    likeliest = max(top, key=lambda row: (weight(row), row.filled))
    wide = next(filter(is_wide, top), top[0])
    above = [row for row in top[: top.index(likeliest)] if is_wide(row)]
    if weight(likeliest) < 2 and (header := _after_title(list(filter(is_wide, top)), filled)):
        return Opening(header, True, weight(header))
    # One usual name, such as "comment", could be a row's class. A title with a comma looks wide.
    if weight(likeliest) > (len(above) > 1) and not _among_data(likeliest, above, filled):
        sure = weight(likeliest) > 1 and not above
        if sure or not any(_signs(likeliest, filled, data=True)):
            return Opening(likeliest, True, weight(likeliest))
    if any(_signs(wide, filled, data=True)):
        return Opening(wide, False, 0)
    if not weight(wide):  # It may be a title that is as wide as the header.
        later = filled[filled.index(wide) + 1 :][:_WIDE_TITLES]
        names = itertools.takewhile(lambda row: not any(_signs(row, filled, data=True)), later)
        wide = next((row for row in reversed([*names]) if _is_unlike_data(row, filled)), wide)
    evident = weight(wide) or any(_signs(wide, filled, data=False))
    return Opening(wide, True if evident else None, weight(wide))


def last_header_row(filled: Sequence[Row]) -> Row | None:
    """The last of the rows that Qualtrics puts under its header: the questions, and their ids."""
    header, *below = filled[:3]
    for row in reversed(below):
        names = set(zip(map(folded, header.texts), map(folded, row.texts), strict=False))
        if row.text(0).startswith(('{"ImportId"', "{'ImportId'")) or names & _OF_QUALTRICS:
            return row
    return None


def _is_unlike_data(row: Row, filled: Sequence[Row]) -> bool:
    """Whether each of the row's cells is a name that is unlike the cells below it."""
    below = filled[filled.index(row) + 1 :]
    if len(below) < _FEWEST_BELOW or row.filled < 2 or not any(_signs(row, filled, data=False)):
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


def _after_title(wide: Sequence[Row], filled: Sequence[Row]) -> Row | None:
    """A header that an empty line parts from a title, which has as many cells as it has."""
    for before, row, after in zip(wide, wide[1:], wide[2:], strict=False):
        cells = {(column, cell) for column, cell in enumerate(before.texts) if cell}
        later = (other for other in filled if other.number > before.number)
        if any(cells.intersection(enumerate(other.texts)) for other in later):
            return None  # What comes again is data.
        apart = row.number > before.number + 1 and after.number == row.number + 1
        if apart and not any(_signs(row, filled, True)) and any(_signs(row, filled, False)):
            return row
    return None


def _among_data(row: Row, above: Sequence[Row], filled: Sequence[Row]) -> bool:
    """Whether a row with a column's name in it is just one more text, such as "text"."""
    if row.filled > 1:
        return sum(any(_signs(other, filled, data=True)) for other in above) > 1
    sentences = any(other.texts[0].endswith((".", "!", "?")) for other in above)
    return bool(above) and (sentences or row.number == above[-1].number + 1)


def _signs(row: Row, filled: Sequence[Row], data: bool) -> Iterator[bool]:
    """For each cell, whether it shows that the row is data, or else that it is a header."""
    others = [other for other in filled if other.number > row.number and other.cells != row.cells]
    for column, cell in enumerate(row.texts):
        below = [text for other in others if (text := other.text(column).strip())]
        numbers = bool(below) and sum(map(bool, map(_NUMBER.fullmatch, below))) > 0.8 * len(below)
        if data:
            long = len(cell.split()) > (2 if cell.endswith((".", "!")) else _NAME_WORDS)
            asked = cell.endswith("?")  # As in a survey's header.
            yield (
                cell in below or (numbers and bool(_NUMBER.fullmatch(cell))) or (long and not asked)
            )
        else:
            yield numbers or (bool(below) and len(set(below)) <= len(below) / 2)
