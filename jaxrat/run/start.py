"""Fills a new run's folder with its manifest, vectors and rows, or checks a resumed run's."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import jax
import numpy as np

from jaxrat import files
from jaxrat.blackbox import option
from jaxrat.config.resolve import resolve
from jaxrat.config.settings import Config, Manifest
from jaxrat.core.examples import Corpus, labels_of, within_words
from jaxrat.core.method import FROZEN, NGRAMS, Architecture
from jaxrat.core.types import Params
from jaxrat.data.input_kinds import IMAGES
from jaxrat.data.tasks import DataConfig
from jaxrat.data.text.ngram_table import MOST_WORDS, ngram_table, shared_words
from jaxrat.data.text.ngrams import NgramTable
from jaxrat.data.text.vocabulary import NgramVocabulary
from jaxrat.errors import JaxratError
from jaxrat.methods.linear.predictor import window_for
from jaxrat.pretrained.embeddings import (
    Embeddings,
    file_fingerprint,
    load_embeddings,
    model_embeddings,
    pixel_means,
)
from jaxrat.pretrained.snapshots import (
    UnreachableError,
    held_commits,
    model_name_in,
    one_commit_each,
)
from jaxrat.pretrained.transformer import with_pretrained
from jaxrat.pretrained.weights import (
    read_architecture,
    read_weights,
    require_pooling,
    split_weights,
)
from jaxrat.run.folder import FORMAT_VERSION, RunFolder, open_run, write_splits
from jaxrat.run.inputs import locate_inputs
from jaxrat.run.request import Request, teacher_folder
from jaxrat.training.checkpoints import Checkpoints


def set_up(request: Request, corpus: Corpus, train: Callable[[Request], object]) -> Embeddings:
    """Writes a new run's folder, or checks a resumed run's folder. Returns the word vectors.

    `train` trains the default black box, if the method needs a black box and none is given.
    """
    config, folder, data_dir, *_ = request
    vector_file = file_fingerprint(config.run.embeddings, data_dir)
    if folder.is_set_up():
        return _check_resumed(request, corpus, vector_file)
    has_gold = any(example.evidence is not None for example in corpus.splits["train"])
    if config.trains_on_gold and not has_gold:
        raise JaxratError(
            "`rationale_weight` needs training rows with gold rationales, and there are none. "
            "Leave it out, or give your file a `rationale_column`."
        )
    embeddings, sizes = _first_vectors(config, corpus, data_dir)
    answers, explained = None, None
    if function := request.function:
        config = option.with_class_order(config, function, corpus, embeddings)
        box = option.function_box(function, config, corpus.labels, embeddings)
        answers = option.sample_answers(box, corpus, config.method.k)
    elif config.posthoc:
        path = config.method.black_box or _default_black_box(request, corpus, train)
        explained = _black_box_run(path, corpus.labels, embeddings)
    manifest = Manifest(
        *(config, corpus.labels, corpus.fingerprint(), vector_file, sizes, answers, corpus.scale),
        typed=tuple(request.typed),
        inputs=locate_inputs(config, data_dir),
        marks=config.gold_fingerprint(corpus),
        commits=_commits_read(config),
        format_version=FORMAT_VERSION,
    )
    folder.write_manifest(manifest)
    if config.run.is_user_data:
        write_splits(corpus, folder.splits)
    folder.write_embeddings(embeddings)
    if explained:
        _copy_run(explained, folder)
    Checkpoints.create(folder.checkpoints)
    return embeddings


def inherit_weights(manifest: Manifest, params: Params) -> Params:
    """Returns the first weights, with those of any teacher or pretrained encoder put in."""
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


def _commits_read(config: Config) -> dict[str, str]:
    """Returns the commits of the run's hub models. A student inherits its teacher's commits."""
    path = config.flat().get("teacher")
    return dict(teacher_folder(path).read_manifest().commits if path else held_commits())


def _check_resumed(request: Request, corpus: Corpus, vector_file: str | None) -> Embeddings:
    """Returns the saved vectors, if the data, the vectors' file and any black box are unchanged."""
    config, folder, data_dir, *_ = request
    run, saved, embeddings = config.run, folder.read_manifest(), folder.read_embeddings()
    current = corpus.fingerprint(), corpus.labels, corpus.scale, config.gold_fingerprint(corpus)
    if (saved.corpus, saved.labels, saved.scale, saved.marks) != current:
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
        box = option.function_box(request.function, config, corpus.labels, embeddings)
        option.refuse_other_function(box, corpus, saved, folder.path)
    elif config.posthoc and config.method.black_box:
        _refuse_other_run(config.method.black_box, folder)
    return embeddings


def _first_vectors(
    config: Config, corpus: Corpus, data_dir: Path
) -> tuple[Embeddings, Architecture | None]:
    """Returns a new run's vectors and constants, and the sizes of any pretrained encoder."""
    if config.run.dataset.input_kind is IMAGES:
        return pixel_means(corpus), None
    if path := config.flat().get("teacher"):
        teacher = open_run(teacher_folder(path))  # Damage should stop the run before it trains.
        if teacher.manifest.corpus != corpus.fingerprint():
            raise JaxratError(
                f"The teacher in {path} was not trained on the data in {data_dir}. Give the "
                "`data_dir` that the teacher used, or train a new teacher."
            )
        return teacher.embeddings, teacher.manifest.pretrained
    try:
        if model := config.pretrained:
            found, sizes = _encoder_vectors(config, model)
        else:
            found, sizes = _word_vectors(config, corpus, data_dir), None
    except UnreachableError as error:
        instead = "To train with no such model, give `embeddings='random'` and no `encoder`."
        raise JaxratError(f"{error} {instead}") from error
    if not (passage := config.passage):
        return found, sizes
    constants = {**found.constants, NGRAMS: _count_ngrams(corpus)}
    table = found.table.astype(np.float16, copy=False)
    return Embeddings(NgramVocabulary(found.vocabulary, passage), table, constants), sizes


