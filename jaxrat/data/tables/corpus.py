"""Builds a corpus from a user's tables. Whatever is guessed or left out goes into its notes."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat import files
from jaxrat.core.examples import SPLITS, Corpus, Example, Label, fixed_sample
from jaxrat.data.new_inputs import cut_ignored, join_into_words
from jaxrat.data.tables import columns as column_choice
from jaxrat.data.tables.cells import (
    SPREADSHEET_ERRORS,
    holds_lists,
    read_example,
    read_label,
    text_reader,
)
from jaxrat.data.tables.columns import NO_COLUMN, Columns
from jaxrat.data.tables.flattening import flatten_table
from jaxrat.data.tables.header import last_header_row
from jaxrat.data.tables.labels import BadLabelError, Labelling, infer_labels
from jaxrat.data.tables.sources import open_source
from jaxrat.data.tables.splitting import complete_splits, identity
from jaxrat.data.tables.table import (
    MAX_BYTES,
    SAMPLE_ROWS,
    Note,
    ReadOptions,
    Row,
    Table,
    Unlabelled,
    excerpt,
    fold_name,
    format_count,
    format_list,
    parse_split,
    too_large_error,
)
from jaxrat.data.tasks import UserDataConfig
from jaxrat.data.text.ignoring import digests_of, occurrences, phrases_in
from jaxrat.data.text_files import Malformed
from jaxrat.errors import JaxratError

MIN_TEXTS = 20
_FOOTERS = {"total", "totals", "grandtotal", "sum", "average", "mean"}

# Maps texts to a model's class names, and to the index of the class that it gives each text.
Labeller = Callable[[Iterable[str]], tuple[tuple[str, ...], list[int]]]


class _Entry(NamedTuple):
    """An example, with its label as the cell spells it, and the table and row that it came from."""

    example: Example
    label: str
    table: Table
    row: int
    split: str


def read_corpus(
    sources: Mapping[str, Any], config: UserDataConfig, labeller: Labeller | None = None
) -> tuple[Corpus, dict[str, str]]:
    """Returns the corpus, and the options that name its columns and its type of label.

    `sources` has a path or data for each given split. With a `labeller`, the tables need no labels,
    and any that they have are not read.
    """
    notes: dict[str, None] = {}
    note: Note = notes.setdefault
    reading = Columns.of(config).reading(note, config.encoding, config.sheet)
    reading = reading._replace(sides=int(bool(labeller) and not config.text_column))
    opened = {split: _open_table(source, split, reading) for split, source in sources.items()}
    columns, label_type, several = _infer_columns(opened, config, labelled=not labeller)
    table = opened["train"][0]
    roles = (f"{role} {name!r}" for role, name in columns.named().items())
    note(f"Columns: {', '.join(roles)}.")

    for name in table.columns if not columns.split else ():
        if fold_name(name) == "split" and name not in columns:
            note(f"The column {name!r} is not used: its cells are not train, dev and test.")
    tables = {split: each for split, (each, _) in opened.items()}
    entries = _entries_by_split(tables, columns, several, note)
    del opened, tables
    if config.ignore and not columns.pair:
        entries = _cut_ignored(entries, phrases_in(config.ignore), note)
    _require_enough(table, columns, entries["train"])
    if labeller:
        note("The labels are the black box's own answers.")
        entries, labels = _label_by_model(entries, labeller)
    else:
        labels = _read_labels(entries, table, str(columns.label), label_type, several)
    given = {split: _apply_labels(each, labels, note) for split, each in entries.items()}
    if not (labels.scale or labeller):
        _refuse_new_classes(entries, labels)
    splits = complete_splits(given, config.split_seed, note)
    for split, examples in splits.items():
        if not examples:
            raise JaxratError(
                f"No row is left for {split}. Add rows that have a text and a label, and whose "
                "texts are in no other file. A class needs three different texts to be divided "
                "among train, dev and test."
            )
    if config.segment_words and not columns.pair:
        splits = {split: list(map(join_into_words, examples)) for split, examples in splits.items()}
    _note_summary(splits, labels, note)
    # A resumed run must not get `class`, which would make a class of each NA left out here.
    cells = (entry.label for each in entries.values() for entry in each)
    unlabelled = any(cell not in labels.by_cell for cell in cells)
    label_type = "number" if labels.scale else None if unlabelled else "class"
    label_type = "multi" if labels.several else label_type
    settled = {f"{role}_column": name for role, name in columns._asdict().items()}
    settled |= {"split_column": columns.split or NO_COLUMN, "label_type": label_type}
    corpus = Corpus(labels.names, splits, tuple(notes), labels.scale)
    return corpus, {name: value for name, value in settled.items() if value}


def _infer_columns(
    opened: dict[str, tuple[Table, list[Row]]], config: UserDataConfig, labelled: bool
) -> tuple[Columns, str | None, bool]:
    """Returns the columns, the type of label if it is known, and whether cells list labels.

    If the labels are in several columns of 0 and 1, each `opened` table gets a column of lists.
    """
    asked, label_type = Columns.of(config), config.label_type
    several = label_type == "multi"
    held_out = [table for split, (table, _) in opened.items() if split != "train"]
    elsewhere = any(column_choice.has_column(table, asked.rationale) for table in held_out)
    if elsewhere and not column_choice.has_column(opened["train"][0], asked.rationale):
        asked = asked._replace(rationale=None)
    if labelled:
        if binary := column_choice.binary_columns(opened["train"][0], asked, several):
            asked, several = _join_label_columns(opened, binary, asked, label_type), True
        table, rows = opened["train"]
        columns = column_choice.infer_all(table, rows, asked)
        several = several or holds_lists(table, column_choice.find_columns(table, columns)["label"])
        stated = {each.label_types.get(str(columns.label)) for each, _ in opened.values()}
        several = several or ("multi" in stated and label_type is None)
        label_type = label_type or ("class" if "class" in stated and not several else None)
    else:
        columns = column_choice.infer_all_but_label(*opened["train"], asked)._replace(label=None)
        if columns.pair or label_type not in (None, "class"):
            raise JaxratError(
                "An explainer learns from single texts, with one class each. Give a file with "
                "one column of texts, and leave out `label_type`."
            )
    if not (columns.rationale or columns.pair):  # Often only dev or test has gold rationales.
        unsplit = columns._replace(split=None)
        found = (column_choice.find_rationale(table, unsplit) for table in held_out)
        rationale = config.rationale_column or next(filter(None, found), None)
        columns = columns._replace(rationale=rationale)
    return columns, label_type, several


def _read_labels(
    entries: Mapping[str, Sequence[_Entry]],
    table: Table,
    column: str,
    label_type: str | None,
    lists: bool,
) -> Labelling:
    every = [entry for each in entries.values() for entry in each]
    try:
        return infer_labels(
            [e.label for e in every], column, label_type, table.classes.get(column, ()), lists
        )
    except BadLabelError as error:
        cell, problem = error.args
        entry = next(entry for entry in every if entry.label == cell)
        raise entry.table.error(entry.row, problem) from None


def _cut_ignored(
    entries: Mapping[str, Sequence[_Entry]], phrases: Sequence[str], note: Note
) -> dict[str, list[_Entry]]:
    """Cuts the phrases out before the rows are split, so that duplicates are found without them."""
    digests, counts = digests_of(phrases), collections.Counter[str]()

    def shorten(entry: _Entry) -> _Entry:
        counts.update(found := {digest for digest, *_ in occurrences(digests, entry.example.text)})
        return entry._replace(example=cut_ignored(digests, entry.example)) if found else entry

    cut = {split: list(map(shorten, each)) for split, each in entries.items()}
    texts = {phrase: counts[digest] for phrase in phrases for digest in digests_of([phrase])}
    if absent := [phrase for phrase, count in texts.items() if not count and ", " in phrase]:
        raise JaxratError(
            f"`ignore` has the phrase {excerpt(absent[0])}, which is in no text. If it is several "
            "phrases, leave out the space after each comma."
        )
    found = (
        f"{excerpt(phrase)} in {format_count(count, 'text')}" for phrase, count in texts.items()
    )
    note(f"Ignored: {format_list(found, 8)}.")
    if emptied := sum(not entry.example.size for each in cut.values() for entry in each):
        note(f"Left out: {format_count(emptied, 'row')} with only ignored words.")
    return {split: [entry for entry in each if entry.example.size] for split, each in cut.items()}


def _label_by_model(
    entries: Mapping[str, Sequence[_Entry]], labeller: Labeller
) -> tuple[dict[str, list[_Entry]], Labelling]:
    names, classes = labeller(entry.example.text for each in entries.values() for entry in each)
    labels = (names[place] for place in classes)
    answered = {s: [e._replace(label=next(labels)) for e in each] for s, each in entries.items()}
    return answered, Labelling(names, {name: place for place, name in enumerate(names)})


def _open_table(source: Any, split: str, reading: ReadOptions) -> tuple[Table, list[Row]]:
    """Returns the table and all its rows. Its sample is random, as files are often sorted."""
    path = files.user_path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.is_file() and path.stat().st_size > MAX_BYTES:
        raise too_large_error(str(path))
    table = open_source(source, "The task" if split == "train" else f"The {split} data", reading)
    # A file of plain lines has no columns.
    table = table._replace(columns=table.columns or ("text",))
    rows, size = [], 0
    for row in table.rows:
        rows.append(row)
        if (size := size + sum(map(len, row.texts))) > MAX_BYTES:
            raise too_large_error(table.name)
    if not table.grid and (header := last_header_row([Row(-1, table.columns), *rows[:2]])):
        # A data frame keeps a header's further lines as rows.
        rows = rows[rows.index(header) + 1 :]
    last = next((row for row in reversed(rows) if row.filled), None)
    if table.grid and last and fold_name(next(filter(None, last.texts))).rstrip(":") in _FOOTERS:
        _note_left_out(table, "of totals", [last.number], reading.note)
        rows.remove(last)
    table = flatten_table(table._replace(sample=rows, rows=iter(())), reading)
    rows = table.sample
    return table._replace(sample=fixed_sample(rows, SAMPLE_ROWS), rows=iter(rows)), rows


def _join_label_columns(
    opened: dict[str, tuple[Table, list[Row]]], binary: list[int], given: Columns, kind: str | None
) -> Columns:
    """Adds a column that lists the labels to each table, and returns the columns with its name."""
    name = ",".join(opened["train"][0].columns[column] for column in binary)
    if kind not in (None, "multi"):
        raise JaxratError(
            f"`label_type={kind!r}` needs one `label_column`. Choose it from: {name}."
        )
    for split, (table, rows) in opened.items():
        indices = binary if split == "train" else column_choice.named_columns(table, name)
        if indices:  # Otherwise a later error names the missing column.
            opened[split] = column_choice.join_label_columns(table, rows, indices, name)
    return given._replace(label=name)


def _entries_by_split(
    tables: Mapping[str, Table], columns: Columns, several: bool, note: Note
) -> dict[str, list[_Entry]]:
    """Returns the entries by split. A file for dev or test overrides the column of splits."""
    entries: dict[str, list[_Entry]] = {split: [] for split in tables}
    replaced = collections.defaultdict(list)
    for home, table in tables.items():
        its_columns = columns if home == "train" else columns._replace(split=None)
        for entry in _read_entries(table, its_columns, home, several, note):
            if entry.split != home and entry.split in tables:
                replaced[entry.split].append(entry.row)
            else:
                entries.setdefault(entry.split, []).append(entry)
    for split, numbers in replaced.items():
        _note_left_out(tables["train"], f"of {split}, for `{split}_file`", numbers, note)
    if "split" in columns.named() and not entries["train"]:
        raise JaxratError(
            f"{tables['train'].name} has no row with a text and a label that {columns.split!r} "
            f"assigns to train. To split it anew, give `split_column={NO_COLUMN!r}`."
        )
    if "split" in columns.named() and (lacking := [s for s in SPLITS[1:] if s not in entries]):
        note(
            f"No row is marked {' or '.join(lacking)}, so each missing split takes a tenth of "
            "train."
        )
    return entries


def _read_entries(
    table: Table, columns: Columns, home: str, several: bool, note: Note
) -> Iterator[_Entry]:
    """Yields the table's usable rows. `home` is the split of a row that names none."""
    if not column_choice.has_column(table, columns.rationale):  # Often only test has rationales.
        columns = columns._replace(rationale=None)
    places = column_choice.find_columns(table, columns)
    sides = [text_reader(table, places[role]) for role in ("text", "pair") if role in places]
    header = {
        column: fold_name(table.columns[column])
        for role, column in places.items()
        if role in ("text", "label")
    }
    left_out: dict[str, list[int]] = collections.defaultdict(list)
    for row in table.rows:
        texts = [read(row) for read in sides]
        label = read_label(table, row, places["label"], several) if columns.label else ""
        if row.text(places["text"]).strip() in SPREADSHEET_ERRORS:
            left_out["with a spreadsheet's error for a text"].append(row.number)
        elif not all(map(str.strip, texts)):
            left_out["with no text" if row.filled else "with nothing in it"].append(row.number)
        elif columns.label and not label.strip():
            reason = label.reason if isinstance(label, Unlabelled) else "with no label"
            left_out[reason].append(row.number)
        elif all(fold_name(row.text(column)) == name for column, name in header.items()):
            left_out["repeating the header"].append(row.number)
        else:
            try:
                split = _read_split(table, row, places["split"]) if "split" in places else home
                yield _Entry(read_example(row, texts, places), label, table, row.number, split)
            except Malformed as error:
                raise table.error(row.number, str(error)) from error
    for reason, numbers in left_out.items():
        _note_left_out(table, reason, numbers, note)


