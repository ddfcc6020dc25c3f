"""The files that `launch.explain` reads: a text a line, or a pair a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxrat.data.lines import TextFile
from jaxrat.errors import JaxratError

_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_texts(path: Path) -> Iterator[str]:
    _refuse_tables(path, _TABLES, "one text a line")
    return (line for _, line in TextFile(path).lines())


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """Empty lines may end the file. Before a pair, one would put the results out of step."""
    _refuse_tables(path, _TABLES - {".tsv"}, "a premise, a tab and a hypothesis on each line")
    file, empty = TextFile(path), 0
    expected = "expected a premise, a tab and a hypothesis, but it"
    for number, line in file.lines():
        if not line.strip():
            empty = empty or number
            continue
        if empty:
            raise file.error(empty, f"{expected} is empty.")
        premise, *rest = map(_unquoted, line.split("\t"))
        if len(rest) != 1:
            raise file.error(number, f"{expected} has {f'{len(rest)} tabs' if rest else 'no tab'}.")
        for side, text in {"premise": premise, "hypothesis": rest[0]}.items():
            if not text.strip():
                raise file.error(number, f"the {side} is empty, but a pair needs both its sides.")
        yield premise, rest[0]
    if empty == 1:
        raise file.error(empty, f"{expected} is empty.")


def _unquoted(field: str) -> str:
    """Only a field that is quoted whole, as spreadsheets do. `csv` would eat other quotes too."""
    quoted = _QUOTED.fullmatch(field)
    return quoted[1].replace('""', '"') if quoted else field


def _refuse_tables(path: Path, tables: set[str], layout: str) -> None:
    if tables & {suffix.lower() for suffix in path.suffixes}:
        raise JaxratError(f"{path} is a table, but --input takes plain text, {layout}.")
