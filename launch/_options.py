"""Defines a flag for each option of a run, and describes it."""

import collections
import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

from absl import flags

from jaxrat.core.options import fields_of, option_type
from jaxrat.errors import JaxratError
from launch import _command

_DEFINERS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
TYPICAL_ROWS, TYPICAL_WORDS = 10_000, 20
_EXPLAINED = ("sst", "yelp", "imdb", "mnist", "fashion_mnist")
# The recipes that give some options another meaning, by their key in the registry.
_VARIANTS = {"linear": "With `linear`:", "imdb_shortcut": "On imdb_shortcut:"}


def settable() -> dict[str, dataclasses.Field]:
    """Returns all options but `kind`, which is found from the data."""
    from jaxrat.config.settings import all_options

    return {name: field for name, field in all_options().items() if name != "kind"}


def define(values: flags.FlagValues) -> None:
    shown = defaults() if _command.HELP_FLAGS & set(sys.argv[1:]) else {}
    for name, field in settable().items():
        if name in values:
            raise JaxratError(f"--plugin has an option {name}, which is a flag already. Rename it.")
        description = describe(field) + _default_sentences(*shown.get(name, ("", "")))
        # A flag has no default, since `resolve` must be able to tell what the user gave.
        define = flags.DEFINE_multi_string if name == "ignore" else _DEFINERS[option_type(field)]
        define(name, None, description, flag_values=values)


def given(values: flags.FlagValues) -> dict[str, Any]:
    from jaxrat.data.text.ignoring import as_setting

    found = {name: values[name].value for name in settable() if values[name].value is not None}
    return {name: as_setting(v) if isinstance(v, list) else v for name, v in found.items()}


def describe(field: dataclasses.Field) -> str:
    """Returns an option's meaning, its valid range and what it needs, with flags for keywords."""
    from jaxrat.config.settings import as_flags
    from jaxrat.methods import RECIPES, method_names

    parts = _sentences(field)
    if field.name == "method":
        parts.append(f"Must be one of: {', '.join(method_names())}.")
    for key, opening in _VARIANTS.items():
        [recipe, *_] = RECIPES[key].values()
        variant = fields_of(recipe.config).get(field.name, field)
        if variant.metadata["help"] != field.metadata["help"]:
            added = " ".join(part for part in _sentences(variant) if part not in parts)
            parts += [opening, added.replace("Must be", "There it must be")]
    return as_flags(" ".join(parts))


def _sentences(field: dataclasses.Field) -> list[str]:
    parts = [field.metadata["help"]]
    if allowed := field.metadata["allowed"]:
        parts.append(f"Must be {allowed.words}.")
    if needs := field.metadata["needs"]:
        parts.append(f"Only with {', and '.join(need.words for need in needs)}.")
    return parts


def _default_sentences(on_file: str, on_tasks: str) -> str:
    if on_file == on_tasks:
        return f" Default: {on_file}." if on_file else ""
    places = {"a typical file of yours": on_file, "built-in tasks": on_tasks}
    return "".join(f" Default on {place}: {value}." for place, value in places.items() if value)


def defaults() -> dict[str, tuple[str, str]]:
    """Returns each option's resolved default on a typical file, and on the built-in tasks.

    The second is HardKuma's, by task. An option that HardKuma lacks is given by method.
    """
    import numpy as np

    from jaxrat.config.presets import Facts
    from jaxrat.config.resolve import resolve
    from jaxrat.data.tasks import TASKS, UserDataConfig
    from jaxrat.data.user_data import Statistics
    from jaxrat.methods import RECIPES

    lengths = np.full(TYPICAL_ROWS, TYPICAL_WORDS)
    statistics = Statistics(lengths, lengths, {}, (TYPICAL_ROWS // 2,) * 2)
    on_file = resolve({"task": "file.csv"}, Facts(statistics=statistics))
    by_task = {task: resolve({"task": task}) for task in TASKS}
    hardkuma = {task: each for task, each in by_task.items() if each.run.method == "hardkuma"}
    by_method = {name: resolve({"task": "sst", "method": name}) for name in RECIPES["texts"]}

    found = {}
    for name in settable().keys() - {"task"}:
        choices = [by_task] if name == "method" else [hardkuma, by_method]
        if name == "k":  # Each task sets it for every explainer.
            choices = [{task: resolve({"task": task, "method": "l2x"}) for task in _EXPLAINED}]
        elif name in fields_of(UserDataConfig):
            choices = []
        on_tasks = ""
        for configs in choices:
            having = {key: each for key, each in configs.items() if name in each.flat()}
            values = {key: _value(each, name) for key, each in having.items()}
            on_tasks = on_tasks or _summarise(values)
        value = _value(on_file, name) if name in on_file.in_effect() else None
        found[name] = "" if value is None else _spell(value), on_tasks
    return found


def _value(config: Any, name: str) -> Any:
    settings = config.flat()
    dev_chooses = name == "selection" and settings.get("selection_cost")
    return "chosen on dev" if dev_chooses else settings[name]


def _summarise(values: Mapping[str, Any]) -> str:
    """Returns the commonest value, and the exceptions.

    >>> _summarise({"sst": 7, "toy": 8, "hate": 7})
    '7 (toy: 8)'
    """
    if all(value is None for value in values.values()):
        return ""
    keys = collections.defaultdict(list)
    for key, value in values.items():
        keys[_spell(value)].append(key)
    usual, *others = sorted(keys, key=lambda value: -len(keys[value]))
    exceptions = "; ".join(f"{', '.join(keys[value])}: {value}" for value in others)
    return f"{usual} ({exceptions})" if others else usual


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)
