"""Reads a .tar.gz without unpacking it."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxrat.errors import JaxratError


def members(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content."""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name.removeprefix("./"), file.read()
            stream.read()  # The checksum comes last.
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise JaxratError(
            f"{archive} is cut short or damaged ({error}). Delete it to fetch it again."
        ) from error
