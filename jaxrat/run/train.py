"""Takes runs from their folders, through training, to their scores and reports."""

import contextlib
import functools
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat import files
from jaxrat.config.presets import ENGLISH, MULTILINGUAL, prefers_linear
from jaxrat.config.settings import Config, Manifest, from_flat, has_linear_recipe
from jaxrat.core.examples import SPLITS, Corpus, Example, fixed_sample
from jaxrat.core.method import FROZEN, BlackBox
from jaxrat.data.batching import TrainingBatches, class_quotas, encode, gold_masks
from jaxrat.data.tables.table import format_count
from jaxrat.data.tasks import load_corpus, shorten
from jaxrat.errors import Diverged
from jaxrat.evaluation import posthoc
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.trained import Trained
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.report.progress import Monitor
from jaxrat.report.summary import Summary
from jaxrat.report.terminal import make_console
from jaxrat.run.finish import finish
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import LoadedRun, open_black_box
from jaxrat.run.model import Model
from jaxrat.run.request import Request, refuse_conflicts
from jaxrat.run.start import inherit_weights, set_up
from jaxrat.training import hosts
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices, hardware
from jaxrat.training.frozen import state_reader
from jaxrat.training.loop import RunTrainer, Unobserved, fit

Finished = tuple[Model, Summary]

# The share of the run's epochs that the audit's full-text model gets.
_REFERENCE_SHARE = 0.4


def train_and_finish(
    requests: Sequence[Request], quiet: bool, devices: Devices
) -> list[Finished | Diverged]:
    """Trains and finishes the runs together. They may differ only in their seeds and folders.

    If only some diverge, each of those gives its error in place of a result.
    """
    start, config, corpus = time.monotonic(), requests[0].config, requests[0].corpus
    with contextlib.ExitStack() as folders:
        runs = []
        for asked in requests:
            request = folders.enter_context(_locked(asked, devices))
            resuming = request.folder.config.exists()
            corpus, trainer = _prepare(request, corpus, quiet, devices)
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
            (trainer and trainer.failure) or finish(request, corpus, notes, _predict_full_text)
            for request, trainer, _ in runs
        ]


def train_only(request: Request, corpus: Corpus) -> Model:
    """Trains one run, without its scores, audit or report."""
    with request.folder.locked():
        if trainer := _prepare(request, corpus, True, Devices(jax.local_devices()))[1]:
            fit([(trainer, Unobserved())])
        return Model(LoadedRun(request.folder))


def make_trainer(
    manifest: Manifest,
    corpus: Corpus,
    embeddings: Embeddings,
    checkpoints: Checkpoints,
    devices: Devices,
    box: BlackBox | None = None,
    attributing: bool = True,
    fits_probabilities: bool = True,
) -> RunTrainer:
    """Returns the run's trainer. Without `attributing`, a black box gives no importances."""
    config, run, target = manifest.config, manifest.config.run, manifest.target()
    build = functools.partial(run.recipe.build, config.method)
    examples, dev_examples = corpus.splits["train"], corpus.splits["dev"]
    if box:
        examples = fixed_sample(examples, config.flat().get("sample"))
    if run.training_words:
        examples = [example.first(run.training_words) for example in examples]
        dev_examples = [shorten(example, run.training_words) for example in dev_examples]
    data, dev = (encode(each, embeddings.vocabulary) for each in (examples, dev_examples))
    if config.trains_on_gold:
        data = data._replace(gold=gold_masks(examples))
        dev = dev._replace(gold=gold_masks(dev_examples))
    hooks: dict[str, Any] = {
        "inherit": functools.partial(inherit_weights, manifest),
        "target": target,
        "fixed": embeddings.constants,
        "fits_probabilities": fits_probabilities and not box,  # A black box brings probabilities.
    }
    if box:
        attribute = build(manifest.problem(embeddings, 1)).attribute if attributing else None
        data = posthoc.add_answers(data, examples, box, attribute, run.seed)
        dev = posthoc.add_answers(dev, dev_examples, box)
        hooks["rescore"] = functools.partial(posthoc.predict_from_kept_units, box.on(dev_examples))

    slots = class_quotas(data.labels, repeating=run.balance) if run.balanced else None
    batches = TrainingBatches(data, config.method.batch_size, run.seed, slots, devices.count)
    problem = manifest.problem(embeddings, len(batches))
    if target.has_classes and not run.balanced:
        counts = np.bincount(data.labels, minlength=problem.logits)
        problem = problem._replace(shares=tuple((counts / counts.sum()).tolist()))
    method = build(problem)
    frozen = FROZEN in embeddings.constants and not config.method.train_embeddings
    if manifest.pretrained and frozen:
        hooks["precomputed"] = state_reader(method, manifest.pretrained, config.method.precision)
    return RunTrainer(
        method, embeddings.table, batches, dev, run.seed, checkpoints, devices, **hooks
    )


