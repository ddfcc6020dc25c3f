"""Recognises cells that hold several labels, and splits them."""

import collections
import re
from collections.abc import Callable, Collection

_LISTING = re.compile(r"[,;|\n\uff0c\uff1b\u3001]")
HASH = re.compile(r"(?<=\S)#(?=[^\s#])")  # doccano joins labels by it. That of C# joins nothing.
_JOINING = re.compile(r"[\s/+&]")  # These are in the names of single classes too.
_DECIMAL = re.compile(r"\d+,\d+")
_ITEM = r"""(?:'[^']*'|"[^"]*"|\d+(?:\.0*)?|(?i:true|false))"""
_LIST = re.compile(
    rf"[\[({{]\s*{_ITEM}(?:[\s,]+{_ITEM})*[\s,]*[\])}}]"
)  # As Python or NumPy print.
_NOTHING = {"()", "set()", "none", "null", "nan"}
_BITS = {"0": False, "1": True, "false": False, "true": True}
_QUARTERS = {"25", "5", "75"}


def split_cells(cells: Collection[str]) -> dict[str, list[str]]:
    """Each cell's labels. Spaces and the like part them only if no cell has a comma or the like.

    >>> list(split_cells(["late delivery; price", "['a, b', 'c']", "[3 7]", "[]"]).values())
    [['late delivery', 'price'], ['a, b', 'c'], ['3', '7'], []]
    >>> list(split_cells(["[0, 1, 1]", "[1, 0, 0]"]).values())
    [['1', '2'], ['0']]
    """
    listing = any(_LISTING.search(cell) or _LIST.fullmatch(cell.strip()) for cell in cells)
    separator = _JOINING if not listing and first_with_several(cells) else _LISTING
    separator = HASH if not listing and any(map(HASH.search, cells)) else separator

    def split(cell: str) -> list[str]:
        if cell.strip().casefold() in _NOTHING:
            return []
        if not _LIST.fullmatch(cell.strip()):
            return _parts(cell, separator, str)
        items = re.findall(_ITEM, cell)
        return [item[1:-1] if item[0] in "'\"" else item.partition(".")[0] for item in items]

    found = {cell: split(cell) for cell in cells}
    sizes, items = (
        set(map(len, found.values())),
        {item.lower() for own in found.values() for item in own},
    )
    if len(sizes) == 1 and sizes != {1} and items <= _BITS.keys():  # A 0 or 1 for each label.
        return {
            c: [str(i) for i, bit in enumerate(own) if _BITS[bit.lower()]]
            for c, own in found.items()
        }
    return found


def first_with_several(cells: Collection[str], suspected: bool = False) -> str | None:
    """The first cell with several labels. With `suspected`, one label among its parts suffices.

    >>> first_with_several(["price", "delivery", "price, delivery"])
    'price, delivery'
    >>> first_with_several(["Paris, France", "Lyon, France", "Rome"], suspected=True)
    """
    lists = (cell for cell in cells if _LIST.fullmatch(cell.strip()))
    if listed := next((cell for cell in lists if len(re.findall(_ITEM, cell)) > 1), None):
        return listed
    for separator in (_LISTING, HASH, _JOINING):
        parts = {cell: _parts(cell, separator) for cell in cells}
        split = {cell: own for cell, own in parts.items() if len(own) > 1}
        alone = labels = {own[0] for own in parts.values() if len(own) == 1}
        if all(_DECIMAL.fullmatch(cell.strip()) for cell in split):
            if _are_decimals(split.values(), alone):
                continue
        else:
            labels = alone | _movable(split.values())
        several = [cell for cell, own in split.items() if labels.issuperset(own)]
        plain = separator is not _JOINING or all(map(str.isdecimal, labels))
        if len(several) >= max(1 if plain else 3, len(split) / 2):
            return several[0]
        some = [cell for cell, own in split.items() if alone.intersection(own)]
        if some and suspected and separator is not _JOINING:
            return some[0]
    return None


def _parts(
    cell: str, separator: re.Pattern[str], fold: Callable[[str], str] = str.casefold
) -> list[str]:
    parts = (part.strip(" \t\r[]{}'\"") for part in separator.split(fold(cell)))
    return [part for part in parts if part]


def _are_decimals(pairs: Collection[list[str]], alone: Collection[str]) -> bool:
    """Whether pairs such as 3,5 are decimals: by quarters, a leading zero or a large last part.

    Or by a pair such as 3,3 beside a last part that is never a label by itself.
    """
    if any(a == b for a, b in pairs) and any(last not in alone for _, last in pairs):
        return True
    highest = max((float(first) for first, _ in pairs), default=0)
    return all(last in _QUARTERS for _, last in pairs) or any(
        len(last) > 1 and (last.startswith("0") or float(last) > 10 * highest + 20)
        for _, last in pairs
    )


def _movable(lists: Collection[list[str]]) -> set[str]:
    """The parts that come first in one list and later in another, unlike a hierarchy's levels."""
    firsts = collections.defaultdict(set)
    for parts in lists:
        for place, part in enumerate(parts):
            firsts[part].add(place == 0)
    return {part for part, seen in firsts.items() if len(seen) > 1}
