"""Finishes one cell, in a process of its own: trains what is left, and saves the outcome."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrat.api import train
from jaxrat.compare.outcome import Clock, Sidecar, outcome_of
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.run.load import LoadedRun
from jaxrat.training.devices import hardware

_SECONDS_PER_TICK = 2.0


def finish(folder: Path, options: Mapping[str, Any], split: str, data_dir: Path) -> None:
    sidecar = Sidecar(folder)
    if sidecar.run.read_metrics() is None:
        with _timed(sidecar):
            train(workdir=folder, data_dir=data_dir, audit=False, **options)
    function = options["black_box"] if is_function(options.get("black_box")) else None
    sidecar.write_outcome(split, outcome_of(LoadedRun(sidecar.run, function), split, data_dir))


@contextlib.contextmanager
def _timed(sidecar: Sidecar) -> Iterator[None]:
    """Saves the time as it goes, so that a run which is killed and resumed is charged in full."""
    before = sidecar.read_clock() if sidecar.run.config.exists() else Clock(0.0, "")
    if before is None:
        yield
        return
    # On a CPU, no more than the process's own time counts, so that waiting its turn is free.
    clocks = [time.monotonic] + [time.process_time] * (jax.default_backend() == "cpu")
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
