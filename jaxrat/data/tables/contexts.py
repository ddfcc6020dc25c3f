"""Reads questions with their contexts, and any answers and gold evidence, from a table."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrat.core.examples import Example
from jaxrat.data.tables.cells import is_unannotated, parse_cell, read_example
from jaxrat.data.tables.sources import open_file, open_source, open_text
from jaxrat.data.tables.streams import IndexedRow, InputRow
from jaxrat.data.tables.table import (
    Note,
    ReadOptions,
    Row,
    Table,
    as_text,
    excerpt,
    fold_name,
    format_list,
)
from jaxrat.data.text_files import Malformed
from jaxrat.errors import JaxratError

PASSAGE_BREAK = "\n\n"
# A column has one of these names, and the first name wins over the others.
_NAMES = {
    "context": ("context", "contexts", "retrievedcontexts", "passages", "documents"),
    "question": ("question", "query", "userinput"),
    "answer": ("answer", "response"),
    "rationale": ("evidence", "rationale", "goldevidence", "answers"),
}
_MOST_BYTES = 10_000_000
_PASSAGE_KEYS = ("text", "content", "page_content")


class ContextQuestion(NamedTuple):
    """A question about some passages. With an `answer` of None, the model writes one."""

    passages: tuple[str, ...]
    question: str
    answer: str | None = None

    @property
    def context(self) -> str:
        return PASSAGE_BREAK.join(self.passages)


def reading_options(
    note: Note, encoding: str | None = None, sheet: str | None = None
) -> ReadOptions:
    return ReadOptions(dict.fromkeys(itertools.chain(*_NAMES.values()), 1), note, encoding, sheet)


def read_questions(
    path: Path, reading: ReadOptions, gold: str | bool = False
) -> Iterator[InputRow]:
    """Yields a file's questions. `gold` names a column of gold evidence, or is True to find it."""
    return _rows_of(open_file(path, reading), gold)


def read_one(
    path: Path, question: str, answer: str | None, reading: ReadOptions
) -> ContextQuestion:
    """Returns a question whose context is the whole of a text file."""
    if len(os.fsencode(path.name)) > 255 or not path.is_file():  # It may be the text itself.
        raise JaxratError(
            f"`context` must name a text file, but there is none at {excerpt(str(path))}."
        )
    if path.stat().st_size > _MOST_BYTES:
        raise JaxratError(f"{path} is over {_MOST_BYTES // 10**6} MB. Give a part of it.")
    if not question.strip():
        raise JaxratError("`question` is empty.")
    context = "".join(open_text(path, reading).pieces()).strip()
    if not context:
        raise JaxratError(f"{path} is empty, so an answer could have no sources.")
    return ContextQuestion((context,), question, answer if answer and answer.strip() else None)


def questions_in(data: Any) -> list[InputRow]:
    """Returns the questions in a list of dicts, a dict of columns or a data frame."""
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, list | tuple) and all(isinstance(e, ContextQuestion) for e in data):
        return list(map(InputRow, data))
    records = isinstance(data, list | tuple) and all(isinstance(e, Mapping) for e in data)
    columns = isinstance(data, Mapping) and not any(isinstance(v, str) for v in data.values())
    if not (records or columns or hasattr(data, "columns") or hasattr(data, "column_names")):
        raise JaxratError(
            "A language model explains a list of dicts, such as [{'context': ..., 'question': "
            "...}], or a data frame. To classify texts with it, give `prompt` and `labels`."
        )
    rows = list(_rows_of(open_source(data, "The data", reading_options(lambda _: None)), False))
    if hasattr(data, "iloc"):
        return [
            r._replace(others=IndexedRow(r.others, i))
            for r, i in zip(rows, data.index, strict=True)
        ]
    return rows


