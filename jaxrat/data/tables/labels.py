"""From a column's cells to classes, or to numbers from 0 to 1."""

import collections
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jaxrat.core.examples import Label, Scale
from jaxrat.data.tables.several_labels import first_with_several, split_cells
from jaxrat.data.tables.table import counted, listed, quoted
from jaxrat.errors import JaxratError

MAX_CLASSES = 2000
_FEW = 20  # More whole numbers than this could be classes or measurements.
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}  # Among numbers.
_WITH_POINT = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d+|(?<=\d)\.?)([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_MARKS = ".,;:!?'\"\u201c\u201d\u2018\u2019\u3002 "  # That may stray to a label's ends.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[ _-](?=[^\W\d])")


class BadLabel(Exception):
    """Its arguments are a cell and what is wrong with it. The caller finds the cell's row."""


class Labelling(NamedTuple):
    """A column's labels. `of` maps cells to labels, and only numbers have a `scale`."""

    names: tuple[str, ...]
    of: Mapping[str, Label]
    scale: Scale | None = None
    several: bool = False


def labelling(
    cells: Sequence[str], column: str, label_type: str | None, names: Sequence[str], lists: bool
) -> Labelling:
    """The labels of a column's cells. The user may give `label_type`, and the file `names`."""
    if lists and label_type not in (None, "multi"):
        raise JaxratError(f"{column!r} holds lists of labels. Leave out `label_type`.")
    counts = collections.Counter(cells)
    if names and label_type != "number" and set(names).issuperset(counts):
        return _checked(_as_named(names, counts), counts, column)
    decimals = all(_WITH_COMMA.fullmatch(_plain(c)) or _key(c) in _MISSING for c in counts)
    seen = label_type is None and (lists or (not decimals and first_with_several(counts)))
    if seen or label_type == "multi":
        return _several(counts, column, names, sure=not seen)
    if label_type is None and (several := first_with_several(counts, suspected=True)):
        other = "number" if decimals else "class"
        raise BadLabel(
            several,
            f"{quoted(several)} could be several labels. If so, give `label_type='multi'`. If it "
            f"is one, give `label_type={other!r}`.",
        )
    try:
        numbers = _numbers(counts, label_type)
    except BadLabel:
        if label_type != "class":
            raise
        numbers = {}  # Classes need not be clear as numbers.
    if label_type is None and numbers:
        label_type = _type_of(numbers, counts, column)
    if label_type == "number":
        return _scaled(numbers, column)
    if label_type is None:
        _query_lookalikes(counts, "class", lambda cell: cell)
    return _checked(_classes(counts, numbers), counts, column)


def _as_named(names: Sequence[str], counts: Mapping[str, int]) -> Labelling:
    """The classes that occur, in the order in which the file names them."""
    used = tuple(name for name in names if name in counts)
    return Labelling(used, {name: place for place, name in enumerate(used)})


def _several(
    counts: collections.Counter[str], column: str, names: Sequence[str], sure: bool
) -> Labelling:
    lists, singles = split_cells(counts), collections.Counter[str]()
    for cell, own in lists.items():
        singles.update(dict.fromkeys(own, counts[cell]))
    if not singles:
        raise JaxratError(f"No row has a label in {column!r}.")
    numbers = {name: float(name) for name in singles} if all(map(str.isdecimal, singles)) else {}
    classes = _classes(singles, numbers)
    if names and set(names).issuperset(singles):
        classes = _as_named(names, singles)
    elif not sure:
        _query_lookalikes(singles, "multi", lambda name: next(c for c in lists if name in lists[c]))
    places = range(len(_checked(classes, singles, column).names))
    given = {cell: {classes.of[name] for name in own} for cell, own in lists.items()}
    rows = {cell: tuple(int(place in own) for place in places) for cell, own in given.items()}
    return Labelling(classes.names, rows, several=True)


def _type_of(numbers: Mapping[str, float], counts: collections.Counter[str], column: str) -> str:
    advice = "Give `label_type='class'` or `label_type='number'`."
    levels = set(numbers.values())
    if all(level.is_integer() for level in levels):
        if len(levels) > _FEW:
            raise JaxratError(
                f"The column {column!r} holds {len(levels):,} different whole numbers, which could "
                f"be classes or amounts. {advice}"
            )
        return "class"
    spellings: dict[float, str] = {}
    for cell, value in numbers.items() if 2 * len(levels) <= counts.total() else ():
        other = spellings.setdefault(value, cell)
        if _plain(other) != _plain(cell) and not value.is_integer():
            both = f"{quoted(cell)} and {quoted(other)}"
            raise BadLabel(cell, f"{both} could be two classes, or one number. {advice}")
    return "number"


def _query_lookalikes(
    counts: collections.Counter[str], label_type: str, cell_with: Callable[[str], str]
) -> None:
    """Refuses classes that look alike, as `bad.` and `bad`, or `not_spam` and `not spam` do."""
    commonest: dict[str, str] = {}
    for cell, _ in counts.most_common():
        bare = _BETWEEN_WORDS.sub("", _key(cell).strip(_MARKS))
        other = commonest.setdefault(bare, cell)
        if bare and _key(other) != _key(cell):
            raise BadLabel(
                cell_with(cell),
                f"is {quoted(cell)} the same class as {quoted(other)}? If so, spell them alike. If "
                f"not, give `label_type={label_type!r}`.",
            )


def _numbers(counts: Mapping[str, int], label_type: str | None) -> dict[str, float]:
    """Each cell's value, or nothing if the column is not one of numbers."""
    missing = () if label_type == "class" else _MISSING
    cells = {cell: _plain(cell) for cell in counts if _key(cell) not in missing}
    pointed = {cell for cell, plain in cells.items() if _WITH_POINT.fullmatch(plain)}
    commaed = {cell for cell, plain in cells.items() if _WITH_COMMA.fullmatch(plain)}
    if words := [cell for cell in cells if cell not in pointed and cell not in commaed]:
        few = sum(counts[cell] for cell in words) < 0.1 * sum(counts.values())
        if label_type == "number" or (label_type is None and few):
            advice = "Mend it, or give `label_type='class'`."
            raise BadLabel(words[0], f"the label {quoted(words[0])} is not a number. {advice}")
        return {}
    if pointed - commaed and (odd := [cell for cell in cells if cell not in pointed]):
        problem = "has a decimal comma, but other labels have a point."
        raise BadLabel(odd[0], f"{quoted(odd[0])} {problem}")
    if pointed == commaed and (unclear := [cell for cell in cells if "," in cell]):
        problem = "could have a decimal comma, or one between thousands. Write it without a comma."
        raise BadLabel(unclear[0], f"{quoted(unclear[0])} {problem}")
    dotted = [cell for cell in cells if "." in cell]
    if pointed == commaed and dotted and any(re.fullmatch(r"\d{3}", x) for x in cells.values()):
        problem = "could have a decimal point, or one between thousands. Write it another way."
        raise BadLabel(dotted[0], f"{quoted(dotted[0])} {problem}")
    signs = str.maketrans({".": None, ",": "."} if commaed - pointed else {",": None})
    values = {cell: float(plain.translate(signs)) + 0.0 for cell, plain in cells.items()}
    if huge := [cell for cell, value in values.items() if not abs(value) < 1e150]:
        raise BadLabel(huge[0], f"the label {quoted(huge[0])} is too large a number.")
    return values


def _scaled(numbers: Mapping[str, float], column: str) -> Labelling:
    levels = set(numbers.values())
    if len(levels) < 2:
        raise JaxratError(f"The column {column!r} needs at least two different numbers.")
    low, high = min(levels), max(levels)
    fractions = {cell: ((value - low) / (high - low),) for cell, value in numbers.items()}
    return Labelling((column,), fractions, Scale(low, high))


def _classes(counts: Mapping[str, int], numbers: Mapping[str, float]) -> Labelling:
    """A class is named by its commonest spelling. Numbers are in their order."""
    keys = {cell: _key(cell) for cell in numbers or counts}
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


def _checked(classes: Labelling, counts: Mapping[str, int], column: str) -> Labelling:
    names = classes.names
    if len(names) == 1:
        raise JaxratError(
            f"The column {column!r} has only one class, {quoted(names[0])}, and training needs "
            "two. Add rows of another, or give another `label_column`."
        )
    if len(names) > min(MAX_CLASSES, max(sum(counts.values()) / 2, _FEW)):
        raise JaxratError(
            f"The column {column!r} has {counted(len(names), 'class')} "
            f"({listed(map(quoted, names), 3)}) in {counted(sum(counts.values()), 'row')}. The "
            f"limit is {MAX_CLASSES:,}, and one for every two rows. Is it the right `label_column`?"
        )
    return classes


def _key(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def _plain(cell: str) -> str:
    """The number with an ASCII minus, and no spaces between thousands."""
    return re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell.strip().replace("\u2212", "-"))