def _read_split(table: Table, row: Row, column: int) -> str:
    cell = table.single(row, column)
    if split := parse_split(cell.strip() or "train"):
        return split
    raise Malformed(
        f"the split {excerpt(cell)} is not train, dev or test. Correct it, or give "
        f"`split_column={NO_COLUMN!r}`."
    )


def _note_left_out(table: Table, reason: str, numbers: Sequence[int], note: Note) -> None:
    unit = table.unit
    if len(numbers) > 1:
        reason, unit = reason.replace("in it", "in them"), f"{unit}s"
    where = f"{unit} {format_list(map(table.place, numbers))}"
    note(f"{table.name}: left out {format_count(len(numbers), 'row')} {reason} ({where}).")


def _require_enough(table: Table, columns: Columns, entries: Sequence[_Entry]) -> None:
    distinct: set[bytes] = set()
    for entry in entries:
        distinct.add(identity(entry.example))
        if len(distinct) >= MIN_TEXTS:
            return
    labelled = f" with a label in {columns.label!r}" if columns.label else ""
    raise JaxratError(
        f"{table.name} has too few rows: {format_count(len(distinct), 'different text')} in "
        f"{columns.text!r}{labelled}. Training needs at least {MIN_TEXTS}, "
        "and highlights worth trusting need thousands."
    )


