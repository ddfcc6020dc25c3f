"""Which columns hold the text, the label and the rationale: as named, or else if it is plain."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxrat.data.tables.cells import holds_tokens
from jaxrat.data.tables.label_columns import is_binary, named_columns
from jaxrat.data.tables.spans import are_spans, mask_in
from jaxrat.data.tables.table import (
    Note,
    Reading,
    Row,
    Table,
    folded,
    listed,
    nested_hint,
    split_named,
)
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.errors import JaxratError

# Folded names. Of each two groups, the first settles a doubt before the second.
_TEXT = (
    {"text", "texts"},
    {"review", "reviewtext", "sentence", "comment", "content", "body", "message", "tweet"}
    | {"document", "tokens", "posttokens"},
)
_LABEL = (
    {"label", "labels"},
    {"class", "target", "category", "sentiment", "polarity", "intent", "rating", "stars", "score"},
)
_PAIRS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
)
_RATIONALE = {"rationale", "rationales", "spans", "evidence"}
_MASK = _RATIONALE | {"mask", "masks", "rationalemask", "highlights"}
_QUOTATION = _MASK | {"selectedtext", "highlight", "marks"}
_SPLIT = {"set", "subset", "dataset", "partition", "part", "fold", "usage", "traintest", "datatype"}
_COUNTERS = {"", "id", "idx", "index", "row", "unnamed:0", "indexlevel0", "split", "fold"}
_SPANS = re.compile(r"\[|\d+ *[-:] *\d")
_PROSE_WORDS = 3
NO_COLUMN = "none"  # As `split_column` or `rationale_column`.


class Columns(NamedTuple):
    """Column names by role. Each field is the option `FIELD_column`."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    rationale: str | None = None
    split: str | None = None

    @classmethod
    def of(cls, config: object) -> "Columns":
        return cls(*(getattr(config, f"{role}_column") for role in cls._fields))

    def named(self) -> dict[str, str]:
        named = {role: name for role, name in self._asdict().items() if name}
        absent = {("split", NO_COLUMN), ("rationale", NO_COLUMN)}
        return {role: name for role, name in named.items() if (role, name) not in absent}

    def reading(
        self, note: Note, encoding: str | None, sheet: str | None, *also: str | None
    ) -> Reading:
        """A `Reading` that knows a header by these names, the usual ones, and those in `also`."""
        names = (*self.named().values(), *also)
        given = {folded(name) for name in names if name and not name.isdigit()}
        usual = {"id"}.union(*_TEXT, *_LABEL, *_PAIRS)
        numbered = any(name and name.isdigit() for name in self)
        expected = dict.fromkeys(usual, 1) | dict.fromkeys(given, 2)
        return Reading(expected, note, encoding, sheet, numbered)


def places(table: Table, columns: Columns) -> dict[str, int]:
    """Where each named column is, by its role."""
    return {role: _find(table, name, role) for role, name in columns.named().items()}


def _find(table: Table, name: str, role: str) -> int:
    named = _called(table, {folded(name)})
    if not named and name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    found = [column for column in named if len(named) == 1 or table.columns[column] == name]
    if len(found) != 1:
        problem = "more than one column" if named else "no column"
        raise JaxratError(f"{table.name} has {problem} {name!r} for `{role}_column`. {hint(table)}")
    return found[0]


def hint(table: Table) -> str:
    cells = table.sample[0].cells if table.sample else ()
    nested = next(filter(None, map(nested_hint, table.columns, cells)), "")
    return f"Its columns are: {_names(table, range(len(table.columns)))}.{nested}"


def has(table: Table, name: str | None) -> bool:
    return bool(name and _called(table, {folded(name)}))


