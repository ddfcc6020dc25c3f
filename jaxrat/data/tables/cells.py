"""What a cell means as a text, or as a label."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any

from jaxrat.data.io.records import Malformed
from jaxrat.data.new_texts import Tokenized
from jaxrat.data.tables.table import Row, Table, as_text, quoted

# What a spreadsheet shows for a formula that fails, such as a text that starts with - or =.
ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_WRITTEN_LIST = re.compile(r"""\[((['"]).*['"])?\]""", re.S)
# A value, with the space after it if another follows. NumPy prints lists without commas.
_VALUE = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\w.\]}])(\s+(?=[^\s,:\]})]))?""")


def parsed(cell: Any) -> Any:
    """A list or an object that a cell holds as JSON, or as Python or NumPy print it.

    >>> parsed("['a b' 'c']"), parsed('{"a": null}'), parsed("[(0, 4)]")
    (['a b', 'c'], {'a': None}, [(0, 4)])
    """
    if not (written := as_text(cell).strip()) or not isinstance(cell, str):
        return cell if written else None
    try:
        try:
            return json.loads(written)
        except ValueError:
            return ast.literal_eval(_VALUE.sub(lambda m: m[1] + (", " if m[2] else ""), written))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise Malformed(f"{quoted(written)} is not a whole list or object.") from error


def text_reader(table: Table, column: int) -> Callable[[Row], str]:
    """A function from a row to its text. Tokens become `Tokenized`, and an error is no text."""
    in_lists = holds_tokens(table, column)

    def read(row: Row) -> str:
        cell = row.cell(column)
        if (in_lists or not isinstance(cell, str)) and (tokens := _tokens(cell)) is not None:
            return Tokenized(tokens)
        text = table.single(row, column)
        return "" if text.strip() in ERRORS else text

    return read


def holds_tokens(table: Table, column: int) -> bool:
    """Whether the column holds lists of tokens, perhaps as pandas writes them into a CSV."""
    cells = [row.cell(column) for row in table.sample if row.text(column).strip()]
    return bool(cells) and all(_tokens(cell) is not None for cell in cells)


def holds_lists(table: Table, column: int) -> bool:
    """Whether some cell is a list of different labels."""
    lists = (cell for row in table.sample if isinstance(cell := row.cell(column), list | tuple))
    return any(len(set(map(as_text, labels))) > 1 for labels in lists)


def label_in(table: Table, row: Row, column: int, several: bool = False) -> str:
    """The row's label, which is empty if it has none. Several are written as a list."""
    if isinstance(cell := row.cell(column), list | tuple):
        labels = [label_in(table, Row(row.number, [x] * (column + 1)), column) for x in cell]
        if several or len(set(labels)) > 1:
            quotes = ('"' if "'" in label else "'" for label in labels)
            return f"[{', '.join(q + label + q for q, label in zip(quotes, labels, strict=True))}]"
        return labels[0] if labels else ""
    if not (label := table.single(row, column)):
        return label  # It may be `Unlabelled`.
    names = table.classes.get(table.columns[column], ())
    if names and label == "-1":  # Hugging Face's mark for no label.
        return ""
    if label.isdecimal() and int(label) < len(names):
        return names[int(label)]
    return "" if label.strip() in ERRORS else label


def _tokens(cell: Any) -> list[str] | None:
    if isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell := cell.strip()):
        try:
            cell = ast.literal_eval(cell)
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            return None
    if isinstance(cell, list | tuple) and all(isinstance(token, str) for token in cell):
        return list(cell)
    return None
