"""Runs cells side by side, each in a separate process, so that none can take the others down."""

import concurrent.futures
import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrat.api import train
from jaxrat.compare.outcome import Clock, Sidecar, outcome_of
from jaxrat.compare.plan import Cell
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.run.load import LoadedRun
from jaxrat.training.devices import hardware

_SECONDS_PER_TICK = 2.0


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


def finish_cell(folder: Path, options: Mapping[str, Any], split: str, data_dir: Path) -> None:
    """Trains what is left of a cell and saves its outcome. This runs in the cell's process."""
    sidecar = Sidecar(folder)
    if sidecar.run.read_metrics() is None:
        with _timing(sidecar):
            train(workdir=folder, data_dir=data_dir, audit=False, **options)
    function = options["black_box"] if is_function(options.get("black_box")) else None
    sidecar.write_outcome(split, outcome_of(LoadedRun(sidecar.run, function), split, data_dir))


def _shares_of_cores(jobs: int) -> list[list[int]]:
    """Divides the CPU cores among the jobs. An empty list lets a job use every core.

    Without this, each job would start a thread for every core.
    """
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


@contextlib.contextmanager
def _timing(sidecar: Sidecar) -> Iterator[None]:
    """Saves the time as it passes, so that a run which is killed and resumed is charged in full."""
    before = sidecar.read_clock() if sidecar.run.config.exists() else Clock(0.0, "")
    if before is None:
        yield
        return
    # On a CPU, at most the process's CPU time counts, so that waiting for a core is free.
    on_cpu = jax.default_backend() == "cpu"
    clocks = [time.monotonic, time.process_time] if on_cpu else [time.monotonic]
    starts, device, done = {clock: clock() for clock in clocks}, hardware(), threading.Event()

    def tick() -> None:
        stopped = False
        while not stopped:
            stopped = done.wait(_SECONDS_PER_TICK)
            elapsed = min(clock() - start for clock, start in starts.items())
            sidecar.write_clock(Clock(before.seconds + elapsed, device))

    sidecar.write_clock(before._replace(hardware=device))
    (ticking := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        ticking.join()
