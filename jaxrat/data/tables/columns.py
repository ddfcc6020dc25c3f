"""Finds the columns of texts, labels, rationales and splits, as named by the user or inferred."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxrat.data.tables.cells import are_spans, holds_tokens, parse_mask
from jaxrat.data.tables.table import (
    Note,
    ReadOptions,
    Row,
    Table,
    excerpt,
    fold_name,
    format_list,
    nested_hint,
    parse_split,
)
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.errors import JaxratError

# The usual names of each role, folded. A name in the first set wins over one in the second.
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
NO_COLUMN = "none"  # This value of `split_column` or `rationale_column` means that there is none.
_YES = re.compile(r"1(\.0+)?(e\+?0+)?|true|yes|y|x", re.I)
_NO = re.compile(r"0(\.0+)?(e\+?0+)?|false|no|n|", re.I)


class Columns(NamedTuple):
    """The name of the column for each role. The field ROLE holds the option `ROLE_column`."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    rationale: str | None = None
    split: str | None = None

    @classmethod
    def of(cls, config: object) -> "Columns":
        return cls(*(getattr(config, f"{role}_column") for role in cls._fields))

    def named(self) -> dict[str, str]:
        """Returns the name of each role's column, for the roles that have one."""
        named = {role: name for role, name in self._asdict().items() if name}
        absent = {("split", NO_COLUMN), ("rationale", NO_COLUMN)}
        return {role: name for role, name in named.items() if (role, name) not in absent}

    def reading(
        self, note: Note, encoding: str | None, sheet: str | None, *also: str | None
    ) -> ReadOptions:
        """Returns options that expect these names in a header, the usual ones, and `also`."""
        names = (*self.named().values(), *also)
        given = {fold_name(name) for name in names if name and not name.isdigit()}
        usual = {"id"}.union(*_TEXT, *_LABEL, *_PAIRS)
        numbered = any(name and name.isdigit() for name in self)
        expected = dict.fromkeys(usual, 1) | dict.fromkeys(given, 2)
        return ReadOptions(expected, note, encoding, sheet, numbered)


def find_columns(table: Table, columns: Columns) -> dict[str, int]:
    """Returns the index of each named column, by its role."""
    return {role: _find_column(table, name, role) for role, name in columns.named().items()}


def _find_column(table: Table, name: str, role: str) -> int:
    named = _columns_called(table, {fold_name(name)})
    if not named and name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    found = [column for column in named if len(named) == 1 or table.columns[column] == name]
    if len(found) != 1:
        problem = "more than one column" if named else "no column"
        raise JaxratError(
            f"{table.name} has {problem} {name!r} for `{role}_column`. {describe_columns(table)}"
        )
    return found[0]


def describe_columns(table: Table) -> str:
    """Returns a sentence that lists the table's columns, for the end of an error message."""
    cells = table.sample[0].cells if table.sample else ()
    nested = next(filter(None, map(nested_hint, table.columns, cells)), "")
    return f"Its columns are: {_list_names(table, range(len(table.columns)))}.{nested}"


def has_column(table: Table, name: str | None) -> bool:
    return bool(name and _columns_called(table, {fold_name(name)}))


def infer_texts(table: Table, given: Columns, paired: bool | None = None) -> Columns:
    """Infers the columns of texts. `paired` is None if the model takes texts and pairs alike."""
    if paired is not False and not (given.text or given.pair):
        for names in _PAIRS:
            if all(has_column(table, name) for name in names):
                given = given._replace(text=names[0], pair=names[1])
    free = _free_columns(table, given, "text")
    prose = [column for column in free if _is_prose(table.values(column))]
    if paired and not given.pair:
        sides = prose if len(prose) == 2 else free
        if len(sides) != (1 if given.text else 2):
            raise _ambiguity_error(table, "second text", "`text_column` and `pair_column`", [])
        given = given._replace(pair=table.columns[sides[-1]])
        free, prose = sides[:-1], sides[:-1]
    if not given.text:
        # A column that is called the text is the text, however short its cells.
        candidates = (
            _columns_called(table, _TEXT[0], free)
            or prose
            or _columns_called(table, _TEXT[1], free)
        )
        column = _choose_column(table, candidates or free, _TEXT, "text")
        given = given._replace(text=table.columns[column])
    return _respell(table, given)


def infer_rationale(table: Table, given: Columns) -> Columns:
    """Infers the columns of texts and of any gold rationales."""
    given = infer_texts(table, _prefer_tokens(table, given))
    return (
        given
        if given.rationale or given.pair
        else given._replace(rationale=find_rationale(table, given))
    )


