"""Sets up a new run's folder, once its inputs have been read, or checks a resumed run's."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import filelock

from jaxrat import files
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.config.resolve import resolve
from jaxrat.config.settings import Config
from jaxrat.core.examples import Corpus
from jaxrat.core.types import Params
from jaxrat.data.saved_splits import write_splits
from jaxrat.data.tasks import DataConfig
from jaxrat.errors import JaxratError
from jaxrat.pretrained.embeddings import Embeddings, file_fingerprint
from jaxrat.pretrained.snapshots import held_commits, one_commit_each
from jaxrat.pretrained.transformer import with_pretrained
from jaxrat.pretrained.weights import read_weights, split_weights
from jaxrat.run import black_box_sources
from jaxrat.run.checkpoint import open_run
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.run.inputs import located
from jaxrat.run.teacher import teacher_folder
from jaxrat.run.vectors import first_vectors
from jaxrat.training.checkpoints import Checkpoints


class Request(NamedTuple):
    """A run that was asked for. `function` is the black box, if that is one.

    `typed` are the options that the user gave.
    """

    config: Config
    folder: RunFolder
    data_dir: Path
    function: WrappedModel | None = None
    audit: bool = False
    typed: tuple[str, ...] = ()


def set_up(request: Request, corpus: Corpus, train: Callable[[Request], object]) -> Embeddings:
    """Fills or checks the folder, and returns its vectors. `train` makes a default black box."""
    config, folder, data_dir, *_ = request
    vector_file = file_fingerprint(config.run.embeddings, data_dir)
    if folder.is_set_up():
        return _resumed(request, corpus, vector_file)
    marked = any(example.evidence is not None for example in corpus.splits["train"])
    if config.trains_on_gold and not marked:
        raise JaxratError(
            "`rationale_weight` needs training rows with marked words, and there are none. Leave "
            "it out, or give your file a `rationale_column`."
        )
    embeddings, sizes = first_vectors(config, corpus, data_dir)
    answers, explained = None, None
    if function := request.function:
        config = black_box_sources.with_class_order(config, function, corpus, embeddings)
        box = black_box_sources.function_box(function, config, corpus.labels, embeddings)
        answers = black_box_sources.sample_answers(box, corpus, config.method.k)
    elif config.posthoc:
        path = config.method.black_box or _default_black_box(request, corpus, train)
        explained = black_box_sources.checked_run(path, corpus.labels, embeddings)
    manifest = Manifest(config, corpus.labels, corpus.fingerprint(), vector_file, sizes, answers)
    manifest = manifest._replace(
        marks=config.gold_fingerprint(corpus), commits=_commits_read(config)
    )
    inputs = located(config, data_dir)
    folder.write_manifest(manifest._replace(scale=corpus.scale, typed=request.typed, inputs=inputs))
    if config.run.is_user_data:
        write_splits(corpus, folder.splits)
    folder.write_embeddings(embeddings)
    if explained:
        black_box_sources.copy_run(explained, folder)
    Checkpoints.create(folder.checkpoints)
    return embeddings


def _commits_read(config: Config) -> dict[str, str]:
    """A student reads no model itself, since its vectors and its encoder are its teacher's."""
    path = config.flat().get("teacher")
    return dict(teacher_folder(path).read_manifest().commits if path else held_commits())


def _resumed(request: Request, corpus: Corpus, vector_file: str | None) -> Embeddings:
    """The saved vectors, if the data, the vectors' file and any black box are still the same."""
    config, folder, data_dir, *_ = request
    run, saved, embeddings = config.run, folder.read_manifest(), folder.read_embeddings()
    now = corpus.fingerprint(), corpus.labels, corpus.scale, config.gold_fingerprint(corpus)
    if (saved.corpus, saved.labels, saved.scale, saved.marks) != now:
        raise JaxratError(
            f"The rows of {run.task} are not those that {folder.path} was trained on. "
            "Choose another `workdir`."
            if run.is_user_data
            else f"The {run.task} in {data_dir} is not the data that {folder.path} was trained on. "
            "Give the same `data_dir`, or choose another `workdir`."
        )
    if vector_file not in (None, saved.vector_file):  # If it is gone, the run has its copy.
        raise JaxratError(
            f"{run.embeddings} has changed since {folder.path} was trained on it. "
            "Choose another `workdir`."
        )
    if request.function:
        box = black_box_sources.function_box(request.function, config, corpus.labels, embeddings)
        black_box_sources.refuse_other_function(box, corpus, folder)
    elif config.posthoc and config.method.black_box:
        black_box_sources.refuse_other_run(config.method.black_box, folder)
    return embeddings


def inherited(manifest: Manifest, params: Params) -> Params:
    """The first weights, with those of any teacher or pretrained encoder."""
    config = manifest.config
    if path := config.flat().get("teacher"):
        theirs = open_run(teacher_folder(path)).params
        return {player: theirs[player] for player in params}
    model, tuned = config.pretrained, config.tuned_layers
    if not model or tuned == 0:
        return params
    with one_commit_each(manifest.commits):
        weights = read_weights(model, manifest.pretrained)
    return with_pretrained(params, split_weights(weights, tuned)[1])


def _default_black_box(
    request: Request, corpus: Corpus, train: Callable[[Request], object]
) -> Path:
    """The paper's CNN for this data, from the cache. Runs that want it at once take turns."""
    in_effect, names = request.config.in_effect(), dataclasses.fields(DataConfig)
    config = resolve({"method": "cnn"} | {name.name: in_effect.get(name.name) for name in names})
    identity = json.dumps([config.flat(), corpus.fingerprint()]).encode()
    path = files.cache_dir() / "black_boxes" / hashlib.sha256(identity).hexdigest()[:16]
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if RunFolder(path).read_metrics() is None:
            train(Request(config, RunFolder(path), request.data_dir))
    return path
