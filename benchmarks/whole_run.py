"""Where the time of a default run goes, with a cold and then a warm compilation cache.

    python -m benchmarks.whole_run [--task=sst]

It also times `explain` on the run's test texts.
"""

import collections
import contextlib
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from absl import flags

from benchmarks import timing
from launch import _command

_PARTS = ("steps", "compiling", "dev, each epoch", "checkpoints", "final scores", "the rest", "all")


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("task", "sst", "As in jaxrat train.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    print(f"| Seconds | {' | '.join(_PARTS)} | Texts explained a second |\n{'|---' * 9}|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/compiled"
        for cache in ("cold", "warm"):
            seconds, speed = timing.alone(_run, values.task, values.data_dir, f"{folder}/{cache}")
            cells = (f"{seconds[part]:.1f}" for part in _PARTS)
            print(f"| {cache} | {' | '.join(cells)} | {speed:,.0f} |", flush=True)


def _run(task: str, data_dir: str | None, workdir: str) -> tuple[dict[str, float], float]:
    start = time.perf_counter()

    import jaxrat
    from jaxrat.run.load import load_run

    for library in ("orbax.checkpoint.experimental.v1", "sklearn.linear_model", "sklearn.metrics"):
        importlib.import_module(library)  # Imports count among the rest, whoever needs them first.
    with _stopwatch() as seconds:
        model = jaxrat.train(task=task, data_dir=data_dir, workdir=workdir, audit=False, quiet=True)
    found = dict(seconds, all=time.perf_counter() - start)
    found["the rest"] = 2 * found["all"] - sum(found.values())
    texts = [e.text for e in load_run(workdir).corpus(data_dir).splits["test"]]
    [speed] = timing.race({"texts": lambda _: len(model.explain(texts))}, 2, 1).values()
    return found, speed


@contextlib.contextmanager
def _stopwatch() -> Iterator[dict[str, float]]:
    """Each part's own time, without that of the parts inside it."""
    import jax

    from jaxrat.run.load import LoadedRun
    from jaxrat.training import checkpoints, loop, validation

    seconds: dict[str, float] = collections.defaultdict(float)

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(*arguments: Any, **options: Any) -> Any:
            start, before = time.perf_counter(), sum(seconds.values())
            result = function(*arguments, **options)
            inside = sum(seconds.values()) - before
            seconds[part] += time.perf_counter() - start - inside
            return result

        return wrapped

    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        """Tracing, lowering and compiling. An event replaces those that were nested in it."""
        if event.startswith("/jax/core/compile/"):
            while spans and spans[-1][0] >= start_time:
                seconds["compiling"] -= spans[-1][1] - spans.pop()[0]
            spans.append((start_time, end_time))
            seconds["compiling"] += end_time - start_time

    jax.monitoring.register_event_time_span_listener(note)
    with contextlib.ExitStack() as stack:
        for part, owner, name in (
            ("steps", loop, "_run_epoch"),
            ("dev, each epoch", validation.Validator, "validate"),
            ("checkpoints", checkpoints.Checkpoints, "save"),
            ("final scores", LoadedRun, "predict"),
            ("final scores", LoadedRun, "score"),
        ):
            stack.enter_context(mock.patch.object(owner, name, timed(part, getattr(owner, name))))
        yield seconds


if __name__ == "__main__":
    _command.run(__doc__, define, main)