def find_rationale(table: Table, given: Columns) -> str | None:
    """Returns the column whose name and cells show that it holds gold rationales, if any."""
    named = _columns_called(table, _RATIONALE, _free_columns(table, given))
    spans = _free_columns(table, given, "rationale") if table.candidates.get("rationale") else []
    spans = spans or [c for c in named if any(map(_SPANS.match, table.values(c)))]
    spans = spans or _mask_columns(table, given)
    spans = spans or [
        column
        for column in _columns_called(table, _QUOTATION, _free_columns(table, given))
        if _holds_spans(table, column) or _holds_quotations(table, column, given.text)
    ]
    return table.columns[spans[0]] if spans else None


def infer_all_but_label(table: Table, rows: Sequence[Row], given: Columns) -> Columns:
    """Infers every column but the label. It needs all `rows`, since a sample may miss a split."""
    if not given.split:
        given = given._replace(split=_split_column(table, rows, given))
    return infer_rationale(table, given)


def infer_all(table: Table, rows: Sequence[Row], given: Columns) -> Columns:
    """Infers the column of every role."""
    given = infer_all_but_label(table, rows, given)
    if not given.label:
        if not (
            free := [c for c in _free_columns(table, given, "label") if not _holds_spans(table, c)]
        ):
            raise JaxratError(
                f"{table.name} has texts, but no column of labels: {given.text!r} is taken for "
                f"the texts. Add a column of labels. {describe_columns(table)}"
            )
        likely = _columns_called(table, _LABEL[0], free) or [
            c for c in free if _may_hold_labels(table, c)
        ]
        column = _choose_column(table, likely or free, _LABEL, "label")
        given = given._replace(label=table.columns[column])
    return _respell(table, given)


def binary_columns(table: Table, given: Columns, several: bool) -> list[int]:
    """Returns the columns of 0 and 1 that hold a label each, if no other column is likelier."""
    if given.label:
        return named_columns(table, given.label)
    if table.candidates:
        return []
    free = _free_columns(table, given, "label")
    binary = [column for column in free if is_binary(table, column)]
    usual = _columns_called(table, _LABEL[0] | _LABEL[1], free)
    competitors = [c for c in free if c not in binary and _may_hold_labels(table, c)]
    competitors = [c for c in competitors if not any(map(parse_split, table.values(c)[:1]))]
    unambiguous = not set(usual) - set(binary) if several else not (usual or competitors)
    # With only two such columns, one is as likely to be a flag, such as is_train.
    return binary if len(binary) > (1 if several else 2) and unambiguous else []


def holds_texts(table: Table, name: str) -> bool:
    """Returns whether the column's name or cells show that it holds texts."""
    column = _find_column(table, name, "text")
    named = fold_name(name) in set[str]().union(*_TEXT, *_PAIRS)
    return named or len(table.columns) == 1 or _is_prose(table.values(column))


def _split_column(table: Table, rows: Sequence[Row], given: Columns) -> str | None:
    """Returns the column whose name and cells show that it assigns rows to splits, if any."""
    taken = find_columns(table, given).values()
    for column, name in enumerate(table.columns):
        if column not in taken and ("split" in fold_name(name) or fold_name(name) in _SPLIT):
            cells = {row.text(column).strip() for row in rows if row.filled}
            known = set(map(parse_split, cells))
            # Under a vaguer name, "test" may be one kind of thing among others.
            sure = "split" in fold_name(name) or all(map(parse_split, cells - {""}))
            if sure and known - {None} and len(known) > 1:
                return name
    return None


def _mask_columns(table: Table, given: Columns) -> list[int]:
    named = _columns_called(table, _MASK, _free_columns(table, given))
    return [c for c in named if any(len(parse_mask(value) or ()) > 1 for value in table.values(c))]


def _prefer_tokens(table: Table, given: Columns) -> Columns:
    """Takes a column of tokens for the text if there are masks, since a mask is over tokens."""
    if given.text or not _mask_columns(table, given):
        return given
    lists = [c for c in _free_columns(table, given) if "tokens" in fold_name(table.columns[c])]
    lists = [column for column in lists if holds_tokens(table, column)]
    return given._replace(text=table.columns[lists[0]]) if len(lists) == 1 else given


def _respell(table: Table, columns: Columns) -> Columns:
    """Returns the columns as the table spells them. Refuses a column that has two roles."""
    found = find_columns(table, columns)
    if len(set(found.values())) < len(found):
        raise JaxratError(
            f"One column of {table.name} is named by two flags. Give each a different column."
        )
    return columns._replace(**{role: table.columns[column] for role, column in found.items()})


def _columns_called(
    table: Table, names: set[str], within: Iterable[int] | None = None
) -> list[int]:
    within = range(len(table.columns)) if within is None else within
    return [column for column in within if fold_name(table.columns[column]) in names]


def _free_columns(table: Table, given: Columns, role: str = "") -> list[int]:
    """Returns the columns that have no role yet, and may have this one."""
    taken = {*find_columns(table, given).values(), *_columns_called(table, _COUNTERS)}
    allowed = table.candidates.get(role, table.columns)
    return [c for c, name in enumerate(table.columns) if c not in taken and name in allowed]


