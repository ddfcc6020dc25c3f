"""How the benchmarks take their times and their peaks of memory."""

import concurrent.futures
import importlib.util
import multiprocessing
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jaxrat.errors import JaxratError

T = TypeVar("T")


def race(
    contenders: Mapping[str, Callable[[int], int]], rounds: int, steps: int
) -> dict[str, float]:
    """What each counts a second, after a warm-up. They take turns, so a busy machine slows all."""
    for contender in contenders.values():
        contender(min(steps, 5))
    counts, seconds = dict.fromkeys(contenders, 0), dict.fromkeys(contenders, 0.0)
    for number in range(1, rounds + 1):
        speeds = []
        for name, contender in contenders.items():
            time.sleep(0.2)  # PyTorch's threads spin for a while after their work.
            start = time.perf_counter()
            count = contender(steps)
            elapsed = time.perf_counter() - start
            counts[name] += count
            seconds[name] += elapsed
            speeds.append(f"{name} {count / elapsed:,.0f}")
        print(f"round {number}, a second: {', '.join(speeds)}", file=sys.stderr)
    return {name: counts[name] / seconds[name] for name in contenders}


def alone(function: Callable[..., T], *arguments: Any) -> T:
    """Its result, from a fresh process."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_command(command: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak GB of one of jaxrat's commands, in a fresh process."""
    return alone(_run_command, command, *arguments)  # A child's peak starts at its parent's size.


def _run_command(command: str, *arguments: str) -> tuple[float, float]:
    start, line = time.monotonic(), [sys.executable, "-m", f"launch.{command}", *arguments]
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise JaxratError(done.stdout)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return time.monotonic() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def peak_gb() -> float:
    """Of this process. On Linux, `getrusage` would count its parent's too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e9


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise JaxratError('The baseline needs PyTorch. In the clone: pip install ".[benchmark]"')
