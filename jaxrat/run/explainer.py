"""`jaxrat.explainer`, which opens a run or any other model and explains it with no training."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat import compilations, files
from jaxrat.blackbox.comparison import Scorer, make_scorer, remap_values, scorer_of
from jaxrat.blackbox.context.explainer import ContextExplainer
from jaxrat.blackbox.explainer import METHODS, Explainer, Settings
from jaxrat.blackbox.functions import Function
from jaxrat.blackbox.hugging_face import Pretrained, is_language_model
from jaxrat.blackbox.predictor import LABEL_TYPES, WrappedModel
from jaxrat.blackbox.sources import RunPredictor, is_name, predictor_of
from jaxrat.blackbox.units import Scores, SplitText
from jaxrat.errors import JaxratError
from jaxrat.pretrained import hub
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.snapshots import model_name_in
from jaxrat.report.method_comparison import RANDOM_BASELINE

_SELECTION = 0.2


def explainer(
    model: Any,
    method: str | None = None,
    *,
    selection: float = _SELECTION,
    unit: str | None = None,
    max_queries: int | None = None,
    labels: Iterable[str] | None = None,
    label_type: str | None = None,
    prompt: str | None = None,
) -> Explainer:
    """Returns an explainer of a classifier or a language model that you have. It needs no training.

    Args:
        model: "hf:MODEL" for a classifier or a language model on the Hugging Face Hub or in a
            folder. Or a classifier's pipeline or model of `transformers`, a scikit-learn estimator,
            a run folder, an export, a `Model`, or a function from texts to their probabilities.
        method: gate_path, search, leave_one_out, lime, shapley or integrated_gradients. By
            default, gate_path for a Hugging Face model, and shapley for any other.
        selection: The share of a text's units that `mask` selects.
        unit: What gets a score: a "word", a "sentence", or a "passage" between empty lines.
            By default, a word of a text, or a sentence of a language model's context.
        max_queries: The most copies of a text that the model is asked about. lime and shapley
            spend up to that. If they are too few for a text, its neighbouring units are joined.
        labels: A name for each of the model's outputs, to replace the names that it has.
        label_type: "class" if the outputs are probabilities that sum to 1, "multi" if each is
            one label's probability, or "number". By default, the model's type, or else "class".
        prompt: What a decoder reads. It has {context} and {question}, or else {text}, after which
            the model says one of the `labels`. For an NLI model, it is a hypothesis with {label}.

    Raises:
        JaxratError: The model cannot be read, or the method does not suit it.
    """
    (settings := Settings(method, selection, unit or "word", max_queries)).check()
    if label_type not in (None, *LABEL_TYPES):
        raise JaxratError(f"`label_type` is {label_type!r}, but must be class, multi or number.")
    names = [] if labels is None else list(map(str, labels))
    if isinstance(labels, str) or len(set(names)) < len(names):
        raise JaxratError("`labels` must be a list with a different name for each output.")
    compilations.enable_cache()
    found: WrappedModel
    if prompt is not None and not (isinstance(prompt, str) and prompt and model_name_in(model)):
        raise JaxratError("`prompt` must be a text that is not empty, and only acts with hf:MODEL.")
    if (name := model_name_in(model)) is not None:
        source = HubModel(hub.pin_commit(name))
        if finds_sources(source, prompt, names):
            if label_type or selection != _SELECTION:
                option = "label_type" if label_type else "selection"
                raise JaxratError(f"`{option}` has no effect on an answer's sources. Leave it out.")
            return ContextExplainer(source, prompt, settings._replace(unit=unit or "sentence"))
        found = Pretrained(model, source.name, label_type, prompt, names)
    elif isinstance(model, str | os.PathLike) and not is_name(model):
        found = RunPredictor(_open_run(_run_folder(model, "model")))
    else:
        found = predictor_of(model, "model", label_type)
    if isinstance(found, RunPredictor) and (names or label_type):
        raise JaxratError(f"{found.name} knows its labels. Leave out `labels` and `label_type`.")
    if names:
        found.rename(names)
    return Explainer(found, settings)


def finds_sources(model: HubModel, prompt: str | None, labels: Sequence[str] | None) -> bool:
    """Whether the model is to answer questions on a context, and not to classify texts."""
    return is_language_model(model) and not labels and "{text}" not in (prompt or "")


def scorers_of(methods: Sequence[str] | None, chosen: Explainer) -> dict[str, Scorer]:
    """Returns a scorer for each method to compare. A name may also be a trained explainer's run."""
    names = methods or [chosen.method, "leave_one_out"]
    return {
        name: scorer_of(name, chosen) if name in METHODS else _trained_scorer(name, chosen)
        for name in names
        if name != RANDOM_BASELINE
    }


def _trained_scorer(name: str, chosen: Explainer) -> Scorer:
    if not files.user_path(name).is_dir():
        raise JaxratError(
            f"`methods` has {name!r}, but takes a trained explainer's folder, or any of: "
            f"{', '.join(METHODS)}."
        )
    folder, model = _run_folder(name, "methods"), chosen._model
    # The explainer's box renames the outputs of the function that it is given.
    unnamed = Function(model.name, lambda texts: model.outputs((t,) for t in texts), None)
    try:
        trained = _open_run(folder, unnamed)
    except JaxratError:  # The run holds its black box, or needs none.
        trained = _open_run(folder)

    def score(texts: Sequence[SplitText]) -> Iterator[Scores]:
        if any(units.sides[1:] for units in texts):
            raise JaxratError(f"`methods` has {name}, but a trained explainer takes single texts.")
        for units, e in zip(texts, trained.explain([t.read[0] for t in texts]), strict=True):
            yield remap_values(e.scores, np.add(e.offsets, units.starts[0]), units.offsets)

    return make_scorer(chosen, score)


def _open_run(folder: Path, black_box: WrappedModel | None = None) -> Any:
    from jaxrat.run.load import load_run_or_export  # This import is slow.

    return load_run_or_export(folder, black_box)


def _run_folder(name: str | os.PathLike, option: str) -> Path:
    """Returns the folder of a run or an export, and refuses what is often given in its place."""
    folder = files.user_path(name)
    if folder.is_dir() and not (any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))):
        return folder
    advice = f"For a Hugging Face model, on the hub or in a folder, give `model={f'hf:{name}'!r}`."
    if folder.is_file():
        advice = "Load your model in a Python file, and give `model='MODULE:FUNCTION'`."
    raise JaxratError(f"`{option}` names {name}, but there is no run there. {advice}")
