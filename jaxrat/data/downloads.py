"""Finds a file in the data folder, or downloads it there."""

import hashlib
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrat import files
from jaxrat.data.text_files import TextFile
from jaxrat.errors import JaxratError

PROBE_SECONDS = 6.0
STALL_SECONDS = 60.0


class Download(NamedTuple):
    url: str
    sha256: str | None = None


def fetch(download: Download, folder: Path) -> Path:
    """Returns the file's path in `folder`. A missing file is downloaded, whole or not at all."""
    path = folder / download.url.rsplit("/", 1)[-1]
    if path.exists():
        return path
    problem = probe(download.url) or _transfer(download, path)
    if problem:
        raise JaxratError(
            f"Cannot download {download.url}: {problem}. Fetch it another way and put it at "
            f"{path}, or point `data_dir` or JAXRAT_DATA_DIR at a folder that has it."
        )
    return path


def fetch_members(archive: Download, folder: Path, members: Sequence[str]) -> list[TextFile]:
    """Returns these files of an archive, which is fetched unless `folder` has them unpacked."""
    found = [find_local(folder, Path(name).name, f"{Path(name).name}.gz", name) for name in members]
    if not any(found):
        return [TextFile(fetch(archive, folder), member) for member in members]
    if not all(found):
        raise JaxratError(
            f"{folder / members[found.index(None)]} is missing. Put it back, or remove the "
            "corpus's other files to download it."
        )
    return [TextFile(path) for path in found if path]


def find_local(folder: Path, *names: str) -> Path | None:
    """Returns the first of these files that the folder has."""
    return next((folder / name for name in names if (folder / name).is_file()), None)


def probe(url: str) -> str | None:
    """Returns why the URL cannot be fetched, or None if it can, within `PROBE_SECONDS`."""
    import requests

    silence = f"no answer in {PROBE_SECONDS:g} s"
    answers: queue.Queue[str | None] = queue.Queue()

    def ask() -> None:
        try:
            with requests.get(url, stream=True, timeout=PROBE_SECONDS) as reply:
                answers.put(None if reply.ok else f"the server answered {reply.status_code}")
        except requests.Timeout:
            answers.put(silence)
        except requests.exceptions.SSLError:
            answers.put("the secure connection failed")
        except OSError:
            answers.put("no connection")

    # A name look-up obeys no time-out, so the wait is bounded from outside.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answers.get(timeout=PROBE_SECONDS)
    except queue.Empty:
        return silence


def _transfer(download: Download, path: Path) -> str | None:
    """Downloads the file to `path`. Returns what went wrong, or None."""
    import pooch
    import requests

    def announce(reply: requests.Response, **_: object) -> None:
        if not reply.is_redirect:
            size = int(reply.headers.get("Content-Length", 0)) / 1e6
            shown_size = f" ({size:,.1f} MB)" if size else ""
            print(f"Downloading {download.url}{shown_size}", file=sys.stderr)

    get = pooch.HTTPDownloader(
        sys.stderr.isatty(), chunk_size=2**16, timeout=STALL_SECONDS, hooks={"response": announce}
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent) as arrived:  # Even a kill leaves nothing.
            get(download.url, arrived, None)
            arrived.seek(0)
            if download.sha256 not in (None, hashlib.file_digest(arrived, "sha256").hexdigest()):
                return f"what arrived does not have the SHA-256 checksum {download.sha256}"
            arrived.seek(0)
            with files.replacing(path) as partial, partial.open("wb") as file:
                shutil.copyfileobj(arrived, file)
    except requests.RequestException as error:
        return f"the transfer failed ({error})"
    except OSError as error:
        return f"{path.parent} cannot be written ({error.strerror})"
    return None