def with_texts(table: Table, given: Columns, paired: bool | None = None) -> Columns:
    """The columns with those of texts inferred. `paired` is None until the model is known."""
    if paired is not False and not (given.text or given.pair):
        for names in _PAIRS:
            if all(has(table, name) for name in names):
                given = given._replace(text=names[0], pair=names[1])
    free = _free(table, given, "text")
    prose = [column for column in free if _is_prose(table.values(column))]
    if paired and not given.pair:
        sides = prose if len(prose) == 2 else free
        if len(sides) != (1 if given.text else 2):
            raise _doubt(table, "second text", "`text_column` and `pair_column`", [])
        given = given._replace(pair=table.columns[sides[-1]])
        free, prose = sides[:-1], sides[:-1]
    if not given.text:
        # A column that is called the text is the text, however short its cells.
        candidates = _called(table, _TEXT[0], free) or prose or _called(table, _TEXT[1], free)
        column = _settled(table, candidates or free, _TEXT, "text")
        given = given._replace(text=table.columns[column])
    return _as_spelled(table, given)


def with_rationale(table: Table, given: Columns) -> Columns:
    """The columns with those of texts and of any gold rationale inferred."""
    given = with_texts(table, _with_masks(table, given))
    return given if given.rationale or given.pair else given._replace(rationale=marks(table, given))


def marks(table: Table, given: Columns) -> str | None:
    """The column whose name and cells show that it holds gold rationales, if there is one."""
    named = _called(table, _RATIONALE, _free(table, given))
    spans = _free(table, given, "rationale") if table.candidates.get("rationale") else []
    spans = spans or [c for c in named if any(map(_SPANS.match, table.values(c)))]
    spans = spans or _masks(table, given)
    spans = spans or [
        column
        for column in _called(table, _QUOTATION, _free(table, given))
        if _holds_spans(table, column) or _quotes(table, column, given.text)
    ]
    return table.columns[spans[0]] if spans else None


def without_labels(table: Table, rows: Sequence[Row], given: Columns) -> Columns:
    """With every role but the label inferred. It takes all `rows`: a sample may miss a split."""
    if not given.split:
        given = given._replace(split=_split_column(table, rows, given))
    return with_rationale(table, given)


def for_training(table: Table, rows: Sequence[Row], given: Columns) -> Columns:
    """The columns with every role inferred."""
    given = without_labels(table, rows, given)
    if not given.label:
        if not (free := [c for c in _free(table, given, "label") if not _holds_spans(table, c)]):
            raise JaxratError(f"{table.name} has texts, but no column of labels. {hint(table)}")
        likely = _called(table, _LABEL[0], free) or [c for c in free if _may_label(table, c)]
        column = _settled(table, likely or free, _LABEL, "label")
        given = given._replace(label=table.columns[column])
    return _as_spelled(table, given)


def binary_columns(table: Table, given: Columns, several: bool) -> list[int]:
    """The columns of 0 and 1 that together hold the labels, if nothing else is likely to."""
    if given.label:
        return named_columns(table, given.label)
    if table.candidates:
        return []
    free = _free(table, given, "label")
    binary = [column for column in free if is_binary(table, column)]
    usual = _called(table, _LABEL[0] | _LABEL[1], free)
    rivals = [c for c in free if c not in binary and _may_label(table, c)]
    rivals = [c for c in rivals if not any(map(split_named, table.values(c)[:1]))]
    plain = not set(usual) - set(binary) if several else not (usual or rivals)
    # Of only two, one is as likely to be a flag such as is_train.
    return binary if len(binary) > (1 if several else 2) and plain else []


def holds_texts(table: Table, name: str) -> bool:
    """Whether the column's name or cells show that it holds texts."""
    column = _find(table, name, "text")
    named = folded(name) in set[str]().union(*_TEXT, *_PAIRS)
    return named or len(table.columns) == 1 or _is_prose(table.values(column))


def _split_column(table: Table, rows: Sequence[Row], given: Columns) -> str | None:
    """The column that assigns rows to splits, by its name and its cells, if there is one."""
    taken = places(table, given).values()
    for column, name in enumerate(table.columns):
        if column not in taken and ("split" in folded(name) or folded(name) in _SPLIT):
            cells = {row.text(column).strip() for row in rows if row.filled}
            known = set(map(split_named, cells))
            # Under a vaguer name, "test" may be one kind of thing among others.
            sure = "split" in folded(name) or all(map(split_named, cells - {""}))
            if sure and known - {None} and len(known) > 1:
                return name
    return None


