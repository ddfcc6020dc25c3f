"""One cell of `launch.compare`, which gives its order on stdin. Not for use by hand."""

import json
import os
import sys
import threading
from pathlib import Path

from absl import flags

from jaxrat import files
from launch import _command, _plugins


def _end_with_parent() -> None:
    os.read(0, 1)
    files.remove_unfinished()
    os._exit(130)


def _start() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    if order["cores"]:  # Before any library counts them.
        os.sched_setaffinity(0, order["cores"])
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def main(values: flags.FlagValues) -> None:
        from jaxrat.comparing.worker import finish

        finish(Path(order["folder"]), order["options"], order["split"], Path(order["data_dir"]))

    _command.run(__doc__, _plugins.define, main)


if __name__ == "__main__":
    _start()
