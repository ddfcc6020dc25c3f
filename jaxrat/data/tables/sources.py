"""Opens a file, a folder or data in Python as a table, for training and explaining alike."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from jaxrat import files
from jaxrat.data.tables.delimited import has_columns, read_delimited
from jaxrat.data.tables.header import table_under_header
from jaxrat.data.tables.table import (
    FORMATS,
    SAMPLE_ROWS,
    TO_CONVERT,
    UNSAVED,
    ReadOptions,
    Row,
    Table,
    excerpt,
    format_count,
    format_list,
    format_of,
    make_table,
    parse_split,
)
from jaxrat.data.tables.values import from_records, from_values, read_json_table, with_class_names
from jaxrat.data.text_files import TextFile, encoding_of
from jaxrat.errors import JaxratError

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
# A fastText label, with the comma that its scripts add, and a line that starts or ends in a label.
_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?\s*")
_FASTTEXT = re.compile(
    r'\s*__label__[^\s,;|"]+(\t[^\t]+| [^\t]+)|[^\t]+[^,;|\t][ \t]__label__\S+\s*'
)
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_UNLABELLED_FOLDERS = {"unsup", "unlabeled", "unlabelled"}
_SAMPLED_FILES = 100


def open_source(source: Any, name: str, reading: ReadOptions) -> Table:
    """Opens a path or Python data as a table. Data is called `name`, and its rows count from 0."""
    if isinstance(source, str | os.PathLike):
        return open_file(files.user_path(source), reading)
    if (table := from_values(name, source)) is None:
        raise JaxratError(
            f"{name} must be a path, a data frame, (texts, labels), a dict of columns, or a list "
            "of dicts or of (text, label)."
        )
    return table


def open_file(path: Path, reading: ReadOptions) -> Table:
    """Opens a file or a folder as a table, by its name or content. Plain lines have no columns."""
    if path.is_dir():
        return read_folder(path, reading)
    if not path.exists():
        raise JaxratError(f"{path} does not exist. Give a file in one of: {', '.join(FORMATS)}.")
    path = path if path.is_file() else _copy_pipe(path)
    kind = format_of(path)
    if kind in TO_CONVERT:
        raise JaxratError(
            f"{path} is in a format that jaxrat cannot read. Save it as .xlsx or .csv."
        )
    if kind in (".xlsx", ".parquet"):
        return read_workbook(path, reading) if kind == ".xlsx" else read_parquet(path)
    kind = _format_in_zip(path) or kind
    file = open_text(path, reading)
    opening = "".join(itertools.islice(filter(str.strip, file.pieces()), 3))
    if kind in (".json", ".jsonl") or (kind is None and _JSON.match(opening)):
        return read_json_table(file, by_lines=kind == ".jsonl")
    if _FASTTEXT.fullmatch(opening.partition("\n")[0]):
        lines = ((n, line) for n, line in file.lines() if line.strip())
        rows = (Row(n, [_LABEL.sub("", line).strip(), _LABEL.findall(line)]) for n, line in lines)
        return make_table(str(file), "line", ("text", "label"), rows)
    if kind is None and reading.sides and not has_columns(file, reading):
        return make_table(str(file), "line", (), (Row(n, [line]) for n, line in file.lines()))
    return read_delimited(file, "\t" if kind == ".tsv" else ",", reading)


def _copy_pipe(pipe: Path) -> Path:
    """Copies a pipe to a file, since finding the format reads it several times."""
    copy = files.scratch_folder("jaxrat-input-") / pipe.name
    with pipe.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _format_in_zip(path: Path) -> str | None:
    """Returns the format of the one file in a zip archive, or None for any other file."""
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


def open_text(path: Path, reading: ReadOptions) -> TextFile:
    if reading.encoding:
        return TextFile(path, encoding=reading.encoding)
    file = TextFile(path).detect_encoding()
    if not str(file.encoding).startswith("utf"):
        words = (word for line in file.pieces() if not line.isascii() for word in line.split())
        shown = " ".join(itertools.islice((word for word in words if not word.isascii()), 3))
        reading.note(
            f"{path} is read as {file.encoding}: {excerpt(shown)}. If those letters are wrong, "
            "give `encoding`."
        )
    return file


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    def records() -> Iterator[dict[str, Any]]:
        with _report_damage(path, "Parquet"), parquet.ParquetFile(path, buffer_size=2**20) as file:
            for batch in file.iter_batches(batch_size=SAMPLE_ROWS):
                yield from batch.to_pylist()

    with _report_damage(path, "Parquet"):
        table = from_records(str(path), "row", enumerate(records(), 1))
        return with_class_names(table, parquet.read_schema(path).metadata)


def read_workbook(path: Path, reading: ReadOptions) -> Table:
    """Reads one sheet as a table. A formula counts as the value that was saved with it."""
    return table_under_header(str(path), "row", _sheet_rows(path, reading), reading)


def _sheet_rows(path: Path, reading: ReadOptions) -> Iterator[Row]:
    from openpyxl.cell.read_only import EMPTY_CELL

    with _report_damage(path, "xlsx"), path.open("rb") as file, path.open("rb") as again:
        sheet = _choose_sheet(path, _load_sheets(file, data_only=True), reading.sheet)
        # openpyxl reads either values or formulas, so a second, lazy pass finds the formulas.
        formulas = enumerate(_formula_rows(again, sheet.title), 1)
        for number, cells in enumerate(sheet.iter_rows(), 1):
            values = [_unescape(cell.value) for cell in cells]
            # A formula whose saved value is an empty text has the type "str".
            if unsure := [
                place
                for place, cell in enumerate(cells)
                if cell.value is None and cell is not EMPTY_CELL and cell.data_type != "str"
            ]:
                written = next(row for at, row in formulas if at == number)
                for place in (place for place in unsure if written[place] is not None):
                    values[place] = UNSAVED
                    reading.note(f"{path} has formulas whose values were not saved.")
            yield Row(number, values or [None])


def _load_sheets(file: BinaryIO, data_only: bool) -> list[Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles.
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs save wrong dimensions.
    return list(book.worksheets)


def _formula_rows(file: BinaryIO, title: str) -> Iterator[Sequence[Any]]:
    [sheet] = (sheet for sheet in _load_sheets(file, data_only=False) if sheet.title == title)
    yield from sheet.iter_rows(values_only=True)


def _choose_sheet(path: Path, sheets: Sequence[Any], wanted: str | None) -> Any:
    if wanted is None:
        found = [s for s in sheets if any(itertools.chain.from_iterable(s.values))]
        found = [s for s in found if s.sheet_state == "visible"] or found or list(sheets[:1])
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    if len(found) != 1:
        problem = "several sheets" if found else f"no sheet {wanted!r}"
        titles = format_list((repr(sheet.title) for sheet in found or sheets), 20)
        raise JaxratError(f"{path} has {problem}. Give `sheet` as one of: {titles}.")
    return found[0]


def _unescape(cell: Any) -> Any:
    """Restores the carriage returns that Excel writes as _x000D_."""
    return cell.replace("_x000D_", "\r") if isinstance(cell, str) else cell


@contextlib.contextmanager
def _report_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (JaxratError, PermissionError, MemoryError):
        raise
    except Exception as error:  # These libraries' errors have no common base.
        raise JaxratError(f"{path} is not a whole {kind} file. Save it again.") from error


def read_folder(root: Path, reading: ReadOptions) -> Table:
    """Reads a folder with a subfolder for each class, perhaps inside one for each split.

    Each file is one text, and the rows are in the order of the files' paths.
    """
    paths = [path.relative_to(root) for path in _walk_files(root)]
    if not paths:
        raise JaxratError(f"{root} is empty.")
    tops = _split_folders(paths)
    if others := sorted({path.parts[0] for path in paths if tops and path.parts[1:]} - set(tops)):
        reading.note(f"{root}: left out the folders of no split ({format_list(others)}).")
        paths = [path for path in paths if path.parts[0] not in others]
    splits = int(bool(tops))
    if classed := [path for path in paths if len(path.parts) > 1 + splits]:
        if loose := [path for path in paths if len(path.parts) <= 1 + splits]:
            left_out = f"{format_count(len(loose), 'file')} in no class's folder"
            reading.note(f"{root}: left out {left_out} ({format_list(loose)}).")
        paths = classed
    if table := next(filter(format_of, paths), None):
        raise JaxratError(
            f"Each file in {root} would be one text, but {table} is a table. Give the table itself."
        )
    if not (classed or reading.sides):
        raise JaxratError(f"{root} needs a folder for each class, with a file for each text in it.")

    def rows() -> Iterator[Row]:
        texts = _read_texts([root / path for path in paths], reading)
        for number, (path, text) in enumerate(zip(paths, texts, strict=True)):
            label = path.parts[splits] if classed else ""
            label = "" if label.casefold() in _UNLABELLED_FOLDERS else label
            cells = [text, label, *(tops.get(top, "") for top in path.parts[:splits])]
            yield Row(number, cells, {"file": path.as_posix()})

    columns = ("text", "label", "split")[: 2 + splits]
    return make_table(str(root), "file", columns, rows())._replace(places=paths)


def _walk_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name.casefold() in _SYSTEM_FILES):
            yield from _walk_files(path) if path.is_dir() else [path]


def _split_folders(paths: Sequence[Path]) -> dict[str, str]:
    """Returns the split that each top folder names: `train`, or `news-train` above classes."""
    tops = {path.parts[0] for path in paths if len(path.parts) > 1}
    deep = {path.parts[0] for path in paths if len(path.parts) > 2}
    named = {top: split for top in tops if (split := parse_split(re.split(r"[-_. ]", top)[-1]))}
    if all(map(parse_split, tops)):
        return named
    named = {top: split for top, split in named.items() if top in deep}
    return named if len(set(named.values())) > 1 else {}


def _read_texts(paths: Sequence[Path], reading: ReadOptions) -> Iterator[str]:
    """Yields each file's text. Non-Unicode files share one detected encoding, as each is short."""

    @functools.cache
    def legacy_encoding() -> str:
        samples = (TextFile(path).sample() for path in paths)
        others = (sample for sample in samples if not encoding_of(sample).startswith("utf"))
        found = encoding_of(b"\n".join(itertools.islice(others, _SAMPLED_FILES)))
        reading.note(f"Some files are read as {found}. If that is wrong, give `encoding`.")
        return found

    for path in paths:
        encoding = reading.encoding or str(TextFile(path).detect_encoding().encoding)
        encoding = encoding if reading.encoding or encoding.startswith("utf") else legacy_encoding()
        yield "".join(TextFile(path, encoding=encoding).pieces()).strip()
