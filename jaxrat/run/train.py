"""Takes runs from their folders, through training, to their scores and reports."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import jax

from jaxrat import files
from jaxrat.config.presets import ENGLISH, MULTILINGUAL, prefers_linear
from jaxrat.config.settings import Config, has_linear_recipe
from jaxrat.core.examples import SPLITS, Corpus
from jaxrat.data.tables.table import format_count
from jaxrat.data.tasks import load_corpus
from jaxrat.errors import Diverged
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Summary
from jaxrat.report.terminal import make_console
from jaxrat.run import black_box_sources
from jaxrat.run.finish import finish
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import LoadedRun
from jaxrat.run.model import Model
from jaxrat.run.resume import refuse_conflicts
from jaxrat.run.start import Request, set_up
from jaxrat.run.trainer import make_trainer
from jaxrat.training import hosts
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices, hardware
from jaxrat.training.loop import Trainer, Unobserved, fit

Finished = tuple[Model, Summary]


def run(
    requests: Sequence[Request], corpus: Corpus | None, quiet: bool, devices: Devices
) -> list[Finished | Diverged]:
    """Trains and finishes the runs together. They may differ only in their seeds and folders.

    If only some diverge, each of those gives its error in place of a result.
    """
    start, config = time.monotonic(), requests[0].config
    with contextlib.ExitStack() as folders:
        runs = []
        for asked in requests:
            request = folders.enter_context(_locked(asked, devices))
            resuming = request.folder.config.exists()
            corpus, trainer = _prepared(request, corpus, quiet, devices)
            runs.append((request, trainer, resuming))
        assert corpus
        notes = list(_notes(config, corpus))
        with contextlib.ExitStack() as stack:
            monitors = [
                stack.enter_context(_monitor(request, quiet, len(runs) > 1, bar=place == 0))
                for place, (request, _, _) in enumerate(runs)
            ]
            monitors[0].introduce(hardware(), notes)
            learners = []
            for (request, trainer, resuming), monitor in zip(runs, monitors, strict=True):
                if trainer:
                    steps = trainer.saved_steps, trainer.total_steps
                    monitor.begin(config.title, request.folder.path, *steps, resuming)
                    learners.append((trainer, monitor))
            if learners:
                fit(learners)
                monitors[0].end(time.monotonic() - start)
        return [
            (trainer and trainer.failure) or finish(request, corpus, notes)
            for request, trainer, _ in runs
        ]


def train_only(request: Request, corpus: Corpus) -> Model:
    """Trains one run, without its scores, audit or report."""
    with request.folder.locked():
        if trainer := _prepared(request, corpus, True, Devices(jax.local_devices()))[1]:
            fit([(trainer, Unobserved())])
        return Model(LoadedRun(request.folder))


@contextlib.contextmanager
def _locked(request: Request, devices: Devices) -> Iterator[Request]:
    """Locks the run's folder. Any host but the first gets a copy, which it throws away."""
    if devices.hosts > 1 and not hosts.leads():
        copy = files.scratch_folder("copy-of-host-0-")
        request = request._replace(folder=RunFolder(copy), audit=False)
        hosts.mirror(copy)
    with request.folder.locked():
        yield request


def _prepared(
    request: Request, corpus: Corpus | None, quiet: bool, devices: Devices
) -> tuple[Corpus, Trainer | None]:
    """Sets the folder up, or checks it. A method that learns nothing has no trainer."""
    config, folder = request.config, request.folder
    if folder.config.exists():
        refuse_conflicts(folder.path, folder.read_manifest(), config.flat())
    unfinished = folder.read_metrics() is None
    corpus = corpus or load_corpus(config.run, request.data_dir)
    here = Devices(jax.local_devices())
    embeddings = set_up(request, corpus, lambda other: run([other], corpus, quiet, here))
    checkpoints = Checkpoints(folder.checkpoints)
    for mark in filter(None, {checkpoints.latest, checkpoints.best}):
        checkpoints.read(mark)  # Damage should stop the run now, not at its end.
    if devices.hosts > 1 and hosts.leads():
        hosts.mirror(folder.path)
    if not config.learns:
        return corpus, None
    manifest = folder.read_manifest()
    box = black_box_sources.reopened(folder, manifest, embeddings, request.function)
    if box and unfinished and not quiet:
        make_console(stderr=True).print("Asking the black box about the examples. It may be slow.")
    manifest = manifest._replace(config=config)  # Its paths as they are spelt from here.
    return corpus, make_trainer(manifest, corpus, embeddings, checkpoints, devices, box, unfinished)


def _monitor(request: Request, quiet: bool, several: bool, bar: bool) -> Monitor:
    folder, prefix = request.folder, f"seed {request.config.run.seed}  " * several
    history = Checkpoints(folder.checkpoints).history
    return Monitor(folder.history, folder.events, history, quiet, prefix, bar)


def _notes(config: Config, corpus: Corpus) -> Iterator[str]:
    yield from corpus.notes
    yield from _of_recipe(config, corpus)
    if config.run.balance:
        evened = (
            " They also count as much as common ones in training." if config.run.balanced else ""
        )
        yield (
            f"The classes are uneven, so dev may lower the rare ones' thresholds.{evened} "
            "`balance=False` changes that."
        )
    limit = config.run.training_words
    if long := limit and sum(example.size > limit for example in corpus.splits["train"]):
        yield (
            f"Training reads only the first {limit:,} words of "
            f"{format_count(long, 'long text')}, for "
            "speed. `training_words=0` reads them whole, as the final scores and explain do."
        )
    if "sample" in config.flat():
        use = "learns from" if config.learns else "is scored on"
        sample = f"a fixed sample of at most {config.method.sample:,} examples of a split"
        yield f"{config.run.method} {use} {sample}. `sample` changes that."


def _of_recipe(config: Config, corpus: Corpus) -> Iterator[str]:
    run, settings = config.run, config.in_effect()
    if run.is_user_data and run.embeddings == MULTILINGUAL:
        yield f"The model is multilingual. For English, `embeddings={ENGLISH!r}` is quicker."
    if run.linear and config.pretrained:
        yield f"{config.method.encoder} first reads each text once, which takes most of the time."
    elif run.linear and run.embeddings in (ENGLISH, MULTILINGUAL):
        yield (
            "This is too much text for the encoder to read quickly, so only its word vectors are "
            "used. `finetune='none'` uses all of it."
        )
    if config.gives_evidence and config.method.unit == "word" and not config.trains_on_gold:
        yield "Single words are kept. For whole phrases, leave out `selection` and `unit`."
    linear_by_default = prefers_linear(run.task, run.source)
    if linear_by_default and has_linear_recipe(run.method, run.source) and not run.linear:
        yield "This trains a network, and not the linear recipe that is the default on such texts."
    marked = {s: sum(e.evidence is not None for e in corpus.splits[s]) for s in SPLITS}
    if settings.get("rationale_weight"):
        rows = format_count(marked["train"], "training row")
        yield f"The marked words of {rows} teach the selector."
    elif any(marked.values()) and (run.is_user_data or linear_by_default):
        could = marked["train"] and "rationale_weight" in settings
        hint = " `rationale_weight=1` would train on them." if could else ""
        yield f"The marked words only score the highlights, and train nothing.{hint}"
