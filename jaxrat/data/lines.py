"""The one reader of text files: plain, gzipped or inside a zip archive."""

import codecs
import contextlib
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError

_UNDECODED = re.compile("[\udc80-\udcff]")


class TextFile(NamedTuple):
    """A file, or the `member` of a zip archive. An archive of one file needs no member."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    def error(self, line: int, problem: str) -> JaxratError:
        return JaxratError(f"{self}, line {line}: {problem}")

    def lines(self, *, keep_ends: bool = False) -> Iterator[tuple[int, str]]:
        """Each line with its number, from 1. The text is UTF-8, or UTF-16 with a BOM."""
        number = 0
        try:
            with self._open() as stream:
                for number, line in enumerate(stream, 1):
                    if "\0" in line:
                        raise self.error(number, "this is binary data. Give a text file.")
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self.error(number, "this is not UTF-8. Save the file as UTF-8.")
                    yield number, line if keep_ends else line.removesuffix("\n")
        except (EOFError, UnicodeError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            problem = f"the file is cut short or damaged ({error}). Fetch it again."
            raise self.error(number + 1, problem) from error
        except OSError as error:
            raise JaxratError(f"Cannot read {self}: {error.strerror or error}.") from error

    @contextlib.contextmanager
    def _open(self) -> Iterator[io.TextIOWrapper]:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            magic = stream.peek(4)
            if magic.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            elif magic.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self._member_of(archive)))
            wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", "surrogateescape")

    def _member_of(self, archive: zipfile.ZipFile) -> str:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not name.startswith("__MACOSX/")
        ]
        if self.member in names:
            return self.member
        if self.member:
            raise JaxratError(f"{self.path} holds no {self.member}. Delete it to fetch it again.")
        if len(names) != 1:
            raise JaxratError(
                f"{self.path} holds {len(names)} files ({', '.join(names[:8])}). "
                "Unpack it and name the one that you want."
            )
        return names[0]
