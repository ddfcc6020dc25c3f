"""Reads lines and JSON records from plain, gzipped or archived files, without unpacking them."""

import contextlib
import functools
import gzip
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import chardet

from jaxrat.core.examples import Span
from jaxrat.errors import JaxratError

T = TypeVar("T")

_KINDS = {str: "a string", list: "a list", dict: "an object", int: "a whole number"}

LONGEST_LINE = 20_000_000  # In characters.
UNDECODED = re.compile("[\udc80-\udcff]")
_SAMPLE_BYTES = 16_000
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
# The encodings that common programs save. With all of chardet's, a few accents in cp1252 often fit
# a rare encoding better, such as cp850.
_COMMON_ENCODINGS = (
    *UNICODE,
    *("utf-16-le", "utf-16-be", "mac-roman", "cp866", "koi8-r", "koi8-u"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("iso8859-2", "iso8859-5", "iso8859-6", "iso8859-7"),
    *("cp874", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_NO_CONTENT = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")  # Matches folders and macOS's metadata.
_DAMAGE = EOFError, UnicodeError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError


class TextFile(NamedTuple):
    """A file, or the `member` of an archive. A zip archive of one file needs no member.

    Without an `encoding`, the file is read as UTF-8, or as its byte order mark says.
    """

    path: Path
    member: str | None = None
    encoding: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    def error(self, line: int, problem: str) -> JaxratError:
        return JaxratError(f"{self}, line {line}: {problem}")

    def detect_encoding(self) -> "TextFile":
        """Returns the file with a detected encoding. Refuses a mix of UTF-8 and another one."""
        encoding = encoding_of(sample := self.sample())
        lines = sample.decode(errors="surrogateescape").split("\n")[:-1]
        in_utf_8 = sum(not line.isascii() and not UNDECODED.search(line) for line in lines)
        if not encoding.startswith("utf") and 10 * in_utf_8 > len(lines):
            raise JaxratError(
                f"{self} is partly UTF-8, and partly damaged or in another encoding. Give its "
                "`encoding`. With utf-8, the first line that does not fit is named."
            )
        return self._replace(encoding=encoding)

    def sample(self) -> bytes:
        """Returns the file's first lines that are not ASCII, however late they come."""
        sample = bytearray()
        # `lines` reports a file that cannot be read, with the place.
        with contextlib.suppress(OSError, *_DAMAGE), self._open_bytes() as stream:
            for line in iter(functools.partial(stream.readline, LONGEST_LINE), b""):
                if not line.isascii() or 0 in line:  # UTF-16 pads ASCII with zeros.
                    sample += line
                    if len(sample) > _SAMPLE_BYTES:
                        break
        return bytes(sample)

    def lines(
        self, *, keep_ends: bool = False, as_written: bool = False, strict: bool = True
    ) -> Iterator[tuple[int, str]]:
        """Yields each line with its number, from 1.

        Line breaks become newlines unless `as_written`. Undecodable bytes are an error if `strict`,
        and otherwise become characters that match `UNDECODED`.
        """
        for number, line in self._numbered_pieces(as_written, strict):
            if len(line) > LONGEST_LINE:
                raise self.error(number, f"it is over {LONGEST_LINE:,} characters long.")
            yield number, line if keep_ends else line.removesuffix("\n")

    def content(self) -> bytes:
        """Returns all of the file's bytes, unpacked."""
        with self._report_errors(lambda: self), self._open_bytes() as stream:
            return stream.read()

    def pieces(self) -> Iterator[str]:
        """Yields all of the file's text, line by line. A very long line comes in parts."""
        return (piece for _, piece in self._numbered_pieces(as_written=False, strict=True))

    def _numbered_pieces(self, as_written: bool, strict: bool) -> Iterator[tuple[int, str]]:
        number = 0
        with self._report_errors(lambda: f"{self}, line {number + 1}"), self._open_bytes() as raw:
            encoding = self.encoding or encoding_of(raw.peek(4)[:4], UNICODE)
            stream = io.TextIOWrapper(raw, encoding, "surrogateescape", "" if as_written else None)
            read = functools.partial(stream.readline, LONGEST_LINE + 1)
            for number, line in enumerate(iter(read, ""), 1):
                if "\0" in line:
                    raise self.error(number, "this is binary data, and not text.")
                if strict and not line.isascii() and UNDECODED.search(line):
                    raise self.error(number, self._undecodable_message())
                yield number, line.removeprefix("\ufeff") if number == 1 else line

    @contextlib.contextmanager
    def _report_errors(self, place: Callable[[], object]) -> Iterator[None]:
        """Turns an error of reading in the block into a message that names the place."""
        try:
            yield
        except _DAMAGE as error:
            problem = f"the file is cut short or damaged ({error}). Fetch it again."
            raise JaxratError(f"{place()}: {problem}") from error
        except OSError as error:
            raise JaxratError(f"Cannot read {self}: {error.strerror or error}.") from error

    def _undecodable_message(self) -> str:
        if self.encoding:
            advice = "Correct the line, or give the file's `encoding`."
            return f"this is not {self.encoding}, or it is binary data. {advice}"
        return "this is not UTF-8. Save the file as UTF-8."

    @contextlib.contextmanager
    def _open_bytes(self) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            magic = stream.peek(4)
            if magic.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
                if self.member:
                    stream = stack.enter_context(self._open_in_tar(stream))
            elif magic.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member_of(archive)))
            elif self.member:
                raise tarfile.ReadError("it is no archive")
            yield stream

    @contextlib.contextmanager
    def _open_in_tar(self, archive: gzip.GzipFile) -> Iterator[Any]:
        """Opens the member of a .tar.gz, in whichever folder it is."""
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            named = (m for m in tar if m.isfile() and PurePosixPath(m.name).name == self.member)
            if not (member := next(named, None)):
                raise incomplete_download(self.path, self.member)
            yield tar.extractfile(member)
            archive.seek(0, io.SEEK_END)  # gzip verifies its checksum at the end.

    def member_of(self, archive: zipfile.ZipFile) -> str:
        names = [name for name in archive.namelist() if not _NO_CONTENT.search(name)]
        if self.member in names:
            return self.member
        if self.member:
            raise incomplete_download(self.path, self.member)
        if len(names) != 1:
            raise JaxratError(
                f"{self.path} holds {len(names)} files ({', '.join(names[:8])}). "
                "Unpack it and name the one that you want."
            )
        return names[0]


class Malformed(Exception):
    """Says what is wrong with one record. The reader that catches it adds the file and the line."""


def members(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the content of each file in a .tar.gz."""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name.removeprefix("./"), file.read()
            stream.read()  # gzip verifies its checksum at the end.
    except _DAMAGE as error:
        raise damaged_download(archive, error) from error


def damaged_download(download: Path, problem: object) -> JaxratError:
    advice = "Delete it to fetch it again."
    return JaxratError(f"{download} is cut short or damaged ({problem}). {advice}")


def incomplete_download(download: Path, content: object) -> JaxratError:
    return JaxratError(f"{download} holds no {content}. Delete it to fetch it again.")


def encoding_of(sample: bytes, candidates: Sequence[str] = _COMMON_ENCODINGS) -> str:
    found = chardet.detect(
        sample, include_encodings=candidates, no_match_encoding="utf-8", compat_names=False
    )
    return found["encoding"] or "utf-8"  # None stands for binary data, which `lines` refuses.


def read_records(
    source: object, lines: Iterable[tuple[int, str]], parse: Callable[[Any], T]
) -> Iterator[tuple[int, T]]:
    """Yields the number and the parsed record of each line that is not blank."""
    for number, line in lines:
        if line.strip():
            try:
                record = parse(_decode_line(line))
            except Malformed as error:
                raise JaxratError(f"{source}, line {number}: {error}") from error
            yield number, record


def field(record: Any, name: str, kind: type[T]) -> T:
    if not isinstance(record, dict):
        raise Malformed(f'expected an object with "{name}", but found {json_excerpt(record)}.')
    if name not in record:
        raise Malformed(f'"{name}" is missing.')
    if type(record[name]) is not kind:
        raise Malformed(f'"{name}" is {json_excerpt(record[name])}, but must be {_KINDS[kind]}.')
    value: T = record[name]
    return value


def numbers(values: Iterable[Any], name: str) -> list[float]:
    for value in (values := list(values)):
        if type(value) not in (int, float) or not abs(value) < 1e308:
            raise Malformed(f'"{name}" holds {json_excerpt(value)}, but must hold finite numbers.')
    return [float(value) for value in values]


def checked_span(start: Any, end: Any, length: int) -> Span:
    """Returns the span, if it lies within the text. It may be empty, as some of ERASER's are."""
    if not (type(start) is type(end) is int and 0 <= start <= end <= length):
        raise Malformed(
            f"the span from token {json_excerpt(start)} to {json_excerpt(end)} "
            f"runs backwards, or outside the "
            f"text's {length} tokens."
        )
    return start, end


def token_span(record: Any, length: int) -> Span:
    """Reads a span of tokens in ERASER's format."""
    return checked_span(field(record, "start_token", int), field(record, "end_token", int), length)


def json_excerpt(value: Any) -> str:
    """Returns a value as JSON, shortened for an error message."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def _decode_line(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too large")
        raise Malformed(f"this is not one whole JSON object ({reason}).") from error