@contextlib.contextmanager
def _locked(request: Request, devices: Devices) -> Iterator[Request]:
    """Locks the run's folder. Any host but the first gets a copy, which it throws away."""
    if devices.hosts > 1 and not hosts.leads():
        copy = files.scratch_folder("copy-of-host-0-")
        request = request._replace(folder=RunFolder(copy), audit=False)
        hosts.mirror(copy)
    with request.folder.locked():
        yield request


def _prepare(
    request: Request, corpus: Corpus | None, quiet: bool, devices: Devices
) -> tuple[Corpus, RunTrainer | None]:
    """Sets the folder up, or checks it. A method that learns nothing has no trainer."""
    config, folder = request.config, request.folder
    if folder.config.exists():
        refuse_conflicts(folder.path, folder.read_manifest(), config.flat())
    unfinished = folder.read_metrics() is None
    corpus = corpus or load_corpus(config.run, request.data_dir)
    here = Devices(jax.local_devices())
    embeddings = set_up(request, corpus, lambda other: train_and_finish([other], quiet, here))
    checkpoints = Checkpoints(folder.checkpoints)
    for entry in filter(None, {checkpoints.latest, checkpoints.best}):
        checkpoints.read(entry)  # Damage should stop the run now, not at its end.
    if devices.hosts > 1 and hosts.leads():
        hosts.mirror(folder.path)
    if not config.learns:
        return corpus, None
    manifest = folder.read_manifest()
    box = open_black_box(folder, manifest, embeddings, request.function)
    if box and unfinished and not quiet:
        make_console(stderr=True).print("Asking the black box about the examples. It may be slow.")
    manifest = manifest._replace(config=config)  # This has the paths as the command spells them.
    return corpus, make_trainer(manifest, corpus, embeddings, checkpoints, devices, box, unfinished)


def _predict_full_text(
    trained: Trained, corpus: Corpus, examples: Sequence[Example]
) -> list[Prediction]:
    """Trains the run's predictor afresh on whole texts, and returns its predictions."""
    epochs = math.ceil(_REFERENCE_SHARE * sum(stage.epochs for stage in trained.method.stages))
    changes = {"method": "full", "epochs": epochs, "schedule": "cosine"}
    manifest = trained.manifest._replace(config=from_flat(trained.config.flat() | changes))
    with tempfile.TemporaryDirectory() as folder:
        Checkpoints.create(Path(folder))
        place = Checkpoints(Path(folder)), Devices(jax.local_devices())
        trainer = make_trainer(
            manifest, corpus, trained.embeddings, *place, fits_probabilities=False
        )
        fit([(trainer, Unobserved())])
        return trainer.predict_with_best(encode(examples, trained.vocabulary))


def _monitor(request: Request, quiet: bool, several: bool, bar: bool) -> Monitor:
    folder, prefix = request.folder, f"seed {request.config.run.seed}  " if several else ""
    history = Checkpoints(folder.checkpoints).history
    return Monitor(folder.history, folder.events, history, quiet, prefix, bar)


def _notes(config: Config, corpus: Corpus) -> Iterator[str]:
    yield from corpus.notes
    yield from _recipe_notes(config, corpus)
    if config.run.balance:
        weighting = (
            " They also count as much as common ones in training." if config.run.balanced else ""
        )
        yield (
            f"The classes are uneven, so dev may lower the rare ones' thresholds.{weighting} "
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


def _recipe_notes(config: Config, corpus: Corpus) -> Iterator[str]:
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
    linear_by_default = prefers_linear(run.task, run.dataset)
    if linear_by_default and has_linear_recipe(run.method, run.dataset) and not run.linear:
        yield "This trains a network, and not the linear recipe that is the default on such texts."
    annotated = {s: sum(e.evidence is not None for e in corpus.splits[s]) for s in SPLITS}
    if settings.get("rationale_weight"):
        rows = format_count(annotated["train"], "training row")
        yield f"The gold rationales of {rows} teach the selector."
    elif any(annotated.values()) and (run.is_user_data or linear_by_default):
        could = annotated["train"] and "rationale_weight" in settings
        hint = " `rationale_weight=1` would train on them." if could else ""
        yield f"The gold rationales only score the highlights, and train nothing.{hint}"
