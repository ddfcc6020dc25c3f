"""Resolves what the user asked for into every setting of a run."""

import dataclasses
import difflib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.data.tasks import CLASSIFIES_TEXTS, TASKS, DataConfig
from jaxrat.errors import JaxratError
from jaxrat.methods import ALIASES, METHODS, PAIR_METHODS
from jaxrat.methods.base import Recipe
from jaxrat.methods.classifier import FINE_TUNING
from jaxrat.options import NOT_NEGATIVE, POSITIVE, Allowed, one_of, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(DataConfig):
    """The settings that are not a method's own."""

    method: str = option(
        "hardkuma", "The method to train.", one_of(METHODS | PAIR_METHODS | ALIASES)
    )
    preset: str = option(
        "default", "`paper` takes the defaults from the paper.", one_of(["default", "paper"])
    )
    seed: int = option(
        0,
        "Seeds the weights, the noise and the order of batches.",
        Allowed(lambda seed: 0 <= seed < 2**32, "from 0 to 4294967295"),
    )
    embeddings: str = option(
        None,
        "A GloVe, word2vec or fastText text file (plain, .gz or .zip), glove.840B, glove.6B, "
        "hf:MODEL or random. Each task has its own default.",
    )
    embedding_size: int = option(
        300, "Size of the word vectors.", POSITIVE, needs=("embeddings", "random")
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

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.embeddings.startswith("hf:"):
            idle["unknown_buckets"] = "--embeddings of whole words"
        if not TASKS[self.task].classifies_texts:
            idle["faithfulness_examples"] = CLASSIFIES_TEXTS
        return idle

    @property
    def recipe(self) -> Recipe:
        """The method's, for this kind of task."""
        task = TASKS[self.task]
        recipes = PAIR_METHODS if task.paired else METHODS
        fitting = {name: r for name, r in recipes.items() if r.regression or not task.rated}
        if (name := ALIASES.get(self.method, self.method)) not in fitting:
            kind = "pairs" if task.paired else "ratings" if task.rated else "single texts"
            raise JaxratError(
                f"--method={self.method} does not fit --task={self.task}, which has {kind}. "
                f"Choose one of: {', '.join(fitting)}."
            )
        return fitting[name]


class Config(NamedTuple):
    run: RunConfig
    method: Any

    def flat(self) -> dict[str, Any]:
        return dataclasses.asdict(self.run) | dataclasses.asdict(self.method)

    def idle(self) -> dict[str, str]:
        return self.run.idle() | self.method.idle()

    def in_effect(self) -> dict[str, Any]:
        """The settings without those that other settings switch off."""
        idle = self.idle()
        return {name: value for name, value in self.flat().items() if name not in idle}


def all_options() -> dict[str, dataclasses.Field]:
    """The fields of the run and of every method, by name."""
    recipes = (*METHODS.values(), *PAIR_METHODS.values())
    classes: list[type] = [RunConfig, *(recipe.config for recipe in recipes)]
    return {name: field for cls in classes for name, field in _fields(cls).items()}


def resolve(options: Mapping[str, Any]) -> Config:
    """Later layers win: the declared defaults, the task's, the method's recipes, then `options`."""
    given = {name: value for name, value in options.items() if value is not None}
    run = RunConfig(**_among(RunConfig, given))
    if run.task is None:
        raise JaxratError(f"--task is missing. It must be one of: {', '.join(TASKS)}.")
    given["method"] = ALIASES.get(run.method, run.method)
    task = TASKS[run.task]
    rate = task.selection[run.aspect] if isinstance(task.selection, Mapping) else task.selection
    defaults = {
        "unit": "word",
        "selection": rate,
        "embeddings": task.embeddings,
        "train_embeddings": given.get("embeddings", task.embeddings) == "random",
        **task.defaults,
    }
    for conditions, layer in run.recipe.layers.items():
        situation = (run.preset, run.task, run.aspect, (defaults | given)["unit"])
        if all(condition in situation for condition in conditions.split()):
            defaults |= layer
    if str(encoder := given.get("encoder")).startswith("hf:"):
        defaults |= FINE_TUNING | _own_vectors(encoder, given)
    config = from_flat(defaults | given)
    _refuse_ignored(given, config)
    return config


def from_flat(values: Mapping[str, Any]) -> Config:
    run = RunConfig(**_among(RunConfig, values))
    method_class = run.recipe.config
    return Config(run, method_class(**_among(method_class, values)))


def default_workdir(config: Config) -> Path:
    """`runs/METHOD-TASK[-ASPECT]`, with a digest of any settings that are not the default."""
    in_effect = config.in_effect()
    named = {key: value for key, value in in_effect.items() if key in ("task", "aspect")}
    named = {"method": config.run.method, **named}
    name, usual = "-".join(named.values()), resolve(named).flat()
    # Only the changes count, so that an option added later renames no folder.
    if changes := sorted(config.flat().items() - usual.items()):
        name += "-" + hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:6]
    return Path("runs", name)


def _own_vectors(encoder: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    own = {"embeddings": encoder, "normalize_embeddings": False, "principal_components": 0}
    for name, value in own.items():
        if given.get(name, value) != value:
            raise JaxratError(
                f"--encoder={encoder} needs its own word vectors, as they are. Leave out --{name}."
            )
    return own


def _refuse_ignored(given: Mapping[str, Any], config: Config) -> None:
    known, used, idle = all_options(), config.flat(), config.idle()
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean --{close[0]}?" if close else ""
            raise JaxratError(f"There is no option --{name}.{hint}")
        if name not in used:
            method, task = config.run.method, config.run.task
            where = f" on {task}" if method in METHODS and method in PAIR_METHODS else ""
            raise JaxratError(f"--method={method} does not use --{name}{where}. Leave it out.")
        if name in idle:
            raise JaxratError(f"--{name} only acts with {idle[name]}. Leave it out.")


def _fields(cls: type[Any]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)}


def _among(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in _fields(cls) if name in values}
