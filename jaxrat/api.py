"""`jaxrat.train` and `jaxrat.load`: the path from settings to a finished run folder."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrat import black_box_sources, files
from jaxrat.config import default_workdir, resolve
from jaxrat.data.batching import TrainingBatches, encode
from jaxrat.data.embeddings import Embeddings
from jaxrat.data.examples import SPLITS, Corpus, fixed_sample
from jaxrat.data.tasks import load_corpus, with_kind
from jaxrat.errors import warn
from jaxrat.evaluation import posthoc
from jaxrat.explanation import named
from jaxrat.methods.base import Stage
from jaxrat.model import Model
from jaxrat.report import html, terminal
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Case, Summary
from jaxrat.run_folder import RunFolder
from jaxrat.setting_up import Request, inherited, set_up
from jaxrat.teacher import with_teachers_settings
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.choice import best_record, complaints
from jaxrat.training.loop import Trainer


def train(
    *,
    workdir: str | os.PathLike | None = None,
    data_dir: str | os.PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Model:
    """Trains a model, or resumes the run in `workdir`, and returns its best checkpoint.

    Args:
        workdir: The run folder. By default, a name under `runs/` that follows from the options.
        data_dir: Where corpora are found or put. By default `$JAXRAT_DATA_DIR`, else the cache.
        quiet: Whether to leave out the progress bar and the printed results.
        **options: The flags of `python -m launch.train`, such as `task="sst", selection=0.3`.
            `black_box` may also be a function or a `Model`.

    Raises:
        JaxratError: The options, the data or the folder cannot be used, or training diverged.
    """
    data, black_box = files.find_data_dir(data_dir), options.get("black_box")
    options["black_box"] = black_box_sources.setting_of(black_box)
    config = resolve(with_teachers_settings(with_kind(options, data)))
    function = None
    if config.posthoc and black_box_sources.is_function(config.method.black_box):
        function = black_box_sources.function_of(black_box)
    folder = RunFolder(files.user_path(workdir) if workdir else default_workdir(config))
    model, summary = _run(Request(config, folder, data, function), quiet)
    if not quiet:
        terminal.print_summary(summary, folder.report)
    for complaint in summary.complaints:
        warn(complaint)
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
    config, folder = request.config, request.folder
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

        stage = None
        with Monitor(folder.history, folder.events, checkpoints.history, quiet) as monitor:
            title = f"{config.run.method} on {config.run.task}"
            monitor.note(_notes(request, corpus))
            if config.learns:
                trainer, stage = _trainer(request, corpus, embeddings, checkpoints)
                monitor.begin(
                    title, folder.path, trainer.saved_steps, trainer.total_steps, resuming
                )
                trainer.fit(monitor)
        return _conclude(request, corpus, stage, checkpoints)


def _trainer(
    request: Request, corpus: Corpus, embeddings: Embeddings, checkpoints: Checkpoints
) -> tuple[Trainer, Stage]:
    """The trainer, and the stage that will give the model."""
    config, folder = request.config, request.folder
    manifest, seed, balanced = folder.read_manifest(), config.run.seed, config.run.source.balanced
    build = functools.partial(config.run.recipe.build, config.method)
    examples, dev_examples = corpus.splits["train"], corpus.splits["dev"]
    box = black_box_sources.reopened(folder, manifest, embeddings, request.function)
    if box:
        examples = fixed_sample(examples, config.method.limit(training=True))
    data, dev = (encode(each, embeddings.vocabulary) for each in (examples, dev_examples))
    hooks: dict[str, Any] = {"inherit": functools.partial(inherited, config)}
    if box:
        survey = None if folder.read_metrics() else build(manifest.problem(embeddings, 1)).survey
        data = posthoc.briefed(data, examples, box, survey, seed)
        dev = posthoc.briefed(dev, dev_examples, box)
        hooks["judge"] = functools.partial(posthoc.judged, box.on(dev_examples))

    batches = TrainingBatches(data, config.method.batch_size, seed, balanced)
    problem = manifest.problem(embeddings, len(batches))
    if data.labels.ndim == 1 and not balanced:
        counts = np.bincount(data.labels, minlength=problem.logits)
        problem = problem._replace(shares=tuple((counts / counts.sum()).tolist()))
    method = build(problem)
    trainer = Trainer(method, embeddings.table, batches, dev, seed, checkpoints, **hooks)
    return trainer, method.stages[-1]


def _notes(request: Request, corpus: Corpus) -> tuple[str, ...]:
    config = request.config
    if "sample" not in config.flat():
        return corpus.notes
    use = "learns from" if config.learns else "is scored on"
    sample = f"a fixed sample of at most {config.method.sample:,} examples of a split"
    return (*corpus.notes, f"{config.run.method} {use} {sample}. --sample changes that.")


def _conclude(
    request: Request, corpus: Corpus, stage: Stage | None, checkpoints: Checkpoints
) -> tuple[Model, Summary]:
    """Scores the model as `load` will find it. `metrics.json` comes last, and marks the end."""
    folder, history = request.folder, checkpoints.history
    model = Model(folder.path, request.function)
    examples = {split: model._affordable(corpus.splits[split]) for split in ("dev", "test")}
    predictions = {split: model._predict(each) for split, each in examples.items()}
    model.metrics = {split: model._score(examples[split], predictions[split]) for split in examples}
    # Examples come from dev, so that reading the report spends nothing of the test split.
    cases = [
        Case(model._explanation(e, p), named(e.label, corpus.labels), e.rationale)
        for e, p in zip(examples["dev"], predictions["dev"], strict=True)
    ]
    found = complaints(stage, history, model.metrics) if stage else []
    found += posthoc.complaints(model.metrics["dev"], [p.label for p in predictions["dev"]])
    summary = Summary(
        config=model.config,
        sizes={split: len(corpus.splits[split]) for split in SPLITS},
        notes=_notes(request, corpus),
        metrics=model.metrics,
        history=history,
        best=best_record(stage, history) if stage else None,
        complaints=found,
        cases=cases,
        marking=model._marking,
    )
    files.write_text(folder.report, html.render_report(summary))
    files.write_json(folder.metrics, model.metrics)
    return model, summary
