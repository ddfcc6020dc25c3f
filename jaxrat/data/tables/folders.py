"""A folder for each class with a file for each text, perhaps inside folders for the splits."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxrat.data.io.lines import TextFile, encoding_of
from jaxrat.data.tables.table import (
    Reading,
    Row,
    Table,
    counted,
    format_of,
    listed,
    split_named,
    table_of,
)
from jaxrat.errors import JaxratError

_SYSTEM = {"__macosx", "thumbs.db", "desktop.ini"}
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}
_SAMPLED_FILES = 100


def read_folder(root: Path, reading: Reading) -> Table:
    """A folder as a table, with a row for each file in the order of their paths."""
    paths = [path.relative_to(root) for path in _files(root)]
    if not paths:
        raise JaxratError(f"{root} is empty.")
    tops = _splits(paths)
    if others := sorted({path.parts[0] for path in paths if tops and path.parts[1:]} - set(tops)):
        reading.note(f"{root}: left out the folders of no split ({listed(others)}).")
        paths = [path for path in paths if path.parts[0] not in others]
    splits = int(bool(tops))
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
        texts = _texts([root / path for path in paths], reading)
        for number, (path, text) in enumerate(zip(paths, texts, strict=True)):
            label = path.parts[splits] if classed else ""
            label = "" if label.casefold() in _UNLABELLED else label
            cells = [text, label, *(tops.get(top, "") for top in path.parts[:splits])]
            yield Row(number, cells, {"file": path.as_posix()})

    columns = ("text", "label", "split")[: 2 + splits]
    return table_of(str(root), "file", columns, rows())._replace(places=paths)


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name.casefold() in _SYSTEM):
            yield from _files(path) if path.is_dir() else [path]


def _splits(paths: Sequence[Path]) -> dict[str, str]:
    """The split of each top folder that is one: `train`, or `news-train` if it holds classes."""
    tops = {path.parts[0] for path in paths if len(path.parts) > 1}
    deep = {path.parts[0] for path in paths if len(path.parts) > 2}
    named = {top: split for top in tops if (split := split_named(re.split(r"[-_. ]", top)[-1]))}
    if all(map(split_named, tops)):
        return named
    named = {top: split for top, split in named.items() if top in deep}
    return named if len(set(named.values())) > 1 else {}


def _texts(paths: Sequence[Path], reading: Reading) -> Iterator[str]:
    """Each file's text. All that are not Unicode share an encoding, as one file says little."""

    @functools.cache
    def legacy() -> str:
        samples = (TextFile(path).sample() for path in paths)
        others = (sample for sample in samples if not encoding_of(sample).startswith("utf"))
        found = encoding_of(b"\n".join(itertools.islice(others, _SAMPLED_FILES)))
        reading.note(f"Some files are read as {found}. If that is wrong, give `encoding`.")
        return found

    for path in paths:
        encoding = reading.encoding or str(TextFile(path).detected().encoding)
        encoding = encoding if reading.encoding or encoding.startswith("utf") else legacy()
        yield "".join(TextFile(path, encoding=encoding).pieces()).strip()