def _rows_of(table: Table, gold: str | bool) -> Iterator[InputRow]:
    places = {role: _find_column(table, role) for role in ("context", "question", "answer")}
    for role in ("context", "question"):
        if places[role] is None:
            raise JaxratError(
                f"{table.name} has no column named {role}, which a language model needs. Its "
                f"columns are: {format_list(table.columns, 20)}. To classify texts, give `prompt` "
                "and `labels`."
            )
    read = {table.columns[place] for place in places.values() if place is not None}
    evidence = _gold_column(table, gold)
    for row in table.rows:
        if table.grid and not row.filled:
            continue
        try:
            asked = _question_in(table, row, places)
            example = None if evidence is None else _gold_in(row.cell(evidence), asked.context)
        except Malformed as error:
            raise table.error(row.number, str(error)) from error
        others = {name: cell for name, cell in table.as_typed(row).items() if name not in read}
        yield InputRow(asked, others, table.where(row.number), example)


def _find_column(table: Table, role: str) -> int | None:
    folded = list(map(fold_name, table.columns))
    found = [place for place, name in enumerate(folded) if name == _NAMES[role][0]]
    found = found or [place for place, name in enumerate(folded) if name in _NAMES[role]]
    if len(found) > 1:
        names = format_list(table.columns[place] for place in found)
        raise JaxratError(
            f"{table.name} has several columns that could be the {role}: {names}. Name only one "
            f"of them {_NAMES[role][0]}."
        )
    return found[0] if found else None


def _gold_column(table: Table, gold: str | bool) -> int | None:
    if isinstance(gold, bool):
        return _find_column(table, "rationale") if gold else None
    if fold_name(gold) in (folded := list(map(fold_name, table.columns))):
        return folded.index(fold_name(gold))
    if gold.lower() == "none":
        return None
    raise JaxratError(
        f"`rationale_column` is {gold!r}, but the columns of {table.name} are: "
        f"{format_list(table.columns, 20)}."
    )


def _question_in(table: Table, row: Row, places: Mapping[str, Any]) -> ContextQuestion:
    if not (question := table.single(row, places["question"])).strip():
        raise Malformed("the question is empty.")
    answer = "" if places["answer"] is None else table.single(row, places["answer"])
    cell = _as_list(row.cell(places["context"]))
    listed = cell if isinstance(cell, list | tuple) else [table.single(row, places["context"])]
    return ContextQuestion(
        tuple(map(_passage_of, listed)), question, answer if answer.strip() else None
    )


def _as_list(cell: Any) -> Any:
    """Returns an array, or a list that a spreadsheet holds as text, as a list of passages."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    written = cell.strip() if isinstance(cell, str) else ""
    if written[:1] + written[-1:] == "[]" and written[1:].lstrip()[0] in "'\"{]":
        try:
            return parse_cell(written)
        except Malformed:  # A text may begin and end with brackets.
            return cell
    return cell


def _passage_of(item: Any) -> str:
    if isinstance(item, Mapping):
        item = next((item[key] for key in _PASSAGE_KEYS if key in item), item)
    if isinstance(item, Mapping | list | tuple):
        keys = ", ".join(_PASSAGE_KEYS)
        raise Malformed(f"a passage is not a text, nor an object with one under any of: {keys}.")
    return as_text(item)


def _gold_in(cell: Any, context: str) -> Example | None:
    """Returns the context with its gold evidence, which may be the `answers` of SQuAD's format."""
    if is_unannotated(cell):
        return None
    if isinstance(cell, str) and "answer_start" in cell:
        cell = parse_cell(cell)
    if isinstance(cell, Mapping) and isinstance(cell.get("answer_start"), list):
        cell = [dict(zip(cell, each, strict=True)) for each in zip(*cell.values(), strict=False)]
    if isinstance(cell, list) and all(isinstance(e, Mapping) and "answer_start" in e for e in cell):
        cell = [
            {**e, "start": e["answer_start"], "end": e["answer_start"] + len(e.get("text", ""))}
            for e in cell
        ]
    example = read_example(Row(0, [cell]), [context], {"rationale": 0})
    return example if example.evidence else None
