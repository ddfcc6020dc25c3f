"""Finds the model that `black_box` names, and keeps a run's own copy of it."""

import dataclasses
import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxrat import files
from jaxrat.blackbox import probes
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.blackbox.probes import PredictorBox
from jaxrat.blackbox.sources import is_name, predictor_of
from jaxrat.config.settings import Config, RunConfig, check_method
from jaxrat.core.examples import Corpus, fixed_sample, labels_of
from jaxrat.core.method import BlackBox
from jaxrat.data.tables.corpus import Labeller
from jaxrat.errors import JaxratError, warn
from jaxrat.methods import POSTHOC_METHODS
from jaxrat.methods.posthoc.shared import IN_MEMORY, is_function, is_pretrained
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.run.checkpoint import open_run
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.run.run_box import RunBox
from jaxrat.training.checkpoints import Checkpoints

_ORDER_EXAMPLES = 1000


def settings_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """What `config.json` says of a black box, and of its classes, that were given in Python."""
    box, classes = options.get("black_box"), options.get("black_box_classes")
    if isinstance(classes, Iterable) and not isinstance(classes, str):
        classes = probes.as_setting(classes)
    in_memory = callable(box) or hasattr(box, "predict_proba")
    box = IN_MEMORY if in_memory else getattr(box, "workdir", box)
    return {"black_box": box, "black_box_classes": classes}


def function_of(black_box: Any) -> WrappedModel:
    """The model that a user gave or named. What a run folder names is never imported."""
    if black_box is None:
        raise JaxratError("The run explains a function. Give that again as `black_box`.")
    if isinstance(black_box, str | os.PathLike) and not is_name(black_box):
        raise JaxratError(f"`black_box` is {black_box}, but must be the run's MODULE:FUNCTION.")
    model = predictor_of(black_box, "black_box")
    if model.label_type != "class":
        raise JaxratError(
            f"{model.name} does not give each text one class, as a `black_box` must. Explain it as "
            "a `model`, which needs no training."
        )
    return model


