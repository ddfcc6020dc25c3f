"""Resolves what the user asked for into every setting of a run."""

import dataclasses
import difflib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.data.tasks import TASKS
from jaxrat.errors import JaxratError
from jaxrat.methods import METHODS
from jaxrat.options import POSITIVE, Allowed, Options, one_of, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(Options):
    """The settings that are not a method's own."""

    method: str = option("hardkuma", "The method to train.", one_of(METHODS))
    task: str = option(None, "The corpus to train on.", one_of(TASKS))
    preset: str = option(
        "default", "`paper` takes the defaults from the paper.", one_of(["default", "paper"])
    )
    seed: int = option(
        0,
        "Seeds the weights, the noise and the order of batches.",
        Allowed(lambda seed: 0 <= seed < 2**32, "from 0 to 4294967295"),
    )
    max_examples: int | None = option(None, "Caps every split, for a quick try.", POSITIVE)
    unit: str = option("word", "What is selected.", one_of(["word"]))
    embeddings: str = option(
        None,
        "A GloVe, word2vec or fastText text file (plain, .gz or .zip), glove.840B, glove.6B, "
        "hf:MODEL or random. Each task has its own default.",
    )
    embedding_size: int = option(
        300, "Size of the word vectors.", POSITIVE, needs=("embeddings", "random")
    )
    normalize_embeddings: bool = option(
        True, "Whether to centre the word vectors and give them all one length."
    )


class Config(NamedTuple):
    run: RunConfig
    method: Any

    def flat(self) -> dict[str, Any]:
        return dataclasses.asdict(self.run) | dataclasses.asdict(self.method)

    def in_effect(self) -> dict[str, Any]:
        """The settings without those that other settings switch off."""
        values, fields = self.flat(), _fields(RunConfig) | _fields(type(self.method))
        needs = {name: field.metadata["needs"] for name, field in fields.items()}
        return {
            name: values[name]
            for name, need in needs.items()
            if not need or values[need[0]] == need[1]
        }


def all_options() -> dict[str, dataclasses.Field]:
    """The fields of the run and of every method, by name."""
    classes: list[type] = [RunConfig, *(recipe.config for recipe in METHODS.values())]
    return {name: field for cls in classes for name, field in _fields(cls).items()}


def resolve(options: Mapping[str, Any]) -> Config:
    """Later layers win: the declared defaults, the preset's or else the task's, then `options`."""
    given = {name: value for name, value in options.items() if value is not None}
    run = RunConfig(**_among(RunConfig, given))
    if run.task is None:
        raise JaxratError(f"--task is missing. It must be one of: {', '.join(TASKS)}.")
    task, recipe = TASKS[run.task], METHODS[run.method]
    defaults = {
        "selection": task.selection,
        "embeddings": task.embeddings,
        "embedding_size": task.embedding_size,
        "train_embeddings": given.get("embeddings", task.embeddings) == "random",
        **recipe.presets.get(run.preset, recipe.tasks.get(run.task, {})),
    }
    config = from_flat(defaults | given)
    _refuse_ignored(given, config)
    return config


def from_flat(values: Mapping[str, Any]) -> Config:
    run = RunConfig(**_among(RunConfig, values))
    method_class = METHODS[run.method].config
    return Config(run, method_class(**_among(method_class, values)))


def default_workdir(config: Config) -> Path:
    """`runs/METHOD-TASK`, with a digest of the settings that are not the default, if any."""
    name = f"{config.run.method}-{config.run.task}"
    usual = resolve({"method": config.run.method, "task": config.run.task}).flat()
    # Only the changes count, so that an option added later renames no folder.
    if changes := sorted(config.flat().items() - usual.items()):
        name += "-" + hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:6]
    return Path("runs", name)


def _refuse_ignored(given: Mapping[str, Any], config: Config) -> None:
    known, used, in_effect = all_options(), config.flat(), config.in_effect()
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean --{close[0]}?" if close else ""
            raise JaxratError(f"There is no option --{name}.{hint}")
        if name not in used:
            raise JaxratError(f"--method={config.run.method} does not use --{name}. Leave it out.")
        if name not in in_effect:
            other, value = known[name].metadata["needs"]
            raise JaxratError(f"--{name} only acts with --{other}={value}. Leave it out.")


def _fields(cls: type[Any]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)}


def _among(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in _fields(cls) if name in values}
