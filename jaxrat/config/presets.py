"""The layers of defaults under a user's options. Those of the methods are checked on import."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrat.config.settings import RunConfig, all_options, among, fields_of, from_flat
from jaxrat.core.method import Recipe
from jaxrat.core.options import checked
from jaxrat.data.datasets.beer import RATING_RATES
from jaxrat.data.own import Profile
from jaxrat.data.tasks import TASK_NAMES
from jaxrat.errors import JaxratError
from jaxrat.families.presets import FINE_TUNING
from jaxrat.methods import ALIASES, FITTING

_SITUATIONS = {"default", "paper", "word", "sentence", "pretrained", *FITTING, *RATING_RATES}


def layers_of(options: Mapping[str, Any], profile: Profile) -> dict[str, Mapping[str, Any]]:
    """All that replaces the options' declared defaults, by where it comes from. Later ones win."""
    given = dict(options)
    run = RunConfig(**among(RunConfig, given))
    if run.task is None:
        raise JaxratError(f"`task` is missing. It must be {TASK_NAMES.words}.")
    task = run.source
    if "method" in given:
        given["method"] = ALIASES.get(run.method, run.method)
    method = given.get("method", task.defaults.get("method", run.method))
    rate = task.selection[run.aspect] if isinstance(task.selection, Mapping) else task.selection
    of_task = {"selection": rate, "embeddings": task.embeddings, **task.defaults}
    layers = {"the task": of_task, "the size of your data": profile.defaults}

    def value(name: str, default: Any = None) -> Any:
        return (merged(layers) | given).get(name, default)

    pretrained = str(encoder := given.get("encoder")).startswith("hf:")
    situation = [run.preset, run.task, profile.like or task.like, task.kind, run.aspect]
    if pretrained:
        situation.append("pretrained")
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
        layers["the pretrained encoder"] = FINE_TUNING | _own_vectors(encoder, given)
    config = from_flat(merged(layers) | given)
    if profile.rows and config.learns and run.preset == "default":
        epochs = profile.paced(config.method.epochs, config.method.batch_size)
        if epochs != config.method.epochs:
            layers["the number of your rows"] = {"epochs": epochs}
    return layers | {"you": given}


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
            raise JaxratError(
                f"`encoder={encoder!r}` needs its own word vectors, unchanged. Leave out `{name}`."
            )
    return own


for _recipes in FITTING.values():
    for _name, _recipe in _recipes.items():
        check_layers(_name, _recipe)
