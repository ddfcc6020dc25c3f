"""Shows a run as it goes: a progress bar, `history.jsonl` and TensorBoard events."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from rich import progress

from jaxrat import files
from jaxrat.config.settings import as_flags
from jaxrat.report.terminal import make_console
from jaxrat.report.text import inert

Record = dict[str, Any]


class Monitor:
    """Observes a run. It rewrites its files from `history`, so that resuming repeats no epoch."""

    def __init__(
        self,
        history_file: Path,
        events: Path,
        history: list[Record],
        quiet: bool,
        prefix: str = "",
        bar: bool = True,
    ) -> None:
        self._prefix = prefix
        self._history_file, self._events, self._history = history_file, events, list(history)
        self._console = make_console(stderr=True)
        self._console.quiet = quiet
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=quiet or not bar or not (self._console.is_terminal or self._console.is_jupyter),
        )

    def __enter__(self) -> Self:
        with _hide_module("torch"):  # tensorboardX would load all 450 MB for a type hint.
            from tensorboardX.event_file_writer import EventsWriter

        self._events.mkdir(exist_ok=True)
        for old in self._events.glob("events.out.tfevents.*"):
            old.unlink()
        self._writer = EventsWriter(str(self._events / "events"))
        self._write(self._history)
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()
        self._writer.close()

    def begin(self, title: str, workdir: Path, step: int, total: int, resuming: bool) -> None:
        title, where = inert(title), inert(str(workdir))
        if resuming:
            self._console.print(f"Resuming from step {step} of {total}: {title}, in {where}")
        else:
            self._console.print(f"Training {title} for {total} steps, in {where}")
        self._task = self._bar.add_task("compiling", total=total, completed=step)
        self._bar.start()

    def introduce(self, device: str, notes: Iterable[str]) -> None:
        self._console.print(f"Running on {device}")
        for note in notes:
            self._console.print(f"Note: {inert(as_flags(note))}")

    def end(self, seconds: float) -> None:
        self._bar.stop()
        self._console.print(f"Training took {seconds:.0f} s. Scoring the model.")

    def on_steps(self, step: int, means: dict[str, float]) -> None:
        status = _status(means, self._history[-1]["dev"] if self._history else {})
        if not self._history and "selection" in means:
            status += f"  selection in training {means['selection']:.1%}"
        self._bar.update(self._task, completed=step, description=status)

    def on_epoch(self, record: Record) -> None:
        self._history.append(record)
        self._write([record])
        status = _status(record["train"], record["dev"])
        stage = "" if record["stage"] == "train" else f"{record['stage']} "
        self._console.print(f"{self._prefix}{stage}epoch {record['epoch']:>2}  {status}")

    def _write(self, new: list[Record]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        files.write_text(self._history_file, "".join(json.dumps(r) + "\n" for r in self._history))
        for record in new:
            for split in ("train", "dev"):
                for name, value in record[split].items():
                    summary = scalar(f"{split}/{name}", value)
                    event = Event(wall_time=time.time(), step=record["step"], summary=summary)
                    self._writer.write_event(event)
        self._writer.flush()


@contextlib.contextmanager
def _hide_module(module: str) -> Iterator[None]:
    """Makes a module that has not been imported look absent."""
    modules: dict[str, Any] = sys.modules
    was_there = module in modules
    modules.setdefault(module, None)
    try:
        yield
    finally:
        if not was_there:
            del modules[module]


def _status(train: dict[str, float], dev: dict[str, float]) -> str:
    parts = [f"loss {train.get('loss', train['objective']):.3f}"]
    if "balanced_accuracy" in dev:
        parts.append(f"dev balanced accuracy {dev['balanced_accuracy']:.1%}")
    elif "accuracy" in dev:
        parts.append(f"dev accuracy {dev['accuracy']:.1%}")
    elif "macro_f1" in dev:
        parts.append(f"dev macro F1 {dev['macro_f1']:.1%}")
    elif "mse" in dev:
        parts.append(f"dev MSE {dev['mse']:.4f}")
    if "selected" in dev:
        parts.append(f"selected {dev['selected']:.1%}")
    return "  ".join(parts)