def _masks(table: Table, given: Columns) -> list[int]:
    named = _called(table, _MASK, _free(table, given))
    return [c for c in named if any(len(mask_in(value) or ()) > 1 for value in table.values(c))]


def _with_masks(table: Table, given: Columns) -> Columns:
    """Masks mark tokens, so where a text is there as tokens too, those are the text."""
    if given.text or not _masks(table, given):
        return given
    lists = [c for c in _free(table, given) if "tokens" in folded(table.columns[c])]
    lists = [column for column in lists if holds_tokens(table, column)]
    return given._replace(text=table.columns[lists[0]]) if len(lists) == 1 else given


def _as_spelled(table: Table, columns: Columns) -> Columns:
    found = places(table, columns)
    if len(set(found.values())) < len(found):
        raise JaxratError(f"One column of {table.name} is named by two flags. Give each its own.")
    return columns._replace(**{role: table.columns[column] for role, column in found.items()})


def _called(table: Table, names: set[str], among: Iterable[int] | None = None) -> list[int]:
    among = range(len(table.columns)) if among is None else among
    return [column for column in among if folded(table.columns[column]) in names]


def _free(table: Table, given: Columns, role: str = "") -> list[int]:
    """The columns that have no role yet, and may have this one."""
    taken = {*places(table, given).values(), *_called(table, _COUNTERS)}
    allowed = table.candidates.get(role, table.columns)
    return [c for c, name in enumerate(table.columns) if c not in taken and name in allowed]


def _holds_spans(table: Table, column: int) -> bool:
    return any(are_spans(row.cell(column)) for row in table.sample)


def _quotes(table: Table, column: int, text: str | None) -> bool:
    """Whether nearly all of the column's cells are found in their rows' texts."""
    if not has(table, text):
        return False
    place = _find(table, str(text), "text")
    pairs = [
        (row.text(column).strip(' "').lower(), row.text(place).lower()) for row in table.sample
    ]
    found = [quote in whole for quote, whole in pairs if quote]
    return sum(found) > 0.9 * len(found)


def _is_prose(values: Sequence[str]) -> bool:
    """Whether the values are prose, which dates, addresses and class names are not."""
    values = values[:200]
    words = sum(v[start].isalpha() for v in values for start, _ in tokenize(v[:200]))
    spaced = any(" " in value or not value.isascii() for value in values)
    varied = len(set(values)) > min(len(values) / 2, 30) or words >= 2 * _PROSE_WORDS * len(values)
    return spaced and varied and words >= _PROSE_WORDS * len(values)


def _may_label(table: Table, column: int) -> bool:
    """Whether the column could hold labels: its values repeat, or are measurements."""
    values = table.values(column)
    distinct = len({value.casefold() for value in values})
    if folded(table.columns[column]) in _LABEL[1]:
        return True
    measured = all(value.strip("+-0123456789") in ("", ".", ",") for value in values)
    counting = all(map(str.isdigit, values)) and distinct == len(values)
    repeating = distinct <= 0.8 * len(values) and not _is_prose(values)
    return distinct > 1 and (repeating or (measured and not counting))


def _settled(table: Table, candidates: list[int], usual: Iterable[set[str]], role: str) -> int:
    for found in (candidates, *(_called(table, names, candidates) for names in usual)):
        if len(found) == 1:
            return found[0]
    raise _doubt(table, role, f"`{role}_column`", candidates)


def _doubt(table: Table, role: str, flags: str, candidates: Sequence[int]) -> JaxratError:
    could = f" It could be any of {_names(table, candidates)}." if candidates else ""
    binary = [table.columns[column] for column in candidates if is_binary(table, column)]
    if role == "label" and len(binary) > 1:
        flags += f", or `label_column={','.join(binary)[:200]!r}` if each of those is a label"
    return JaxratError(
        f"Cannot tell which column of {table.name} holds the {role}.{could} Give {flags}. "
        + hint(table)
    )


def _names(table: Table, columns: Iterable[int]) -> str:
    return listed((repr(table.columns[column][:60]) for column in columns), 40)
