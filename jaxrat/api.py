"""`jaxrat.train` and `jaxrat.load`: the path from settings to a finished run folder."""

import functools
import os
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.config import Config, default_workdir, resolve
from jaxrat.data import pretrained
from jaxrat.data.batching import TrainingBatches, encode
from jaxrat.data.embeddings import Embeddings, file_fingerprint, load_embeddings, model_embeddings
from jaxrat.data.examples import SPLITS, Corpus
from jaxrat.data.tasks import TASKS, load_corpus
from jaxrat.errors import JaxratError, warn
from jaxrat.explanation import named
from jaxrat.methods.base import Params, Stage
from jaxrat.model import Model
from jaxrat.nets.bert import with_pretrained
from jaxrat.report import html, terminal
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Case, Summary
from jaxrat.run_folder import Manifest, RunFolder
from jaxrat.teacher import teacher_folder, with_teachers_settings
from jaxrat.training.checkpoints import Checkpoints, Record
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

    Raises:
        JaxratError: The options, the data or the folder cannot be used, or training diverged.
    """
    config = resolve(with_teachers_settings(options))
    folder = RunFolder(files.user_path(workdir) if workdir else default_workdir(config))
    with folder.locked():
        resuming = folder.config.exists()
        corpus, embeddings = _set_up(folder, config, files.find_data_dir(data_dir))
        checkpoints = Checkpoints(folder.checkpoints)
        for mark in {checkpoints.latest, checkpoints.best}:
            if mark:
                checkpoints.read(mark)  # Damage should stop the run now, not at its end.

        train_data = encode(corpus.splits["train"], embeddings.vocabulary)
        dev_data = encode(corpus.splits["dev"], embeddings.vocabulary)
        balanced = TASKS[config.run.task].balanced
        batches = TrainingBatches(train_data, config.method.batch_size, config.run.seed, balanced)
        problem = folder.read_manifest().problem(embeddings, len(batches))
        method = config.run.recipe.build(config.method, problem)
        inherit = functools.partial(_inherited, config)
        seed = config.run.seed
        trainer = Trainer(method, embeddings.table, batches, dev_data, seed, checkpoints, inherit)

        with Monitor(folder.history, folder.events, checkpoints.history, quiet) as monitor:
            title = f"{config.run.method} on {config.run.task}"
            monitor.begin(title, folder.path, trainer.saved_steps, trainer.total_steps, resuming)
            monitor.note(corpus.notes)
            trainer.fit(monitor)
        model, summary = _conclude(folder, corpus, method.stages[-1], checkpoints.history)
    if not quiet:
        terminal.print_summary(summary, folder.report)
    for complaint in summary.complaints:
        warn(complaint)
    return model


def load(workdir: str | os.PathLike) -> Model:
    """Opens the best checkpoint of a run folder. It needs no other file, and no network."""
    model = Model(workdir)
    if model.metrics is None:
        warn(f"The run in {model.workdir} has not finished. This is its best checkpoint so far.")
    return model


def _set_up(folder: RunFolder, config: Config, data_dir: Path) -> tuple[Corpus, Embeddings]:
    """Reads every input before it writes anything."""
    run = config.run
    if folder.config.exists():
        folder.refuse_other_config(config)
        folder.read_metrics()
    corpus = load_corpus(run, data_dir)
    vector_file = file_fingerprint(run.embeddings, data_dir)
    if folder.is_set_up():
        saved = folder.read_manifest()
        if saved.corpus != corpus.fingerprint():
            raise JaxratError(
                f"The {run.task} in {data_dir} is not the data that {folder.path} was trained on. "
                "Give the same --data_dir, or choose another --workdir."
            )
        if vector_file not in (None, saved.vector_file):  # If it is gone, the run has its copy.
            raise JaxratError(
                f"{run.embeddings} has changed since {folder.path} was trained on it. "
                "Choose another --workdir."
            )
        return corpus, folder.read_embeddings()

    embeddings, sizes = _first_vectors(config, corpus, data_dir)
    folder.write_manifest(Manifest(config, corpus.labels, corpus.fingerprint(), vector_file, sizes))
    folder.write_embeddings(embeddings)
    Checkpoints.create(folder.checkpoints)
    return corpus, embeddings


def _first_vectors(
    config: Config, corpus: Corpus, data_dir: Path
) -> tuple[Embeddings, pretrained.Architecture | None]:
    """The table that training starts from, and the sizes of any pretrained encoder."""
    run = config.run
    if path := config.flat().get("teacher"):
        folder = teacher_folder(path)
        if (manifest := folder.read_manifest()).corpus != corpus.fingerprint():
            raise JaxratError(f"The teacher in {path} was not trained on the data in {data_dir}.")
        Model(path)  # Damage should stop the run before it has a folder.
        return folder.read_embeddings(), manifest.pretrained
    if model := config.method.pretrained():
        sizes = pretrained.read_architecture(model)
        pretrained.read_weights(model)  # Damage should stop the run before it has a folder.
        return model_embeddings(model, by_piece=True), sizes
    embeddings = load_embeddings(
        run.embeddings, corpus, data_dir, run.embedding_size, run.seed, run.unknown_buckets
    )
    if run.principal_components:
        embeddings = embeddings.reduced(run.principal_components, corpus)
    return embeddings.normalized() if run.normalize_embeddings else embeddings, None


def _inherited(config: Config, params: Params) -> Params:
    if path := config.flat().get("teacher"):
        theirs = Model(path)._params
        return {player: theirs[player] for player in params}
    model = config.method.pretrained()
    return with_pretrained(params, pretrained.read_weights(model)) if model else params


def _conclude(
    folder: RunFolder, corpus: Corpus, stage: Stage, history: list[Record]
) -> tuple[Model, Summary]:
    """Scores the model as `load` will find it. `metrics.json` comes last, and marks the end."""
    model = Model(folder.path)
    predictions = {split: model._predict(corpus.splits[split]) for split in ("dev", "test")}
    model.metrics = {
        split: model._score(corpus.splits[split], predictions[split]) for split in predictions
    }
    # Examples come from dev, so that reading the report spends nothing of the test split.
    cases = [
        Case(model._explanation(e, p), named(e.label, corpus.labels), e.rationale)
        for e, p in zip(corpus.splits["dev"], predictions["dev"], strict=True)
    ]
    summary = Summary(
        config=model.config,
        sizes={split: len(corpus.splits[split]) for split in SPLITS},
        notes=corpus.notes,
        metrics=model.metrics,
        history=history,
        best=best_record(stage, history),
        complaints=complaints(stage, history, model.metrics),
        cases=cases,
        reads_all=model._reads_all,
    )
    files.write_text(folder.report, html.render_report(summary))
    files.write_json(folder.metrics, model.metrics)
    return model, summary
