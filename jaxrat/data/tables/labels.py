"""Turns a column's cells into classes, sets of labels, or numbers from 0 to 1."""

import collections
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from jaxrat.core.examples import Label, Scale
from jaxrat.data.tables.table import excerpt, format_count, format_list
from jaxrat.errors import JaxratError

MAX_CLASSES = 2000
_FEW_CLASSES = 20  # More whole numbers than this could be classes or measurements.
# These cells mean "missing" in a column of numbers.
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_WITH_POINT = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d+|(?<=\d)\.?)([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
# These characters may stray to the ends of a label.
_STRAY_PUNCTUATION = ".,;:!?'\"\u201c\u201d\u2018\u2019\u3002 "
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[ _-](?=[^\W\d])")
_LISTING = re.compile(r"[,;|\n\uff0c\uff1b\u3001]")
# doccano joins labels with #. The # that ends "C#" joins nothing.
HASH = re.compile(r"(?<=\S)#(?=[^\s#])")
_JOINING = re.compile(r"[\s/+&]")  # These separators also occur inside the name of a single class.
_DECIMAL = re.compile(r"\d+,\d+")
_ITEM = r"""(?:'[^']*'|"[^"]*"|\d+(?:\.0*)?|(?i:true|false))"""
# A list, a tuple or a set, as Python or NumPy print it.
_LIST = re.compile(rf"[\[({{]\s*{_ITEM}(?:[\s,]+{_ITEM})*[\s,]*[\])}}]")
_NOTHING = {"()", "set()", "none", "null", "nan"}
_BITS = {"0": False, "1": True, "false": False, "true": True}
_QUARTERS = {"25", "5", "75"}


class BadLabelError(Exception):
    """Holds a cell and what is wrong with it. The caller finds the cell's row."""


class Labelling(NamedTuple):
    """A column's class names, and the label of each distinct cell. Only numbers have a `scale`."""

    names: tuple[str, ...]
    by_cell: Mapping[str, Label]
    scale: Scale | None = None
    several: bool = False


def infer_labels(
    cells: Sequence[str], column: str, label_type: str | None, names: Sequence[str], lists: bool
) -> Labelling:
    """Infers a column's labels. `label_type` comes from the user, and `names` from the file."""
    if lists and label_type not in (None, "multi"):
        raise JaxratError(f"{column!r} holds lists of labels. Leave out `label_type`.")
    counts = collections.Counter(cells)
    if names and label_type != "number" and set(names).issuperset(counts):
        return _check_classes(_named_classes(names, counts), counts, column)
    decimals = all(
        _WITH_COMMA.fullmatch(_plain_number(c)) or _label_key(c) in _MISSING for c in counts
    )
    seen = label_type is None and (lists or (not decimals and first_with_several(counts)))
    if seen or label_type == "multi":
        return _label_sets(counts, column, names, sure=not seen)
    if label_type is None and (several := first_with_several(counts, suspected=True)):
        other = "number" if decimals else "class"
        raise BadLabelError(
            several,
            f"{excerpt(several)} could be several labels. If so, give `label_type='multi'`. If it "
            f"is one, give `label_type={other!r}`.",
        )
    try:
        numbers = _parse_numbers(counts, label_type)
    except BadLabelError:
        if label_type != "class":
            raise
        numbers = {}  # Classes need not be clear as numbers.
    if label_type is None and numbers:
        label_type = _type_of_numbers(numbers, counts, column)
    if label_type == "number":
        return _scale_numbers(numbers, column)
    if label_type is None:
        _refuse_lookalikes(counts, "class", lambda cell: cell)
    return _check_classes(_infer_classes(counts, numbers), counts, column)


def _named_classes(names: Sequence[str], counts: Mapping[str, int]) -> Labelling:
    """Returns the classes that occur, in the order in which the file names them."""
    used = tuple(name for name in names if name in counts)
    return Labelling(used, {name: place for place, name in enumerate(used)})


def _label_sets(
    counts: collections.Counter[str], column: str, names: Sequence[str], sure: bool
) -> Labelling:
    """Returns multi-hot labels. Unless `sure`, it refuses labels that are spelt nearly alike.

    `sure` means that the user gave the type of label.
    """
    lists, singles = split_cells(counts), collections.Counter[str]()
    for cell, labels in lists.items():
        singles.update(dict.fromkeys(labels, counts[cell]))
    if not singles:
        raise JaxratError(f"No row has a label in {column!r}.")
    numbers = {name: float(name) for name in singles} if all(map(str.isdecimal, singles)) else {}
    classes = _infer_classes(singles, numbers)
    if names and set(names).issuperset(singles):
        classes = _named_classes(names, singles)
    elif not sure:
        _refuse_lookalikes(
            singles, "multi", lambda name: next(c for c in lists if name in lists[c])
        )
    places = range(len(_check_classes(classes, singles, column).names))
    given = {cell: {classes.by_cell[name] for name in labels} for cell, labels in lists.items()}
    rows = {cell: tuple(int(place in labels) for place in places) for cell, labels in given.items()}
    return Labelling(classes.names, rows, several=True)


def _type_of_numbers(
    numbers: Mapping[str, float], counts: collections.Counter[str], column: str
) -> str:
    """Returns whether a column of numbers holds a "class" or a "number". Refuses to guess."""
    advice = "Give `label_type='class'` or `label_type='number'`."
    levels = set(numbers.values())
    if all(level.is_integer() for level in levels):
        if len(levels) > _FEW_CLASSES:
            raise JaxratError(
                f"The column {column!r} holds {len(levels):,} different whole numbers, which could "
                f"be classes or amounts. {advice}"
            )
        return "class"
    spellings: dict[float, str] = {}
    for cell, value in numbers.items() if 2 * len(levels) <= counts.total() else ():
        other = spellings.setdefault(value, cell)
        if _plain_number(other) != _plain_number(cell) and not value.is_integer():
            both = f"{excerpt(cell)} and {excerpt(other)}"
            raise BadLabelError(cell, f"{both} could be two classes, or one number. {advice}")
    return "number"


def _refuse_lookalikes(
    counts: collections.Counter[str], label_type: str, cell_with: Callable[[str], str]
) -> None:
    """Refuses classes that look alike, as `bad.` and `bad`, or `not_spam` and `not spam` do."""
    commonest: dict[str, str] = {}
    for cell, _ in counts.most_common():
        bare = _BETWEEN_WORDS.sub("", _label_key(cell).strip(_STRAY_PUNCTUATION))
        other = commonest.setdefault(bare, cell)
        if bare and _label_key(other) != _label_key(cell):
            raise BadLabelError(
                cell_with(cell),
                f"is {excerpt(cell)} the same class as {excerpt(other)}? If so, spell them alike. "
                f"If not, give `label_type={label_type!r}`.",
            )


def _parse_numbers(counts: Mapping[str, int], label_type: str | None) -> dict[str, float]:
    """Returns each cell's value, or an empty dict if the column does not hold numbers."""
    missing = () if label_type == "class" else _MISSING
    cells = {cell: _plain_number(cell) for cell in counts if _label_key(cell) not in missing}
    with_point = {cell for cell, plain in cells.items() if _WITH_POINT.fullmatch(plain)}
    with_comma = {cell for cell, plain in cells.items() if _WITH_COMMA.fullmatch(plain)}
    if words := [cell for cell in cells if cell not in with_point and cell not in with_comma]:
        few = sum(counts[cell] for cell in words) < 0.1 * sum(counts.values())
        if label_type == "number" or (label_type is None and few):
            advice = "Correct it, or give `label_type='class'`."
            raise BadLabelError(
                words[0], f"the label {excerpt(words[0])} is not a number. {advice}"
            )
        return {}
    if with_point - with_comma and (odd := [cell for cell in cells if cell not in with_point]):
        problem = "has a decimal comma, but other labels have a point."
        raise BadLabelError(odd[0], f"{excerpt(odd[0])} {problem}")
    if with_point == with_comma and (unclear := [cell for cell in cells if "," in cell]):
        problem = "could have a decimal comma, or one between thousands. Write it without a comma."
        raise BadLabelError(unclear[0], f"{excerpt(unclear[0])} {problem}")
    dotted = [cell for cell in cells if "." in cell]
    if (
        with_point == with_comma
        and dotted
        and any(re.fullmatch(r"\d{3}", x) for x in cells.values())
    ):
        problem = "could have a decimal point, or one between thousands. Write it another way."
        raise BadLabelError(dotted[0], f"{excerpt(dotted[0])} {problem}")
    signs = str.maketrans({".": None, ",": "."} if with_comma - with_point else {",": None})
    values = {cell: float(plain.translate(signs)) + 0.0 for cell, plain in cells.items()}
    if huge := [cell for cell, value in values.items() if not abs(value) < 1e150]:
        raise BadLabelError(huge[0], f"the label {excerpt(huge[0])} is too large a number.")
    return values


def _scale_numbers(numbers: Mapping[str, float], column: str) -> Labelling:
    """Returns the numbers as labels, scaled to run from 0 to 1."""
    levels = set(numbers.values())
    if len(levels) < 2:
        raise JaxratError(f"The column {column!r} needs at least two different numbers.")
    low, high = min(levels), max(levels)
    fractions = {cell: ((value - low) / (high - low),) for cell, value in numbers.items()}
    return Labelling((column,), fractions, Scale(low, high))


def _infer_classes(counts: Mapping[str, int], numbers: Mapping[str, float]) -> Labelling:
    """Returns the classes, each under its commonest spelling. Numbers are sorted by value."""
    keys = {cell: _label_key(cell) for cell in numbers or counts}
    spelled = {cell: " ".join(cell.split()) for cell in keys}
    if numbers and all(value.is_integer() for value in numbers.values()):
        # Programs write 2 as 2.0 or 2E+00. But 02, 2e0 and very many digits may be ids.
        for cell, value in numbers.items():
            if math.ulp(value) <= 1 and not re.match(r"[-+]?0\d|.*e\d", keys[cell]):
                keys[cell] = spelled[cell] = str(int(value))
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for cell, key in keys.items():
        spellings[key][spelled[cell]] += counts[cell]
    values = {keys[cell]: value for cell, value in numbers.items()}
    order = sorted(spellings, key=lambda key: (values.get(key, 0), key))
    names = tuple(max((n, name) for name, n in spellings[key].items())[1] for key in order)
    places = {key: place for place, key in enumerate(order)}
    return Labelling(names, {cell: places[key] for cell, key in keys.items()})


def _check_classes(classes: Labelling, counts: Mapping[str, int], column: str) -> Labelling:
    """Returns the classes, unless there is only one or there are implausibly many."""
    names = classes.names
    if len(names) == 1:
        raise JaxratError(
            f"The column {column!r} has only one class, {excerpt(names[0])}, and training needs "
            "two. Add rows of another, or give another `label_column`."
        )
    if len(names) > min(MAX_CLASSES, max(sum(counts.values()) / 2, _FEW_CLASSES)):
        raise JaxratError(
            f"The column {column!r} has {format_count(len(names), 'class')} "
            f"({format_list(map(excerpt, names), 3)}) "
            f"in {format_count(sum(counts.values()), 'row')}. The "
            f"limit is {MAX_CLASSES:,}, and one for every two rows. Is it the right `label_column`?"
        )
    return classes


def _label_key(cell: str) -> str:
    """Returns the form in which labels are compared, without case or extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def _plain_number(cell: str) -> str:
    """Returns the number with an ASCII minus, and no spaces between thousands."""
    return re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell.strip().replace("\u2212", "-"))


def split_cells(cells: Collection[str]) -> dict[str, list[str]]:
    """Returns each cell's labels. Spaces separate them only if no cell has a comma or the like.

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
            return _split_cell(cell, separator, str)
        items = re.findall(_ITEM, cell)
        return [item[1:-1] if item[0] in "'\"" else item.partition(".")[0] for item in items]

    found = {cell: split(cell) for cell in cells}
    sizes = set(map(len, found.values()))
    items = {item.lower() for labels in found.values() for item in labels}
    if len(sizes) == 1 and sizes != {1} and items <= _BITS.keys():  # The cells are multi-hot.
        return {
            cell: [str(i) for i, bit in enumerate(bits) if _BITS[bit.lower()]]
            for cell, bits in found.items()
        }
    return found


def first_with_several(cells: Collection[str], suspected: bool = False) -> str | None:
    """Returns the first cell that holds several labels, if any.

    If `suspected`, a cell counts as soon as one of its parts is a label elsewhere.

    >>> first_with_several(["price", "delivery", "price, delivery"])
    'price, delivery'
    >>> first_with_several(["Paris, France", "Lyon, France", "Rome"], suspected=True)
    """
    lists = (cell for cell in cells if _LIST.fullmatch(cell.strip()))
    if found_list := next((cell for cell in lists if len(re.findall(_ITEM, cell)) > 1), None):
        return found_list
    for separator in (_LISTING, HASH, _JOINING):
        parts = {cell: _split_cell(cell, separator) for cell in cells}
        split = {cell: pieces for cell, pieces in parts.items() if len(pieces) > 1}
        alone = labels = {pieces[0] for pieces in parts.values() if len(pieces) == 1}
        if all(_DECIMAL.fullmatch(cell.strip()) for cell in split):
            if _are_decimals(split.values(), alone):
                continue
        else:
            labels = alone | _movable_parts(split.values())
        several = [cell for cell, pieces in split.items() if labels.issuperset(pieces)]
        plain = separator is not _JOINING or all(map(str.isdecimal, labels))
        if len(several) >= max(1 if plain else 3, len(split) / 2):
            return several[0]
        some = [cell for cell, pieces in split.items() if alone.intersection(pieces)]
        if some and suspected and separator is not _JOINING:
            return some[0]
    return None


def _split_cell(
    cell: str, separator: re.Pattern[str], fold: Callable[[str], str] = str.casefold
) -> list[str]:
    parts = (part.strip(" \t\r[]{}'\"") for part in separator.split(fold(cell)))
    return [part for part in parts if part]


def _are_decimals(pairs: Collection[list[str]], alone: Collection[str]) -> bool:
    """Returns whether pairs such as 3,5 are decimal numbers, and not two labels.

    The signs are quarters, a leading zero, a large last part, or a pair such as 3,3 together with a
    last part that is never a label by itself.
    """
    if any(a == b for a, b in pairs) and any(last not in alone for _, last in pairs):
        return True
    highest = max((float(first) for first, _ in pairs), default=0)
    return all(last in _QUARTERS for _, last in pairs) or any(
        len(last) > 1 and (last.startswith("0") or float(last) > 10 * highest + 20)
        for _, last in pairs
    )


def _movable_parts(lists: Collection[list[str]]) -> set[str]:
    """Returns the labels that come first in one list and later in another. A hierarchy has none."""
    firsts = collections.defaultdict(set)
    for parts in lists:
        for place, part in enumerate(parts):
            firsts[part].add(place == 0)
    return {part for part, seen in firsts.items() if len(seen) > 1}