def _apply_labels(entries: Sequence[_Entry], labels: Labelling, note: Note) -> list[Example]:
    if lost := [entry for entry in entries if entry.label not in labels.by_cell]:
        reason = f"with a label such as {excerpt(lost[0].label)} among numbers"
        _note_left_out(lost[0].table, reason, [entry.row for entry in lost], note)
        if not labels.scale:
            note("`label_type='class'` would keep each such label as a class.")
    known = (entry for entry in entries if entry.label in labels.by_cell)
    return [entry.example._replace(label=labels.by_cell[entry.label]) for entry in known]


def _refuse_new_classes(entries: Mapping[str, Sequence[_Entry]], labels: Labelling) -> None:
    known = set(_classes_in(labels.by_cell.get(entry.label) for entry in entries["train"]))
    for entry in (entry for each in entries.values() for entry in each):
        if new := set(_classes_in([labels.by_cell.get(entry.label)])) - known:
            name = labels.names[min(new)] if labels.several else entry.label
            problem = "is in no training row. Correct it, or add training rows of that class."
            raise entry.table.error(entry.row, f"the class {excerpt(name)} {problem}")


def _classes_in(labels: Iterable[Label | None]) -> Iterator[int]:
    """Yields the index of each class in these labels, which may be multi-hot or missing."""
    for label in labels:
        if isinstance(label, tuple):
            yield from (place for place, given in enumerate(label) if given)
        elif label is not None:
            yield label


def _note_summary(splits: Mapping[str, Sequence[Example]], labels: Labelling, note: Note) -> None:
    if labels.scale:
        note(f"Labels: numbers from {labels.scale.low:g} to {labels.scale.high:g}.")
    else:
        counts = collections.Counter(_classes_in(e.label for s in splits.values() for e in s))
        sizes = [f"{excerpt(name)} {counts[place]:,}" for place, name in enumerate(labels.names)]
        ordered = len(sizes) > 2 and all(name.lstrip("-").isdigit() for name in labels.names)
        hint = " `label_type='number'` would predict them as amounts." if ordered else ""
        if labels.several:
            note(
                f"Labels, any number a text: {format_list(sizes, 8)}. "
                f"For none, write [] or all zeros."
            )
        else:
            note(f"Classes: {format_list(sizes, 8)}.{hint}")
        held = set(_classes_in(e.label for split in ("dev", "test") for e in splits[split]))
        if rare := [excerpt(name) for place, name in enumerate(labels.names) if place not in held]:
            note(
                f"In neither dev nor test, so not scored: {format_list(rare)}. "
                f"Is one a typing error?"
            )
    note(f"Rows: {', '.join(f'{len(splits[split]):,} {split}' for split in SPLITS)}.")