def _holds_spans(table: Table, column: int) -> bool:
    return any(are_spans(row.cell(column)) for row in table.sample)


def _holds_quotations(table: Table, column: int, text: str | None) -> bool:
    """Returns whether nearly all of the column's cells are quotations from their rows' texts."""
    if not has_column(table, text):
        return False
    place = _find_column(table, str(text), "text")
    pairs = [
        (row.text(column).strip(' "').lower(), row.text(place).lower()) for row in table.sample
    ]
    found = [quote in whole for quote, whole in pairs if quote]
    return sum(found) > 0.9 * len(found)


def _is_prose(values: Sequence[str]) -> bool:
    """Returns whether the values are prose, unlike dates, addresses or class names."""
    values = values[:200]
    words = sum(v[start].isalpha() for v in values for start, _ in tokenize(v[:200]))
    spaced = any(" " in value or not value.isascii() for value in values)
    varied = len(set(values)) > min(len(values) / 2, 30) or words >= 2 * _PROSE_WORDS * len(values)
    return spaced and varied and words >= _PROSE_WORDS * len(values)


def _may_hold_labels(table: Table, column: int) -> bool:
    """Returns whether the column could hold labels: its values repeat, or are measurements."""
    values = table.values(column)
    distinct = len({value.casefold() for value in values})
    if fold_name(table.columns[column]) in _LABEL[1]:
        return True
    measured = all(value.strip("+-0123456789") in ("", ".", ",") for value in values)
    counting = all(map(str.isdigit, values)) and distinct == len(values)
    repeating = distinct <= 0.8 * len(values) and not _is_prose(values)
    return distinct > 1 and (repeating or (measured and not counting))


def _choose_column(
    table: Table, candidates: list[int], usual: Iterable[set[str]], role: str
) -> int:
    """Returns the only candidate, or the only one with a `usual` name. Refuses to guess."""
    for found in (candidates, *(_columns_called(table, names, candidates) for names in usual)):
        if len(found) == 1:
            return found[0]
    raise _ambiguity_error(table, role, f"`{role}_column`", candidates)


def _ambiguity_error(table: Table, role: str, flags: str, candidates: Sequence[int]) -> JaxratError:
    could = f" It could be any of {_list_names(table, candidates)}." if candidates else ""
    binary = [table.columns[column] for column in candidates if is_binary(table, column)]
    if role == "label" and len(binary) > 1:
        flags += f", or `label_column={','.join(binary)[:200]!r}` if each of those is a label"
    return JaxratError(
        f"Cannot tell which column of {table.name} holds the {role}.{could} Give {flags}. "
        + describe_columns(table)
    )


def _list_names(table: Table, columns: Iterable[int]) -> str:
    return format_list((repr(table.columns[column][:60]) for column in columns), 40)


def is_binary(table: Table, column: int) -> bool:
    """Returns whether the column holds 0 and 1. `join_label_columns` reports a few stray cells."""
    values = table.values(column)
    return sum(map(_is_yes_or_no, values)) > 0.9 * len(values)


def _is_yes_or_no(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell))


def named_columns(table: Table, name: str | None) -> list[int]:
    """Returns the columns that a name lists with commas, unless one column has that whole name."""
    known = list(map(fold_name, table.columns))
    parts = fold_name(name or "").split(",")
    if len(parts) < 2 or fold_name(name or "") in known:
        return []
    places = {str(place + 1): place for place in range(len(known))}
    places |= {column: place for place, column in enumerate(known)}
    return [places[part] for part in parts] if places.keys() >= set(parts) else []


def join_label_columns(
    table: Table, rows: Sequence[Row], columns: Sequence[int], name: str
) -> tuple[Table, list[Row]]:
    """Adds a column that lists the names of the `columns` in which each row says yes."""

    def add_list(row: Row) -> Row:
        cells = {table.columns[column]: table.single(row, column).strip() for column in columns}
        header = all(fold_name(cell) == fold_name(column) for column, cell in cells.items())
        for column, cell in cells.items():
            if not (_is_yes_or_no(cell) or header):
                raise table.error(
                    row.number,
                    f"{column!r} holds {excerpt(cell)}, and not 0 or 1. Correct it, or list the "
                    "labels' columns in `label_column`.",
                )
        labels = [column for column, cell in cells.items() if _YES.fullmatch(cell)]
        # A row of empty cells says no to every label, unless the file writes its noes out.
        unlabelled = header or not row.filled or (has_no and not any(cells.values()))
        others = [row.cell(column) for column in range(len(table.columns))]
        return Row(row.number, [*others, None if unlabelled else labels])

    has_no = any(_NO.fullmatch(value) for column in columns for value in table.values(column))
    rows, sample = list(map(add_list, rows)), list(map(add_list, table.sample))
    return table._replace(columns=(*table.columns, name), sample=sample, rows=iter(rows)), rows
