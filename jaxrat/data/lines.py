"""Reads a text file by lines: plain, gzipped or inside a zip archive."""

import codecs
import contextlib
import functools
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError

LONGEST_LINE = 20_000_000  # In characters.
_UNDECODED = re.compile("[\udc80-\udcff]")
_BOMS = {
    "utf-8-sig": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class TextFile(NamedTuple):
    """A file, or the `member` of a zip archive. An archive of one file needs no member.

    Without an `encoding`, it is UTF-8, or what its BOM says. It may be Windows-1252 too if there is
    someone to tell, with the number of the first such line.
    """

    path: Path
    member: str | None = None
    encoding: str | None = None
    on_windows_1252: Callable[[int], None] | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    def error(self, line: int, problem: str) -> JaxratError:
        return JaxratError(f"{self}, line {line}: {problem}")

    def lines(
        self, *, keep_ends: bool = False, as_written: bool = False
    ) -> Iterator[tuple[int, str]]:
        """Each line, numbered from 1. Unless `as_written`, each break is a newline."""
        number, firsts = 0, dict[str, int]()
        try:
            with self._open() as stream:
                stream.reconfigure(newline="" if as_written else None)
                read = functools.partial(stream.readline, LONGEST_LINE + 1)
                for number, line in enumerate(iter(read, ""), 1):
                    if "\0" in line:
                        raise self.error(
                            number,
                            "this is binary data, or UTF-16 without a BOM. Give text in UTF-8.",
                        )
                    if len(line) > LONGEST_LINE:
                        raise self.error(number, f"it is over {LONGEST_LINE:,} characters long.")
                    if not line.isascii():
                        line = self._decoded(line, number, stream.encoding, firsts)
                    yield number, line if keep_ends else line.removesuffix("\n")
        except (EOFError, UnicodeError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            problem = f"the file is cut short or damaged ({error}). Fetch it again."
            raise self.error(number + 1, problem) from error
        except OSError as error:
            raise JaxratError(f"Cannot read {self}: {error.strerror or error}.") from error

    def _decoded(self, line: str, number: int, encoding: str, firsts: dict[str, int]) -> str:
        """`firsts` gathers the first line in each encoding."""
        if not _UNDECODED.search(line):
            firsts.setdefault("UTF-8", number)
        elif self.encoding:
            raise self.error(number, f"this is not {self.encoding}. Check --encoding.")
        elif not self.on_windows_1252 or encoding != "utf-8":
            raise self.error(number, "this is not UTF-8. Save the file as UTF-8.")
        else:
            try:
                line = line.encode(errors="surrogateescape").decode("cp1252")
            except UnicodeError:
                raise self.error(
                    number,
                    "this is neither UTF-8 nor Windows-1252. If it is not binary data, give its "
                    "--encoding.",
                ) from None
            if firsts.setdefault("Windows-1252", number) == number:
                self.on_windows_1252(number)
        if len(firsts) > 1:
            both = " and ".join(f"line {first} is {name}" for name, first in firsts.items())
            raise self.error(number, f"{both}. Save the whole file as UTF-8, or give --encoding.")
        return line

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
            marked = (name for name, marks in _BOMS.items() if stream.peek(4).startswith(marks))
            yield io.TextIOWrapper(
                stream, next(marked, self.encoding or "utf-8"), "surrogateescape"
            )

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
