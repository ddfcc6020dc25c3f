"""`jaxrat.train` and `jaxrat.load`: the path from settings to a finished run folder."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from jaxrat import black_box_sources, files
from jaxrat.concluding import conclude
from jaxrat.config import Config, default_workdir, resolve
from jaxrat.data.examples import Corpus
from jaxrat.data.own import read_own, set_aside
from jaxrat.data.tables.table import counted
from jaxrat.data.tasks import finished, load_corpus, with_kind
from jaxrat.errors import warn
from jaxrat.evaluation.audit.verdict import warnings_in
from jaxrat.fitting import make_trainer
from jaxrat.model import Model
from jaxrat.report import terminal
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Summary
from jaxrat.run_folder import RunFolder
from jaxrat.setting_up import Request, set_up
from jaxrat.teacher import with_teachers_settings
from jaxrat.training.checkpoints import Checkpoints


def train(
    *,
    workdir: str | os.PathLike | None = None,
    data_dir: str | os.PathLike | None = None,
    quiet: bool = False,
    audit: bool = True,
    **options: Any,
) -> Model:
    """Trains a model, or resumes the run in `workdir`, and returns its best checkpoint.

    Args:
        workdir: The run folder. By default, a name under `runs/` that follows from the options.
        data_dir: Where corpora are found or put. By default `$JAXRAT_DATA_DIR`, else the cache.
        quiet: Whether to leave out the progress bar and the printed results.
        audit: Whether to end with a verdict on the highlights.
        **options: The flags of `python -m launch.train`, such as `task="sst", selection=0.3`.
            `task`, `dev_file` and `test_file` may also be a data frame, `(texts, labels)`, a dict
            of columns or a list of rows. `black_box` may also be a function or a `Model`.

    Raises:
        JaxratError: The options, the data or the folder cannot be used, or training diverged.
    """
    data, black_box = files.find_data_dir(data_dir), options.get("black_box")
    options["black_box"] = black_box_sources.setting_of(black_box)
    options, held = set_aside(options)
    options, corpus, profile = read_own(with_teachers_settings(with_kind(options, data)), held)
    config = resolve(options, profile)
    corpus = corpus and finished(corpus, config.run)
    function = None
    if config.posthoc and black_box_sources.is_function(config.method.black_box):
        function = black_box_sources.function_of(black_box)
    nameless = corpus.fingerprint() if corpus and held else ""
    path = files.user_path(workdir) if workdir else default_workdir(config, profile, nameless)
    folder = RunFolder(path)
    model, summary = _run(Request(config, folder, data, function, audit), quiet, corpus)
    if not quiet:
        terminal.print_summary(summary, folder.report)
    # The printed verdict has its own warnings.
    for problem in (
        warnings_in(summary.audit) if quiet and summary.audit else []
    ) + summary.complaints:
        warn(problem)
    return model


def load(
    workdir: str | os.PathLike, *, black_box: Callable[[Any], Any] | str | None = None
) -> Model:
    """Opens the best checkpoint of a run folder. It needs no other file, and no network.

    A folder cannot hold a function. If the run explains one, give it again as `black_box`.
    """
    model = Model(workdir, black_box)
    if model.metrics is None:
        warn(f"The run in {model.workdir} has not finished. This is its best checkpoint so far.")
    return model


def _run(request: Request, quiet: bool, corpus: Corpus | None = None) -> tuple[Model, Summary]:
    config, folder, start = request.config, request.folder, time.monotonic()
    with folder.locked():
        if resuming := folder.config.exists():
            folder.refuse_other_config(config)
            folder.read_metrics()
        corpus = corpus or load_corpus(config.run, request.data_dir)
        embeddings = set_up(request, corpus, functools.partial(_run, quiet=quiet, corpus=corpus))
        checkpoints = Checkpoints(folder.checkpoints)
        for mark in {checkpoints.latest, checkpoints.best}:
            if mark:
                checkpoints.read(mark)  # Damage should stop the run now, not at its end.

        stage, notes = None, list(_notes(config, corpus))
        with Monitor(folder.history, folder.events, checkpoints.history, quiet) as monitor:
            title = f"{config.run.method} on {config.run.task}"
            monitor.note(notes)
            if config.learns:
                manifest, unfinished = folder.read_manifest(), folder.read_metrics() is None
                box = black_box_sources.reopened(folder, manifest, embeddings, request.function)
                trainer = make_trainer(manifest, corpus, embeddings, checkpoints, box, unfinished)
                monitor.begin(
                    title, folder.path, trainer.saved_steps, trainer.total_steps, resuming
                )
                trainer.fit(monitor)
                monitor.end(time.monotonic() - start)
                stage = trainer.last_stage
        return conclude(request, corpus, stage, checkpoints.history, notes)


def _notes(config: Config, corpus: Corpus) -> Iterator[str]:
    yield from corpus.notes
    if config.run.balance:
        yield (
            "The classes are uneven, so training repeats the rare ones, and balanced accuracy "
            "picks the checkpoint. --nobalance changes that."
        )
    limit = config.run.training_words
    if long := limit and sum(example.size > limit for example in corpus.splits["train"]):
        yield (
            f"Training reads only the first {limit:,} words of {counted(long, 'long text')}, for "
            "speed. --training_words=0 reads them whole, as dev, test and explain do."
        )
    if "sample" in config.flat():
        use = "learns from" if config.learns else "is scored on"
        sample = f"a fixed sample of at most {config.method.sample:,} examples of a split"
        yield f"{config.run.method} {use} {sample}. --sample changes that."
