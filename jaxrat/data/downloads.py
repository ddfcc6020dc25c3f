"""Finds a file in the data folder, or downloads it there.

tensorflow-datasets does the download and the checksum. It retries without any time-out, on
threads that cannot be stopped, so it runs in a child process that is watched for progress.
"""

import contextlib
import queue
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from jaxrat.errors import JaxratError

PROBE_SECONDS = 6.0
STALL_SECONDS = 60.0


class Download(NamedTuple):
    url: str
    size: int | None = None
    sha256: str | None = None


def fetch(download: Download, folder: Path) -> Path:
    """The file under its upstream name in `folder`. It appears there whole or not at all."""
    path = folder / download.url.rsplit("/", 1)[-1]
    if path.exists():
        return path
    problem = probe(download.url) or _transfer(download, path)
    if problem:
        raise JaxratError(
            f"Cannot download {download.url}: {problem}. Fetch it another way and put it at "
            f"{path}, or point --data_dir or JAXRAT_DATA_DIR at a folder that has it."
        )
    return path


def probe(url: str) -> str | None:
    """Why the address cannot be fetched, or None if it can. It answers in PROBE_SECONDS."""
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
    """Downloads to `path`, or says what went wrong."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".download-", dir=path.parent)
    except OSError as error:
        return f"{path.parent} cannot be written ({error.strerror})"
    print(f"Downloading {download.url}", file=sys.stderr)
    worker = Path(__file__).with_name("tfds_worker.py")
    checksum = [str(download.size), download.sha256] if download.sha256 else []
    command = [sys.executable, "-P", str(worker), download.url, scratch.name, str(path), *checksum]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with scratch, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet) as child:
        try:
            if not _finishes(child, Path(scratch.name)):
                return f"nothing arrived for {STALL_SECONDS:g} s"
            assert child.stdout is not None
            reason = child.stdout.read().decode(errors="replace").strip()
            return None if path.exists() else reason or "the download stopped"
        finally:
            child.kill()


def _finishes(child: subprocess.Popen, scratch: Path) -> bool:
    """Waits for the child as long as its files keep growing."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = progress.SpinnerColumn(), progress.FileSizeColumn(), progress.TransferSpeedColumn()
    hidden = not terminal.is_terminal
    with progress.Progress(*columns, console=terminal, transient=True, disable=hidden) as bar:
        task = bar.add_task("download", total=None)
        size, grew_at = 0, time.monotonic()
        while child.poll() is None:
            time.sleep(0.1)
            with contextlib.suppress(FileNotFoundError):  # The child renames as it finishes.
                now = sum(file.stat().st_size for file in scratch.rglob("*"))
                if now != size:
                    size, grew_at = now, time.monotonic()
                    bar.update(task, completed=size)
            if time.monotonic() - grew_at > STALL_SECONDS:
                return False
    return True
