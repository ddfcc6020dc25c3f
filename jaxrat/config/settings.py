"""Resolves what the user asked for into every setting of a run."""

import dataclasses
import difflib
import functools
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.core.method import Recipe
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, SEED, checked, one_of, option
from jaxrat.data.datasets.beer import RATING_RATES
from jaxrat.data.own import Profile
from jaxrat.data.tasks import CLASSIFIES_TEXTS, TASK_NAMES, DataConfig
from jaxrat.errors import JaxratError
from jaxrat.families.posthoc import PosthocConfig, is_function
from jaxrat.families.presets import FINE_TUNING
from jaxrat.families.selection import RationaleConfig
from jaxrat.families.training import TrainingConfig
from jaxrat.methods import ALIASES, FITTING, method_names

GIVEN = "you"
_SITUATIONS = {"default", "paper", "word", "sentence", *FITTING, *RATING_RATES}
_OF_WORD_VECTORS = (
    *("embeddings", "embedding_size", "vocabulary_size", "unknown_buckets"),
    *("principal_components", "normalize_embeddings", "train_embeddings"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(DataConfig):
    """The settings that are not a method's own."""

    method: str = option("hardkuma", "The method to train. On images it is l2x.")
    preset: str = option(
        "default", "`paper` takes the defaults from the paper.", one_of(["default", "paper"])
    )
    seed: int = option(
        0,
        "Seeds the weights, the noise and the order of batches.",
        SEED,
    )
    embeddings: str = option(
        None,
        "A GloVe, word2vec or fastText text file (plain, .gz or .zip), glove.840B, glove.6B, "
        "en_core_web_lg, hf:MODEL or random. Each task has its own default.",
    )
    embedding_size: int = option(
        300, "Size of the word vectors.", POSITIVE, needs=("embeddings", "random")
    )
    vocabulary_size: int | None = option(
        None, "Keeps only that many of the commonest words.", POSITIVE, ("embeddings", "random")
    )
    unknown_buckets: int = option(
        1, "Random vectors that unknown words share, each by its hash. snli has 100.", POSITIVE
    )
    principal_components: int = option(
        0, "Reduces wider word vectors to this size, for speed. 0: never.", NOT_NEGATIVE
    )
    normalize_embeddings: bool = option(
        True, "Whether to centre the word vectors and give them all one length."
    )
    faithfulness_examples: int = option(
        200, "Texts of a split on which faithfulness is measured. 0: none.", NOT_NEGATIVE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in method_names():  # Which a plugin may have added to.
            raise JaxratError(
                f"`method` is {self.method!r}, but must be one of: {', '.join(method_names())}."
            )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.embeddings.startswith("hf:"):
            unused["unknown_buckets"] = "`embeddings` of whole words"
        if not self.source.classifies_texts or self.source.prepare:
            unused["faithfulness_examples"] = CLASSIFIES_TEXTS
        return unused

    @property
    def recipe(self) -> Recipe:
        """The method's, for this kind of task."""
        kind = self.source.kind
        fitting = FITTING.get(self.task, FITTING[kind])
        if (name := ALIASES.get(self.method, self.method)) not in fitting:
            has = f", which has {kind}" if kind != "texts" else ""
            raise JaxratError(
                f"`method={self.method!r}` does not fit `task={self.task!r}`{has}. "
                f"Choose one of: {', '.join(fitting)}."
            )
        return fitting[name]


class Config(NamedTuple):
    run: RunConfig
    method: Any

    @property
    def posthoc(self) -> bool:
        return isinstance(self.method, PosthocConfig)

    @property
    def selects(self) -> bool:
        """Whether the predictor sees only what a selector keeps."""
        return isinstance(self.method, RationaleConfig)

    @property
    def learns(self) -> bool:
        return isinstance(self.method, TrainingConfig)

    @property
    def title(self) -> str:
        return f"{self.run.method} on {self.run.task}"

    def flat(self) -> dict[str, Any]:
        return dataclasses.asdict(self.run) | dataclasses.asdict(self.method)

    def unused_options(self) -> dict[str, str]:
        unused = self.run.unused_options() | self.method.unused_options()
        if self.run.source.kind == "images" or not self.learns:
            unused |= dict.fromkeys(_OF_WORD_VECTORS, "a method that learns from texts")
        if self.run.source.kind == "images":
            unused["word_slopes"] = "a `task` of texts"
        else:
            unused["pixel_scorer"] = "a `task` of images"
        if not self.learns:
            unused |= dict.fromkeys(("balance", "training_words"), "a method that learns")
        if self.run.source.kind == "ratings":
            unused["swaps"] = CLASSIFIES_TEXTS
        if self.posthoc:
            unused["faithfulness_examples"] = "a method that makes its own predictions"
            if not is_function(self.method.black_box):
                unused["black_box_classes"] = "a `black_box` that is a function"
        return unused

    def in_effect(self) -> dict[str, Any]:
        """The settings without those that other settings switch off."""
        unused = self.unused_options()
        return {name: value for name, value in self.flat().items() if name not in unused}


def all_options() -> dict[str, dataclasses.Field]:
    """The fields of the run and of every method, by name."""
    classes = [RunConfig, *(recipe.config for each in FITTING.values() for recipe in each.values())]
    return dict(_fields_of_all(*classes))


@functools.lru_cache(1)
def _fields_of_all(*classes: type) -> dict[str, dataclasses.Field]:
    found: dict[str, dataclasses.Field] = {}
    for cls in classes:
        found |= {name: field for name, field in _fields(cls).items() if name not in found}
    return found


def resolve(options: Mapping[str, Any], profile: Profile | None = None) -> Config:
    """Every setting of a run. An option that would do nothing is refused.

    A user's own data has a `profile` in place of a task's defaults.
    """
    given = {name: value for name, value in options.items() if value is not None}
    config = layered(given, profile or Profile())
    _refuse_ignored(given, config)
    if config.run.source.kind == "ratings" and given.get("mitigation") == "weight":
        raise JaxratError("`mitigation='weight'` needs classes. On ratings, use pretrain.")
    return config


def layered(options: Mapping[str, Any], profile: Profile) -> Config:
    """The settings, even if some of the `options` do nothing."""
    return from_flat(_merged(layers_of(options, profile)))


def layers_of(options: Mapping[str, Any], profile: Profile) -> dict[str, Mapping[str, Any]]:
    """All that replaces the options' declared defaults, by where it comes from. Later ones win."""
    given = dict(options)
    run = RunConfig(**_among(RunConfig, given))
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
        return (_merged(layers) | given).get(name, default)

    situation = run.preset, run.task, profile.like or task.like, task.kind, run.aspect
    for key, layer in dataclasses.replace(run, method=method).recipe.layers.items():
        if set(key.split()) <= {*situation, value("unit", "word")}:
            layers[f"{method}'s recipe" + f" for {key!r}" * bool(key)] = layer
    if run.preset == "default":
        layers["the recipe for your data"] = profile.changes
    else:
        layers["the paper preset"] = {"keep_one": False}
    if value("embeddings") == "random" and value("train_embeddings") is None:
        layers["random word vectors"] = {"train_embeddings": True}
    if str(encoder := given.get("encoder")).startswith("hf:"):
        layers["the pretrained encoder"] = FINE_TUNING | _own_vectors(encoder, given)
    config = from_flat(_merged(layers) | given)
    if profile.rows and config.learns and run.preset == "default":
        epochs = profile.paced(config.method.epochs, config.method.batch_size)
        if epochs != config.method.epochs:
            layers["the number of your rows"] = {"epochs": epochs}
    return layers | {GIVEN: given}


def origins(options: Mapping[str, Any], profile: Profile) -> dict[str, str]:
    """The layer that each setting comes from, unless it has its declared default."""
    return {name: key for key, layer in layers_of(options, profile).items() for name in layer}


def _merged(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for layer in layers.values() for name, value in layer.items()}


def check_layers(method: str, recipe: Recipe) -> None:
    """Refuses a recipe with a key that can never apply, or with a value that cannot be used."""
    known = all_options() | _fields(recipe.config)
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


def from_flat(values: Mapping[str, Any]) -> Config:
    run = RunConfig(**_among(RunConfig, values))
    method_class = run.recipe.config
    return Config(run, method_class(**_among(method_class, values)))


def from_saved(saved: Mapping[str, Any]) -> Config:
    """A saved run's settings. Today's default need not be what it used, so none is filled in."""

    def built(cls: type[Any]) -> Any:
        values = {name: field.metadata["before"] for name, field in _fields(cls).items()}
        values |= _among(cls, saved)
        if lacking := [name for name, value in values.items() if value is dataclasses.MISSING]:
            raise KeyError(lacking[0])
        return cls(**values)

    run = built(RunConfig)
    return Config(run, built(run.recipe.config))


def default_workdir(config: Config, profile: Profile | None = None, data: str = "") -> Path:
    """`runs/METHOD-TASK[-ASPECT]`, with a digest of any settings that are not the default.

    `data` tells apart those that have no name.
    """
    in_effect, run = config.in_effect(), config.run
    named = {key: value for key, value in in_effect.items() if key in ("task", "aspect")}
    named, found = {"method": run.method, **named}, profile.found if profile else {}
    usual = resolve({**named, "kind": run.kind, **found}, profile).flat()
    if run.own:
        named["task"] = Path(run.task).name.partition(".")[0][:60]
    name = re.sub(r"[^\w-]", "_", "-".join(named.values()))
    # Only the changes count, so that an option added later renames no folder.
    if changes := sorted(config.flat().items() - usual.items()) + [("data", data)] * bool(data):
        name += "-" + hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:6]
    return Path("runs", name)


def _own_vectors(encoder: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    own = {"embeddings": encoder, "normalize_embeddings": False, "principal_components": 0}
    for name, value in own.items():
        if given.get(name, value) != value:
            raise JaxratError(
                f"`encoder={encoder!r}` needs its own word vectors, unchanged. Leave out `{name}`."
            )
    return own


def _refuse_ignored(given: Mapping[str, Any], config: Config) -> None:
    known, used, unused = all_options(), config.flat(), config.unused_options()
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            raise JaxratError(f"There is no option `{name}`.{hint}")
        if name not in used:
            method, task = config.run.method, config.run.task
            where = f" on {task}" if name in _options_of(method) else ""
            raise JaxratError(f"`method={method!r}` does not use `{name}`{where}. Leave it out.")
        if name in unused:
            raise JaxratError(f"`{name}` only acts with {unused[name]}. Leave it out.")


def _options_of(method: str) -> set[str]:
    """On any task."""
    recipes = (each[method] for each in FITTING.values() if method in each)
    return {name for recipe in recipes for name in _fields(recipe.config)}


def _fields(cls: type[Any]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)}


def _among(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in _fields(cls) if name in values}


for _recipes in FITTING.values():
    for _name, _recipe in _recipes.items():
        check_layers(_name, _recipe)
