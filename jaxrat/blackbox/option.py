"""The option `black_box`, where it is a function, an estimator or a Hugging Face model.

A run folder cannot hold such a model. It records the model's class order and a few of its answers,
so that another model is refused when the run is opened again.
"""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat import files
from jaxrat.blackbox import probes
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.blackbox.probes import PredictorBox
from jaxrat.blackbox.sources import is_name, predictor_of
from jaxrat.config.settings import Config, Manifest, RunConfig, check_method
from jaxrat.core.examples import Corpus, fixed_sample, labels_of
from jaxrat.core.method import BlackBox
from jaxrat.data.tables.corpus import Labeller
from jaxrat.errors import JaxratError, warn
from jaxrat.export.loaded import LoadedExport
from jaxrat.methods import POSTHOC_METHODS
from jaxrat.methods.posthoc.shared import IN_MEMORY, is_function, is_pretrained
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.pretrained.snapshots import model_name_in

_ORDER_EXAMPLES = 1000


def settings_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values for `config.json` of a black box and classes that were given in Python."""
    box, classes = options.get("black_box"), options.get("black_box_classes")
    if isinstance(classes, Iterable) and not isinstance(classes, str):
        classes = probes.as_setting(classes)
    in_memory = callable(box) or hasattr(box, "predict_proba")
    box = IN_MEMORY if in_memory else getattr(box, "workdir", box)
    return {"black_box": box, "black_box_classes": classes}


def function_of(black_box: Any) -> WrappedModel:
    """Wraps the model that a user gave or named. Code that a run folder names is never imported."""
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
    """Returns a function that labels a user's texts, if the black box is a Hugging Face model."""
    if not is_pretrained(name := options.get("black_box")):
        return None
    # A wrong method is refused before the model has read the whole file.
    method = check_method(options.get("method") or RunConfig.method)
    if method not in POSTHOC_METHODS:
        raise JaxratError(f"`method={method!r}` does not use `black_box`. Leave it out.")
    _require_no_gradients({"method": method, "black_box": name})

    def label_texts(texts: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
        model = function_of(name)
        return model.labels, model.outputs((text,) for text in texts).argmax(-1).tolist()

    return label_texts


def function_box(
    function: WrappedModel, config: Config, labels: tuple[str, ...], embeddings: Embeddings
) -> BlackBox:
    _require_no_gradients(config.flat())
    columns = probes.columns_of(config.method.black_box_classes, labels)
    return PredictorBox(function, labels, columns, embeddings.table)


def with_class_order(
    config: Config, function: WrappedModel, corpus: Corpus, embeddings: Embeddings
) -> Config:
    """Returns the config with the function's class order. An inferred order must fit the labels."""
    given, labels = config.method.black_box_classes, corpus.labels
    order = given or probes.declared_order(function.classes, labels)
    config = config._replace(method=dataclasses.replace(config.method, black_box_classes=order))
    examples = fixed_sample(corpus.splits["train"], _ORDER_EXAMPLES)
    answers = function_box(function, config, labels, embeddings).on(examples)()
    wanted = labels_of(examples)
    if (meant := probes.better_order(wanted, answers)) is not None:
        in_columns = np.argsort(probes.columns_of(order, labels))
        current, better = (
            shlex.quote(probes.as_setting(labels[label] for label in each))
            for each in (in_columns, meant[in_columns])
        )
        finding = (
            f"The black box's classes seem to be swapped. With its columns read as {current}, it "
            f"gets {np.mean(answers.argmax(-1) == wanted):.0%} of the labels right, and as "
            f"{better}, {np.mean(meant[answers.argmax(-1)] == wanted):.0%}."
        )
        if not given:
            raise JaxratError(f"{finding} Give its order, as in `black_box_classes={better!r}`.")
        warn(finding)
    return config


def sample_answers(box: BlackBox, corpus: Corpus, k: int) -> list[list[float]]:
    """Returns answers on whole and partly hidden examples, which show a faulty function early."""
    examples = fixed_sample(corpus.splits["dev"], 16)
    ask, openings = box.on(examples), [np.arange(e.size)[None] < k for e in examples]
    return np.concatenate([ask(), ask(openings)]).round(4).tolist()


def refuse_other_function(box: BlackBox, corpus: Corpus, manifest: Manifest, path: Path) -> None:
    """Refuses a function whose answers differ from those that the run in `path` recorded."""
    answers = sample_answers(box, corpus, manifest.config.method.k)
    # Only whole examples are compared, since earlier releases hid words in another way. Other
    # hardware may round differently.
    whole = np.s_[: len(answers) // 2]
    if not np.allclose(answers[whole], (manifest.answers or [[0.0]])[whole], rtol=0, atol=0.01):
        raise JaxratError(
            f"The black box does not answer as the one that {path} explains. "
            "Give the same function, or train in another `workdir`."
        )


def reopen_box(
    path: Path, manifest: Manifest, embeddings: Embeddings, given: Any
) -> BlackBox | None:
    """Returns the black box of the run in `path`, or None if it is a function that is not given."""
    config, labels = manifest.config, manifest.labels
    if given is None and not is_pretrained(config.method.black_box):
        return None
    function = function_of(_saved_model_name(path, manifest) if given is None else given)
    if _names_its_classes(manifest):
        probes.refuse_other_names(function.classes, labels)
    declared = probes.declared_order(function.classes, labels)
    saved = config.method.black_box_classes or probes.as_setting(labels)
    if declared not in (None, saved) and "black_box_classes" not in manifest.typed:
        raise JaxratError(
            f"The run in {path} read its black box's classes in another order than this "
            f"one's, which is {declared}, so its answers would be swapped. Train it again, in a "
            "new `workdir`."
        )
    return function_box(function, config, labels, embeddings)


def export_facts(manifest: Manifest) -> dict[str, Any]:
    """Returns what an export records of its black box. A folder's path is private, and omitted."""
    method, name = manifest.config.method, None
    if (model := model_name_in(method.black_box)) and "black_box" not in manifest.inputs:
        name = method.black_box
        if commit := manifest.commits.get(model):
            name = f"{name.partition('@')[0]}@{commit}"
    columns = probes.columns_of(method.black_box_classes, manifest.labels)
    return {"columns": columns, "named": _names_its_classes(manifest), "black_box": name}


def export_box(export: LoadedExport, given: Any) -> BlackBox:
    """Wraps the model that an explainer's export is given, which must have the export's classes."""
    function, labels = function_of(given), export.labels
    if export.facts["named"]:
        probes.refuse_other_names(function.classes, labels)
    declared = probes.declared_order(function.classes, labels)
    columns = probes.columns_of(declared, labels) if declared else export.facts["columns"]
    return PredictorBox(function, labels, columns, np.zeros((0, 0)))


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


def _names_its_classes(manifest: Manifest) -> bool:
    """Whether the black box had the same names for its classes as the run has."""
    method = manifest.config.method
    declared = method.black_box_classes and "black_box_classes" not in manifest.typed
    return bool(declared) or not is_function(method.black_box)


def _saved_model_name(path: Path, manifest: Manifest) -> str:
    """Returns hf:MODEL. A folder gets its absolute path, since the working folder may differ."""
    if (place := manifest.inputs.get("black_box")) is None:
        return str(manifest.config.method.black_box)
    if not files.user_path(place).is_dir():
        raise JaxratError(
            f"The model that {path} explains is no longer in {place}. Give it as "
            "`black_box='hf:FOLDER'`."
        )
    return f"hf:{place}"
