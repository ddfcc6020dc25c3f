"""Opens a file, a folder or data in Python as a table, for training and explaining alike."""

import itertools
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.data.io.lines import TextFile
from jaxrat.data.tables.binary import read_parquet, read_workbook
from jaxrat.data.tables.delimited import has_columns, read_delimited
from jaxrat.data.tables.folders import read_folder
from jaxrat.data.tables.json_files import read_json
from jaxrat.data.tables.table import (
    FORMATS,
    TO_CONVERT,
    Reading,
    Row,
    Table,
    format_of,
    quoted,
    table_of,
)
from jaxrat.data.tables.values import from_values
from jaxrat.errors import JaxratError

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
# fastText's label, after which its own scripts add a comma, and a line that starts or ends in one.
_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?\s*")
_FASTTEXT = re.compile(
    r'\s*__label__[^\s,;|"]+(\t[^\t]+| [^\t]+)|[^\t]+[^,;|\t][ \t]__label__\S+\s*'
)


def open_source(source: Any, name: str, reading: Reading) -> Table:
    """A path, or data in Python, as a table. The latter is called `name`, and counts from 0."""
    if isinstance(source, str | os.PathLike):
        return open_file(files.user_path(source), reading)
    if (table := from_values(name, source)) is None:
        raise JaxratError(
            f"{name} must be a path, a data frame, (texts, labels), a dict of columns, or a list "
            "of dicts or of (text, label)."
        )
    return table


def open_file(path: Path, reading: Reading) -> Table:
    """A file or folder as a table, by its name or content. Plain lines have no columns."""
    if path.is_dir():
        return read_folder(path, reading)
    if not path.exists():
        raise JaxratError(f"{path} does not exist. Give a file in one of: {', '.join(FORMATS)}.")
    path = path if path.is_file() else _copied(path)
    kind = format_of(path)
    if kind in TO_CONVERT:
        raise JaxratError(
            f"{path} is in a format that jaxrat cannot read. Save it as .xlsx or .csv."
        )
    if kind in (".xlsx", ".parquet"):
        return read_workbook(path, reading) if kind == ".xlsx" else read_parquet(path)
    kind = _format_inside(path) or kind
    file = _text_file(path, reading)
    opening = "".join(itertools.islice(filter(str.strip, file.pieces()), 3))
    if kind in (".json", ".jsonl") or (kind is None and _JSON.match(opening)):
        return read_json(file, by_lines=kind == ".jsonl")
    if _FASTTEXT.fullmatch(opening.partition("\n")[0]):
        lines = ((n, line) for n, line in file.lines() if line.strip())
        rows = (Row(n, [_LABEL.sub("", line).strip(), _LABEL.findall(line)]) for n, line in lines)
        return table_of(str(file), "line", ("text", "label"), rows)
    if kind is None and reading.sides and not has_columns(file, reading):
        return table_of(str(file), "line", (), (Row(n, [line]) for n, line in file.lines()))
    return read_delimited(file, "\t" if kind == ".tsv" else ",", reading)


def _copied(pipe: Path) -> Path:
    """A copy of a pipe, since finding the format reads it several times."""
    copy = files.scratch_folder("jaxrat-input-") / pipe.name
    with pipe.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _format_inside(path: Path) -> str | None:
    """The format of the one file in a zip archive."""
    with path.open("rb") as opened:
        if opened.read(4) != b"PK\x03\x04":
            return None
    if path.suffix.lower() != ".zip":
        raise JaxratError(f"{path} is a binary file. If it is a workbook, name it .xlsx.")
    try:
        with zipfile.ZipFile(path) as archive:
            member = TextFile(path).member_of(archive)
    except zipfile.BadZipFile as error:
        raise JaxratError(f"{path} is cut short or damaged. Fetch it again.") from error
    if format_of(member) in (".xlsx", ".parquet", *TO_CONVERT):
        raise JaxratError(f"{path} holds {member}, which is not text. Unpack it.")
    return format_of(member)


def _text_file(path: Path, reading: Reading) -> TextFile:
    if reading.encoding:
        return TextFile(path, encoding=reading.encoding)
    file = TextFile(path).detected()
    if not str(file.encoding).startswith("utf"):
        words = (word for line in file.pieces() if not line.isascii() for word in line.split())
        shown = " ".join(itertools.islice((word for word in words if not word.isascii()), 3))
        reading.note(
            f"{path} is read as {file.encoding}: {quoted(shown)}. If those letters are wrong, "
            "give `encoding`."
        )
    return file
