"""The child process of `downloads.py`. It prints the reason if it fails."""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path


def main(url: str, scratch: str, destination: str, size: str = "", sha256: str = "") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides; this process tidies up.
    threading.Thread(target=_exit_with_parent, args=[scratch], daemon=True).start()

    from tensorflow_datasets.core import download, units
    from tensorflow_datasets.core.download import checksums, download_manager

    expected = {url: checksums.UrlInfo(units.Size(size), sha256, None)} if sha256 else {}
    try:
        manager = download.DownloadManager(download_dir=scratch, url_infos=expected)
        Path(manager.download(url)).replace(destination)
    except download_manager.NonMatchingChecksumError:
        print(f"what arrived does not have the expected SHA-256 checksum, {sha256}")
    except Exception as error:
        print(f"the transfer failed ({error})")


def _exit_with_parent(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe closes.
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
