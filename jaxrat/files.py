"""Where jaxrat keeps files, and how it writes them whole or not at all."""

import atexit
import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from jaxrat.errors import JaxratError, damaged

PARTIAL_SUFFIX = ".partial"
_unfinished: set[Path] = set()


def user_path(given: str | os.PathLike) -> Path:
    """Returns a path that the user gave, with ~ expanded. Refuses a URL."""
    if re.match(r"[a-zA-Z][\w+.-]+://|(gs|s3):/", os.fspath(given)):  # Path makes // one slash.
        raise JaxratError(
            f"{os.fspath(given)} is a URL, but jaxrat takes only local paths. Use a local folder "
            "and copy it, or mount the storage."
        )
    # Path.expanduser raises on an unknown user, where the shell leaves the name as it is.
    return Path(os.path.expanduser(given))  # noqa: PTH111


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrat"


def find_data_dir(given: str | os.PathLike | None) -> Path:
    return user_path(given or os.environ.get("JAXRAT_DATA_DIR") or cache_dir() / "data")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `path` if the block ends without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    _unfinished.add(partial)
    try:
        yield partial
        if not partial.is_dir():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A full disk names no file.
        raise
    finally:
        _remove(partial)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Yields a text stream to a user's output file, which appears whole or not at all."""
    try:
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
            yield stream
    except OSError as error:
        raise JaxratError(f"Cannot write {path}: {error.strerror}.") from error


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    """Writes a user's output folder, which appears whole or not at all."""
    try:
        with replacing(path.resolve()) as partial:
            partial.mkdir(parents=True)
            for name, content in contents.items():
                (partial / name).write_bytes(content)
    except OSError as error:
        raise JaxratError(f"Cannot write {path}: {error.strerror}.") from error


def refuse_overwriting(output: Path, read: Iterable[Path]) -> None:
    """Refuses an output that is one of the `read` paths, links to one, or lies inside one."""
    places = [output, *output.resolve().parents] if output.exists() else []
    for path in filter(os.path.exists, read):
        if any(map(path.samefile, places)):
            raise JaxratError(
                f"`output` would overwrite {output}, which the command or its run reads. "
                "Choose another name."
            )


def scratch_folder(prefix: str) -> Path:
    """Creates a temporary folder, which is deleted when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    _unfinished.add(folder)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextlib.contextmanager
def removing(path: Path) -> Iterator[None]:
    """Removes the file at the end of the block, or if the command is stopped within it."""
    _unfinished.add(path)
    try:
        yield
    finally:
        _remove(path)


def remove_unfinished() -> None:
    """Deletes half-written files, for a process that will exit without unwinding its stack."""
    for partial in list(_unfinished):
        _remove(partial)


def _remove(partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    with contextlib.suppress(OSError):  # An error here would hide the one that ended the writing.
        partial.unlink()
    _unfinished.discard(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def add_checksum(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content with its checksum, to detect damage that leaves the JSON valid."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    return {**content, "sha256": digest.hexdigest()}


def verify_checksum(saved: dict[str, Any]) -> dict[str, Any]:
    """Returns the content without its checksum. Raises `ValueError` if the two do not match."""
    content = {name: value for name, value in saved.items() if name != "sha256"}
    if add_checksum(content) != saved:
        raise ValueError("its checksum is wrong")
    return content


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Reports any error in the block as damage to `path`, a file that jaxrat wrote."""
    try:
        yield path
    except FileNotFoundError as error:
        raise damaged(path, "it is missing") from error
    except PermissionError as error:
        raise JaxratError(f"Cannot read {path}: {error.strerror}.") from error
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except Exception as error:
        reason = str(error).partition("\n")[0][:120].rstrip(".")
        raise damaged(path, reason or type(error).__name__) from error
