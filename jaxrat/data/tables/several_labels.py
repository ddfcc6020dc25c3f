"""Recognises cells that hold several labels, where each combination would become a class."""

import collections
import re
from collections.abc import Collection

from jaxrat.data.tables.table import quoted

_LISTING = re.compile(r"[,;|\n]")
_JOINING = re.compile(r"[\s/+&]")  # These are in the names of single classes too.
_DECIMAL = re.compile(r"\d+,\d+")
_QUARTERS = {"0", "25", "5", "75"}


def refusal(cell: str) -> str:
    return (
        f"{quoted(cell)} holds several labels, and jaxrat cannot train on several labels a text "
        "(multi-label). Keep one for each text, or train a model for each label."
    )


def first_with_several(cells: Collection[str]) -> str | None:
    """Of a column's different cells.

    >>> first_with_several(["price", "delivery", "price, delivery"])
    'price, delivery'
    >>> first_with_several(["Paris, France", "Lyon, France", "Rome"])
    """
    for separator, fewest in ((_LISTING, 1), (_JOINING, 3)):
        parts = {cell: _parts(cell, separator) for cell in cells}
        split = {cell: own for cell, own in parts.items() if len(own) > 1}
        labels = {own[0] for own in parts.values() if len(own) == 1}
        if all(_DECIMAL.fullmatch(cell.strip()) for cell in split):
            if _are_decimals(split.values()):
                continue
        else:
            labels |= _movable(split.values())
        several = [cell for cell, own in split.items() if labels.issuperset(own)]
        if len(several) >= max(fewest, len(split) / 2):
            return several[0]
    return None


def _parts(cell: str, separator: re.Pattern[str]) -> list[str]:
    parts = (part.strip(" \t\r[]{}'\"") for part in separator.split(cell.casefold()))
    return [part for part in parts if part]


def _are_decimals(pairs: Collection[list[str]]) -> bool:
    """No list has a label twice, or one with a leading zero, or always ends in a quarter."""
    return all(last in _QUARTERS for _, last in pairs) or any(
        first == last or (len(last) > 1 and last.startswith("0")) for first, last in pairs
    )


def _movable(lists: Collection[list[str]]) -> set[str]:
    """Labels come first in one list and later in another. The levels of a hierarchy do not."""
    firsts = collections.defaultdict(set)
    for parts in lists:
        for place, part in enumerate(parts):
            firsts[part].add(place == 0)
    return {part for part, seen in firsts.items() if len(seen) > 1}