def labeller_of(options: Mapping[str, Any]) -> Labeller | None:
    """What labels a user's texts, if the black box is a Hugging Face model."""
    if not is_pretrained(name := options.get("black_box")):
        return None
    # A wrong method is refused before the model has read the whole file.
    method = check_method(options.get("method") or RunConfig.method)
    if method not in POSTHOC_METHODS:
        raise JaxratError(f"`method={method!r}` does not use `black_box`. Leave it out.")
    _require_no_gradients({"method": method, "black_box": name})

    def labelled(texts: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
        model = function_of(name)
        return model.labels, model.outputs((text,) for text in texts).argmax(-1).tolist()

    return labelled


def _require_no_gradients(settings: Mapping[str, Any]) -> None:
    if settings["method"] == "gradient":
        reason = "ranks by them. Give a finished run, or use `method='lime'` or l2x"
    elif settings.get("gradient_prior"):
        reason = "starts from them. Give a finished run, or `gradient_prior=False`"
    else:
        return
    kind = "called as a" if is_pretrained(settings["black_box"]) else "a"
    raise JaxratError(
        f"The black box is {kind} plain function, which has no gradients, and "
        f"`method={settings['method']!r}` {reason}."
    )


def function_box(
    function: WrappedModel, config: Config, labels: tuple[str, ...], embeddings: Embeddings
) -> BlackBox:
    _require_no_gradients(config.flat())
    columns = probes.columns_of(config.method.black_box_classes, labels)
    return PredictorBox(function, labels, columns, embeddings.table)


def with_class_order(
    config: Config, function: WrappedModel, corpus: Corpus, embeddings: Embeddings
) -> Config:
    """The config with the function's class order, which must fit the labels or be the user's."""
    given, labels = config.method.black_box_classes, corpus.labels
    order = given or probes.declared_order(function.classes, labels)
    config = config._replace(method=dataclasses.replace(config.method, black_box_classes=order))
    examples = fixed_sample(corpus.splits["train"], _ORDER_EXAMPLES)
    answers = function_box(function, config, labels, embeddings).on(examples)()
    wanted = labels_of(examples)
    if (meant := probes.better_order(wanted, answers)) is not None:
        in_columns = np.argsort(probes.columns_of(order, labels))
        now, better = (
            shlex.quote(probes.as_setting(labels[label] for label in each))
            for each in (in_columns, meant[in_columns])
        )
        finding = (
            f"The black box's classes seem to be swapped. With its columns read as {now}, it gets "
            f"{np.mean(answers.argmax(-1) == wanted):.0%} of the labels right, and as {better}, "
            f"{np.mean(meant[answers.argmax(-1)] == wanted):.0%}."
        )
        if not given:
            raise JaxratError(f"{finding} Give its order, as in `black_box_classes={better!r}`.")
        warn(finding)
    return config


def sample_answers(box: BlackBox, corpus: Corpus, k: int) -> list[list[float]]:
    """Answers on whole and on partly hidden examples, which show a faulty function early."""
    examples = fixed_sample(corpus.splits["dev"], 16)
    ask, openings = box.on(examples), [np.arange(e.size)[None] < k for e in examples]
    return np.concatenate([ask(), ask(openings)]).round(4).tolist()


def refuse_other_function(box: BlackBox, corpus: Corpus, folder: RunFolder) -> None:
    manifest = folder.read_manifest()
    answers = sample_answers(box, corpus, manifest.config.method.k)
    # Only whole examples are compared, since earlier releases hid words in another way. Other
    # hardware may round differently.
    whole = np.s_[: len(answers) // 2]
    if not np.allclose(answers[whole], (manifest.answers or [[0.0]])[whole], rtol=0, atol=0.01):
        raise JaxratError(
            f"The black box does not answer as the one that {folder.path} explains. "
            "Give the same function, or train in another `workdir`."
        )


def refuse_other_run(path: str, owner: RunFolder) -> None:
    """Refuses a run at `path` that differs from the owner's copy. It may be gone."""
    source, copy = RunFolder(files.user_path(path)), owner.black_box
    if source.is_set_up() and (
        source.read_manifest() != copy.read_manifest()
        or Checkpoints(source.checkpoints).best != Checkpoints(copy.checkpoints).best
    ):
        raise JaxratError(
            f"The run in {path} is not the one that {owner.path} explains. "
            "Choose another `workdir`."
        )


def checked_run(
    path: str | os.PathLike, labels: tuple[str, ...], embeddings: Embeddings
) -> RunFolder:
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
    task = theirs.config.run.source
    if theirs.config.posthoc or task.kind not in ("texts", "images") or task.prepare:
        raise refuse(f"which is {theirs.config.title}")
    if theirs.config.run.ignore:
        raise refuse("which has `ignore`, and so reads other words than its explainer would")
    if theirs.labels != labels:
        raise refuse(f"whose classes are {', '.join(theirs.labels)}, not {', '.join(labels)}")
    if open_run(folder).problem.image != embeddings.vocabulary.image:
        raise refuse("which reads another kind or size of input")
    return folder


def copy_run(source: RunFolder, owner: RunFolder) -> None:
    """Copies what `open_run` reads. The owner's checkpoints follow, so no half copy is used."""
    target = owner.black_box
    shutil.rmtree(target.path, ignore_errors=True)
    shutil.copytree(source.checkpoints, target.checkpoints)
    for path in (source.config, source.vocabulary, source.vectors, source.metrics):
        shutil.copyfile(path, target.path / path.name)


def reopened(
    folder: RunFolder, manifest: Manifest, embeddings: Embeddings, given: Any
) -> BlackBox | None:
    """A run's black box. None if it has none, or if that is a function and was not `given`."""
    config = manifest.config
    if config.posthoc and is_function(config.method.black_box):
        if given is None and not is_pretrained(config.method.black_box):
            return None
        function = function_of(_pretrained_of(folder, manifest) if given is None else given)
        labels = manifest.labels
        if names_its_classes(manifest):
            probes.refuse_other_names(function.classes, labels)
        own = probes.declared_order(function.classes, labels)
        then = config.method.black_box_classes or probes.as_setting(labels)
        if own not in (None, then) and "black_box_classes" not in manifest.typed:
            raise JaxratError(
                f"The run in {folder.path} read its black box's classes in another order than this "
                f"one's, which is {own}, so its answers would be swapped. Train it again, in a new "
                "`workdir`."
            )
        return function_box(function, config, labels, embeddings)
    if given is not None:
        raise JaxratError(f"The run in {folder.path} explains no function. Leave out `black_box`.")
    return RunBox(open_run(folder.black_box)) if config.posthoc else None


def names_its_classes(manifest: Manifest) -> bool:
    """Whether the run's black box had the run's own names for its classes."""
    method = manifest.config.method
    declared = method.black_box_classes and "black_box_classes" not in manifest.typed
    return bool(declared) or not is_function(method.black_box)


def _pretrained_of(folder: RunFolder, manifest: Manifest) -> str:
    """A folder by its whole path, since from here its name may mean another, or a hub's model."""
    if (place := manifest.inputs.get("black_box")) is None:
        return str(manifest.config.method.black_box)
    if not files.user_path(place).is_dir():
        raise JaxratError(
            f"The model that {folder.path} explains is no longer in {place}. Give it as "
            "`black_box='hf:FOLDER'`."
        )
    return f"hf:{place}"
