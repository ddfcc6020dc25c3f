"""Trains one cell of `jaxrat compare`, which describes it on stdin. It is not run by hand."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path

import psutil
from absl import flags

from jaxrat import files
from launch import _command, _plugins


def _watch_parent(parent: int) -> None:
    """Ends this process when its parent ends.

    It polls, since on Windows a thread that waits on stdin blocks NumPy's import.
    """
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    files.remove_unfinished()
    os._exit(130)


def _start() -> None:
    order = json.load(sys.stdin.buffer)
    if order["cores"]:  # This must precede any library's count of the cores.
        os.sched_setaffinity(0, order["cores"])
    threading.Thread(target=_watch_parent, args=[order["parent"]], daemon=True).start()

    def main(values: flags.FlagValues) -> None:
        from jaxrat.compare.pool import finish_cell

        finish_cell(
            Path(order["folder"]), order["options"], order["split"], Path(order["data_dir"])
        )

    _command.run(__doc__, _plugins.define, main)


if __name__ == "__main__":
    _start()
