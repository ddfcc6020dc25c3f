"""The layers of defaults under a user's options. Those of the methods are checked on import."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrat.config.settings import RunConfig, all_options, among, fields_of, from_flat
from jaxrat.core.method import Recipe
from jaxrat.core.options import checked
from jaxrat.data.datasets.beer import RATING_RATES
from jaxrat.data.own import Profile
from jaxrat.data.tasks import ENGLISH, MULTILINGUAL, TASK_NAMES, Task
from jaxrat.errors import JaxratError
from jaxrat.methods import ALIASES, FITTING
from jaxrat.methods.presets import (
    CUTTING,
    FINE_TUNING,
    FROZEN_ENCODER,
    LINEAR,
    LONG_PASSAGES,
    MARKED,
    QUICK_SCORES,
)
from jaxrat.pretrained.weights import learning_rate, read_architecture

Layers = dict[str, Mapping[str, Any]]

_FEW_ROWS, _MOST_ROWS_SEEN = 1000, 500_000
_OF_BUDGET = ("budget", "calibrate", "relative", "keep_one", "unit", "match_marks")
_SITUATIONS = {"default", "paper", "word", "sentence", "pretrained", *FITTING, *RATING_RATES}
_SITUATIONS -= {"linear"}


def layers_of(options: Mapping[str, Any], profile: Profile) -> Layers:
    """All that replaces the options' declared defaults, by where it comes from. Later ones win.

    A task that prefers the linear recipes gets them, unless it is asked for a network by name.
    """
    given, run = dict(options), RunConfig(**among(RunConfig, options))
    if run.task is None:
        raise JaxratError(f"`task` is missing. It must be {TASK_NAMES.words}.")
    if "method" in given:
        given["method"] = ALIASES.get(run.method, run.method)
    return _layers(given, run, profile, _is_linear(given, run))


def _is_linear(given: Mapping[str, Any], run: RunConfig) -> bool:
    if "linear" in given or not (run.has_linear_recipe and run.source.linear):
        return run.linear and run.has_linear_recipe
    frozen = str(given.get("finetune")) in ("none", "0")
    return run.preset == "default" and (frozen or "encoder" not in given)


def _layers(given: dict[str, Any], run: RunConfig, profile: Profile, linear: bool) -> Layers:
    task = run.source
    method = given.get("method", task.defaults.get("method", run.method))
    rate = task.selection[run.aspect] if isinstance(task.selection, Mapping) else task.selection
    of_task = {"selection": rate, "embeddings": task.embeddings, **task.defaults}
    layers: Layers = {"the task": of_task, "the size of your data": profile.defaults}

    def value(name: str, default: Any = None) -> Any:
        return (merged(layers) | given).get(name, default)

    vectors = value("embeddings")
    asked = task.linear and "finetune" in given and vectors in (ENGLISH, MULTILINGUAL)
    encoder = given.get(
        "encoder", vectors if asked or (linear and vectors in profile.encoders) else ""
    )
    pretrained = str(encoder).startswith("hf:")
    if linear:
        layers["the linear recipe"] = _linear(method, given, profile if run.own else _like(task))
    else:
        situation = [run.preset, run.task, profile.like or task.like, task.kind, run.aspect]
        situation += ["pretrained"] * pretrained
        for key, layer in dataclasses.replace(run, method=method).recipe.layers.items():
            if set(key.split()) <= {*situation, value("unit", "word")}:
                layers[f"{method}'s preset" + f" for {key!r}" * bool(key)] = layer
        if run.preset == "default":
            layers["the preset for your data"] = profile.changes
        else:
            layers["the paper preset"] = {"keep_one": False}
    if value("embeddings") == "random" and value("train_embeddings") is None:
        layers["random word vectors"] = {"train_embeddings": True}
    if pretrained:
        own = _own_vectors(encoder, given) | {"encoder": encoder}
        tuning = FROZEN_ENCODER if str(value("finetune")) in ("none", "0") else profile.of_encoder
        cut = CUTTING.get(method, {})
        layers["the pretrained encoder"] = (
            own | QUICK_SCORES if linear else FINE_TUNING | cut | {**tuning} | own
        )
        # Under a threshold, a tuned selector tells the class by how many words it keeps.
        tuned = method == "hardkuma" and not linear and tuning is not FROZEN_ENCODER
        if tuned and run.preset == "default" and all(value(name) is None for name in _OF_BUDGET):
            layers["the fine-tuned selector"] = {"budget": "text"}
    if given.get("rationale_weight") and "selection" not in given:
        layers["the marked words"] = {"match_marks": True, "budget": "corpus"}
    config = from_flat(merged(layers) | given)
    if profile.rows and config.learns and run.preset == "default" and not linear:
        epochs = profile.paced(config.method.epochs, config.method.batch_size)
        if epochs != config.method.epochs:
            layers["the number of your rows"] = {"epochs": epochs}
    return layers | {"you": given}


def _like(task: Task) -> Profile:
    """The profile of a built-in task, with the rough shares that one unit of a text makes up."""
    shares = {"phrase": 0.06, "sentence": 0.1} if task.long else {"phrase": 0.45}
    return Profile(long=task.long, least_shares=shares)


def _linear(method: str, given: Mapping[str, Any], profile: Profile) -> dict[str, Any]:
    layer: dict[str, Any] = dict(LINEAR)
    if rows := profile.rows:
        # Few rows get small batches and more epochs, for enough steps. Very many get fewer.
        layer["batch_size"] = min(max(rows // 50, 8), layer["batch_size"])
        for name in ("pretrain", "epochs"):
            epochs = layer[name] * (2 if rows < _FEW_ROWS else 1)
            layer[name] = min(max(_MOST_ROWS_SEEN // rows, 2), epochs)
    if method == "full":
        return layer | {"epochs": layer["pretrain"]}
    layer |= LONG_PASSAGES if profile.long else {}
    if given.get("rationale_weight"):
        layer |= MARKED
    if "selection" not in given:
        return layer | {"selection": 1.0, "selection_cost": 0.005}
    # Every text keeps a unit, so a share that is smaller than that needs a smaller unit.
    share = checked(all_options()["selection"], given["selection"])
    if share < profile.least_shares.get(layer.get("unit", "phrase"), 0):
        layer["unit"] = "phrase" if share >= profile.least_shares["phrase"] else "word"
    return layer


def with_encoder_settings(profile: Profile, options: Mapping[str, Any]) -> Profile:
    """With the learning rate that suits a pretrained `encoder`. Setting up reports any fault."""
    if str(encoder := options.get("encoder")).startswith("hf:"):
        with contextlib.suppress(JaxratError):
            rate = learning_rate(read_architecture(str(encoder).removeprefix("hf:")))
            return profile._replace(of_encoder={"learning_rate": rate})
    return profile


def origins(options: Mapping[str, Any], profile: Profile) -> dict[str, str]:
    """The layer that each setting comes from, unless it has its declared default."""
    return {name: key for key, layer in layers_of(options, profile).items() for name in layer}


def merged(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for layer in layers.values() for name, value in layer.items()}


def check_layers(method: str, recipe: Recipe) -> None:
    """Refuses a recipe with a key that can never apply, or with a value that cannot be used."""
    known = all_options() | fields_of(recipe.config)
    for key, layer in recipe.layers.items():
        where = f"The layer {key!r} of {method}"
        for word in key.split():
            if word not in _SITUATIONS and not TASK_NAMES.test(word):
                raise JaxratError(
                    f"{where} can never apply: {word!r} is no preset, task, kind, aspect or unit."
                )
        for name, value in layer.items():
            if name not in known:
                raise JaxratError(f"{where} sets {name}, which is no option.")
            try:
                checked(known[name], value)
            except JaxratError as error:
                raise JaxratError(f"{where} is wrong. {error}") from None


def _own_vectors(encoder: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    own = {"embeddings": encoder, "normalize_embeddings": False, "principal_components": 0}
    for name, value in own.items():
        if given.get(name, value) != value:
            reader = f"`encoder={encoder!r}`" if "encoder" in given else "The default encoder"
            instead = "" if "encoder" in given else ", or give `linear=False` for another model"
            raise JaxratError(
                f"{reader} needs its own word vectors, unchanged. Leave out `{name}`{instead}."
            )
    return own


for _recipes in FITTING.values():
    for _name, _recipe in _recipes.items():
        check_layers(_name, _recipe)
