"""Takes runs from their folders, through training, to their conclusions."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from jaxrat.core import files
from jaxrat.core.examples import Corpus
from jaxrat.data.tables.table import counted
from jaxrat.data.tasks import load_corpus
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Summary
from jaxrat.run import black_box_sources
from jaxrat.run.finish import conclude
from jaxrat.run.folder import RunFolder
from jaxrat.run.model import Model
from jaxrat.run.resume import refuse_other_config
from jaxrat.run.start import Request, set_up
from jaxrat.run.trainer import make_trainer
from jaxrat.training import hosts
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices, hardware
from jaxrat.training.loop import Trainer, fit


class _Open(NamedTuple):
    """A run whose folder is locked and set up. Not every method has a `trainer`."""

    request: Request
    corpus: Corpus
    checkpoints: Checkpoints
    trainer: Trainer | None
    resuming: bool


def run(
    requests: Sequence[Request], corpus: Corpus | None, quiet: bool, devices: Devices
) -> list[tuple[Model, Summary]]:
    """Trains them at once. They may differ only in their seeds and their folders."""
    start, config = time.monotonic(), requests[0].config
    with contextlib.ExitStack() as folders:
        runs = []
        for request in requests:
            runs.append(folders.enter_context(_opened(request, corpus, quiet, devices)))
            corpus = runs[-1].corpus
        notes = list(_notes(requests[0], runs[0].corpus))
        with contextlib.ExitStack() as stack:
            monitors = [stack.enter_context(_monitor(each, runs, quiet)) for each in runs]
            monitors[0].name_device(hardware())
            monitors[0].note(notes)
            learners = []
            for (request, _, _, trainer, resuming), monitor in zip(runs, monitors, strict=True):
                if trainer:
                    steps = trainer.saved_steps, trainer.total_steps
                    monitor.begin(config.title, request.folder.path, *steps, resuming)
                    learners.append((trainer, monitor))
            if learners:
                fit(learners)
                monitors[0].end(time.monotonic() - start)
        return [conclude(each.request, each.corpus, each.checkpoints, notes) for each in runs]


@contextlib.contextmanager
def _opened(
    request: Request, corpus: Corpus | None, quiet: bool, devices: Devices
) -> Iterator[_Open]:
    follows = devices.hosts > 1 and not hosts.leads()
    if follows:  # It goes through the same steps, on a copy that it throws away.
        copy = files.scratch_folder("copy-of-host-0-")
        request = request._replace(folder=RunFolder(copy), audit=False)
        hosts.mirror(copy)
    config, folder = request.config, request.folder
    with folder.locked():
        if resuming := folder.config.exists():
            refuse_other_config(folder, config)
            folder.read_metrics()
        corpus = corpus or load_corpus(config.run, request.data_dir)
        embeddings = set_up(request, corpus, functools.partial(_run_here, corpus, quiet))
        checkpoints = Checkpoints(folder.checkpoints)
        for mark in {checkpoints.latest, checkpoints.best}:
            if mark:
                checkpoints.read(mark)  # Damage should stop the run now, not at its end.
        if devices.hosts > 1 and not follows:
            hosts.mirror(folder.path)
        trainer = None
        if config.learns:
            manifest, unfinished = folder.read_manifest(), folder.read_metrics() is None
            box = black_box_sources.reopened(folder, manifest, embeddings, request.function)
            manifest = manifest._replace(config=config)  # Its paths as they are spelt from here.
            trainer = make_trainer(
                manifest, corpus, embeddings, checkpoints, devices, box, unfinished
            )
        yield _Open(request, corpus, checkpoints, trainer, resuming)


def _run_here(corpus: Corpus, quiet: bool, request: Request) -> None:
    run([request], corpus, quiet, Devices(jax.local_devices()))


def _monitor(own: _Open, runs: Sequence[_Open], quiet: bool) -> Monitor:
    """Of several, each names its seed, and the first draws the bar."""
    folder, seed = own.request.folder, own.request.config.run.seed
    prefix = f"seed {seed}  " if len(runs) > 1 else ""
    history = own.checkpoints.history
    return Monitor(folder.history, folder.events, history, quiet, prefix, bar=own is runs[0])


def _notes(request: Request, corpus: Corpus) -> Iterator[str]:
    config = request.config
    if kept := [
        f"`{name}={value!r}`" for name, value in request.kept.items() if name != "black_box_classes"
    ]:
        yield (
            f"This run keeps the defaults that it began with: {' '.join(kept)}. "
            "A new `workdir` gets today's."
        )
    yield from corpus.notes
    if config.run.balance:
        yield (
            "The classes are uneven, so rare ones count as much as common ones in training and in "
            "the label, which need not be the likeliest class. `balance=False` changes that."
        )
    limit = config.run.training_words
    if long := limit and sum(example.size > limit for example in corpus.splits["train"]):
        yield (
            f"Training reads only the first {limit:,} words of {counted(long, 'long text')}, for "
            "speed. `training_words=0` reads them whole, as the final scores and explain do."
        )
    if "sample" in config.flat():
        use = "learns from" if config.learns else "is scored on"
        sample = f"a fixed sample of at most {config.method.sample:,} examples of a split"
        yield f"{config.run.method} {use} {sample}. `sample` changes that."
