"""Runs cells side by side, each in a separate process, so that none can take the others down."""

import concurrent.futures
import json
import os
import queue
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxrat.compare.outcome import Sidecar
from jaxrat.compare.plan import Cell


def run_cells(
    cells: Sequence[Cell], command: Sequence[str], split: str, data_dir: Path, jobs: int
) -> Iterator[tuple[Cell, str]]:
    """Yields each cell as it ends, with the reason if it failed.

    `command` must read its job from stdin as JSON, and end when this process does.
    """
    jobs = max(min(jobs, len(cells)), 1)
    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for cores in _shares_of_cores(jobs):
        free.put(cores)
    # Without this, JAX would take three quarters of a GPU for the first process.
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if jobs > 1 else {}

    def run(cell: Cell) -> tuple[Cell, str]:
        order = {
            "folder": str(cell.folder),
            "options": cell.options,
            "cores": (cores := free.get()),
            "split": split,
            "data_dir": str(data_dir),
            "parent": os.getpid(),
        }
        try:
            return cell, _run_process(command, json.dumps(order), Sidecar(cell.folder), sharing)
        except OSError as error:
            return cell, f"{error}."
        finally:
            free.put(cores)

    pool = concurrent.futures.ThreadPoolExecutor(jobs)
    try:
        for done in concurrent.futures.as_completed([pool.submit(run, cell) for cell in cells]):
            yield done.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _shares_of_cores(jobs: int) -> list[list[int]]:
    """Divides the cores, or each job would start a thread for every core. No cores means all."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    each = len(cores) // jobs if jobs > 1 else 0
    return [cores[job * each : (job + 1) * each] for job in range(jobs)]


def _run_process(
    command: Sequence[str], order: str, sidecar: Sidecar, environment: dict[str, str]
) -> str:
    sidecar.path.mkdir(parents=True, exist_ok=True)
    with sidecar.log.open("wb") as log:
        status = subprocess.run(
            command, input=order.encode(), stdout=log, stderr=log, env=environment | os.environ
        ).returncode
    if status < 0:
        hint = " Perhaps memory ran out: try fewer --jobs." if -status == signal.SIGKILL else ""
        return f"Its process was ended by signal {-status}.{hint}"
    if status == 0:
        return ""
    lines = sidecar.read_log() or ["Its process failed with no output."]
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return errors[-1] if errors else f"{lines[-1]} (see {sidecar.log})"
