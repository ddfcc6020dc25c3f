"""A folder for each class with a file for each text, perhaps inside folders for the splits."""

from collections.abc import Iterator
from pathlib import Path

from jaxrat.data.lines import TextFile
from jaxrat.data.tables.formats import format_of
from jaxrat.data.tables.table import Reading, Row, Table, counted, listed, split_named, table_of
from jaxrat.errors import JaxratError

_SYSTEM = {"__macosx", "thumbs.db", "desktop.ini"}
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}


def read_folder(root: Path, reading: Reading) -> Table:
    """Its rows are in the order of the files' paths."""
    paths = [path.relative_to(root) for path in _files(root)]
    if not paths:
        raise JaxratError(f"{root} is empty.")
    tops = {path.parts[0] for path in paths if len(path.parts) > 1}
    splits = int(bool(tops) and all(map(split_named, tops)))
    if classed := [path for path in paths if len(path.parts) > 1 + splits]:
        if loose := [path for path in paths if len(path.parts) <= 1 + splits]:
            left_out = f"{counted(len(loose), 'file')} in no class's folder"
            reading.note(f"{root}: left out {left_out} ({listed(loose)}).")
        paths = classed
    if table := next(filter(format_of, paths), None):
        raise JaxratError(
            f"Each file in {root} would be one text, but {table} is a table. Give the table itself."
        )
    if not (classed or reading.sides):
        raise JaxratError(f"{root} needs a folder for each class, with a file for each text in it.")

    def rows() -> Iterator[Row]:
        for number, path in enumerate(paths):
            label = path.parts[splits] if classed else ""
            label = "" if label.casefold() in _UNLABELLED else label
            yield Row(number, [_text(root / path, reading), label, *path.parts[:splits]])

    columns = ("text", "label", "split")[: 2 + splits]
    return table_of(str(root), "file", columns, rows())._replace(places=paths)


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name.casefold() in _SYSTEM):
            yield from _files(path) if path.is_dir() else [path]


def _text(path: Path, reading: Reading) -> str:
    file = TextFile(path, encoding=reading.encoding)
    file = file if file.encoding else file.detected()
    if not (reading.encoding or str(file.encoding).startswith("utf")):
        reading.note(f"Some files are read as {file.encoding}. If that is wrong, give --encoding.")
    return "".join(file.pieces()).strip()