def _count_ngrams(corpus: Corpus) -> NgramTable:
    train = within_words(corpus.splits["train"], MOST_WORDS)
    labels = labels_of(train)
    if labels.dtype.kind == "f":  # For ratings, an n-gram leans to the high or to the low ones.
        labels = 1 * (labels.mean(-1) > labels.mean())
    if labels.ndim == 1:  # Several labels per text are rows of 0 and 1 already.
        labels = labels[:, None] == np.arange(max(len(corpus.labels), 2))
    return ngram_table([example.tokens for example in train], labels)


def _encoder_vectors(config: Config, model: str) -> tuple[Embeddings, Architecture]:
    sizes, tuned = read_architecture(model), config.tuned_layers
    if tuned and tuned >= sizes.layers:
        raise JaxratError(
            f"`finetune` is {tuned}, but hf:{model} has {sizes.layers} layers. Give a lower "
            "number, or `finetune='all'`."
        )
    if config.in_effect().get("pooling") == "model":
        require_pooling(model, sizes)
    frozen, _ = split_weights(read_weights(model), tuned)  # This finds any damage before training.
    # The linear predictor loses nothing in half precision, which halves its export.
    dtype = np.float16 if config.passage else np.float32
    frozen = jax.tree.map(lambda x: x.astype(dtype).astype(np.float32), frozen)
    window = window_for(config.passage or "text", sizes.positions)
    embeddings = model_embeddings(model, window, dtype)
    return embeddings._replace(constants={FROZEN: frozen} if frozen else {}), sizes


def _word_vectors(config: Config, corpus: Corpus, data_dir: Path) -> Embeddings:
    run = config.run
    random = run.embedding_size, run.seed, run.unknown_buckets, run.vocabulary_size
    # The words of a user's rows may be private, and a vocabulary would list them.
    listed = run.is_user_data and model_name_in(run.embeddings) is None
    allowed = shared_words(e.tokens for e in corpus.splits["train"]) if listed else None
    embeddings = load_embeddings(run.embeddings, corpus, data_dir, *random, allowed=allowed)
    if run.principal_components:
        embeddings = embeddings.reduce(run.principal_components, corpus)
    return embeddings.normalize() if run.normalize_embeddings else embeddings


def _default_black_box(
    request: Request, corpus: Corpus, train: Callable[[Request], object]
) -> Path:
    """Returns the cached run of the paper's CNN for this data. A lock lets one process train it."""
    in_effect, names = request.config.in_effect(), dataclasses.fields(DataConfig)
    config = resolve({"method": "cnn"} | {name.name: in_effect.get(name.name) for name in names})
    identity = json.dumps([config.flat(), corpus.fingerprint()]).encode()
    path = files.cache_dir() / "black_boxes" / hashlib.sha256(identity).hexdigest()[:16]
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if RunFolder(path).read_metrics() is None:
            train(Request(config, RunFolder(path), request.data_dir, corpus))
    return path


def _black_box_run(
    path: str | os.PathLike, labels: tuple[str, ...], embeddings: Embeddings
) -> RunFolder:
    """Returns the run that `black_box` names, which must be a finished classifier for the task."""
    folder = RunFolder(files.user_path(path))

    def refuse(problem: str) -> JaxratError:
        return JaxratError(
            f"`black_box` is {path}, {problem}. Give a finished run of a classifier for this task, "
            "hf:MODEL or MODULE:FUNCTION, or leave it out to use the paper's CNN."
        )

    if not folder.config.exists():
        raise refuse("but there is no run there")
    theirs = folder.read_manifest()
    if folder.read_metrics() is None:
        raise refuse("which has not finished")
    task = theirs.config.run.dataset
    if theirs.config.posthoc or task.kind not in ("texts", "images") or task.prepare:
        raise refuse(f"which is {theirs.config.title}")
    if theirs.config.run.ignore:
        raise refuse("which has `ignore`, and so reads other words than its explainer would")
    if theirs.labels != labels:
        raise refuse(f"whose classes are {', '.join(theirs.labels)}, not {', '.join(labels)}")
    if open_run(folder).problem.image != embeddings.vocabulary.image:
        raise refuse("which reads another kind or size of input")
    return folder


def _copy_run(source: RunFolder, owner: RunFolder) -> None:
    """Copies the black box's run into the folder of its explainer, the `owner`.

    The owner's checkpoints are created afterwards, so an interrupted copy is never used.
    """
    target = owner.black_box
    shutil.rmtree(target.path, ignore_errors=True)
    shutil.copytree(source.checkpoints, target.checkpoints)
    for path in (source.config, source.vocabulary, source.vectors, source.metrics):
        shutil.copyfile(path, target.path / path.name)


def _refuse_other_run(path: str, owner: RunFolder) -> None:
    """Refuses a black box at `path` that differs from the `owner`'s copy. A deleted one passes."""
    source, copy = RunFolder(files.user_path(path)), owner.black_box
    if source.is_set_up() and (
        source.read_manifest() != copy.read_manifest()
        or Checkpoints(source.checkpoints).best != Checkpoints(copy.checkpoints).best
    ):
        raise JaxratError(
            f"The run in {path} is not the one that {owner.path} explains. "
            "Choose another `workdir`."
        )
