"""Declares options: the fields of a config, which is a frozen dataclass with no behaviour.

An option has a default, a description, a valid range and the conditions under which it acts. A
config may also list `RULES`, which concern several options. The functions here derive every check
from those declarations.
"""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError


class Allowed(NamedTuple):
    """The valid range of an option: a test, and the words that finish "must be ..."."""

    test: Callable[[Any], bool]
    words: str


class Condition(NamedTuple):
    """A test of a run's settings, and the words that finish "only acts with ..."."""

    test: Callable[[Any], Any]
    words: str


class Needs(NamedTuple):
    """A rule that adds a condition to options which another config declares."""

    condition: Condition
    names: Iterable[str]


class Conflict(NamedTuple):
    """A rule that refuses the configs for which `test` holds. `message` may use `{config}`."""

    test: Callable[[Any], Any]
    message: str


POSITIVE = Allowed(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Allowed(lambda value: value >= 0, "0 or more")
FRACTION = Allowed(lambda value: 0 < value <= 1, "a fraction above 0 and at most 1, such as 0.3")
BELOW_ONE = Allowed(lambda value: 0 <= value < 1, "at least 0 and below 1")
SEED = Allowed(lambda seed: 0 <= seed < 2**32, "from 0 to 4294967295")

KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: ((str, os.PathLike), "text"),
}


def one_of(names: Iterable[str]) -> Allowed:
    known = tuple(names)
    return Allowed(known.__contains__, f"one of: {', '.join(known)}")


def when(name: str, *values: Any) -> Condition:
    """Returns the condition that the option `name` has one of the `values`.

    >>> when("budget", "corpus", "text").words
    "`budget='corpus'` or text"
    """
    words = " or ".join([f"`{name}={values[0]!r}`", *map(str, values[1:])])
    return Condition(lambda settings: getattr(settings, name) in values, words)


def never(words: str) -> Condition:
    """Returns a condition that always fails, for an inherited option that a method ignores."""
    return Condition(lambda settings: False, words)


def option(
    default: Any,
    description: str,
    allowed: Allowed | None = None,
    needs: Iterable[Condition] = (),
    *,
    before: Any = dataclasses.MISSING,
) -> Any:
    """Returns a dataclass field for an option, which acts only if all that it `needs` holds.

    A new option gives as `before` the value that was in effect in runs saved without it.
    """
    metadata = {"help": description, "allowed": allowed, "needs": tuple(needs), "before": before}
    return dataclasses.field(default=default, metadata=metadata)


def same_as(config: type[Any], name: str) -> Any:
    """Returns a copy of another config's option, for a config that does not inherit from it."""
    field = fields_of(config)[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


def rules(*listed: Needs | Conflict) -> tuple[Needs | Conflict, ...]:
    """Returns the `RULES` of a config. They add to those of its ancestors, and remove none."""
    return listed


def fields_of(config: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(config)}


def values_for(config: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the `values` that are options of the config."""
    return {name: values[name] for name in fields_of(config) if name in values}


def option_type(field: dataclasses.Field) -> type:
    """Returns the field's type, without any `| None`."""
    return (typing.get_args(field.type) or (field.type,))[0]


def check_value(field: dataclasses.Field, value: Any) -> Any:
    """Returns the value as a plain one of the option's type. Raises if it is out of range."""
    if value is None and field.default is None:
        return None
    kind = option_type(field)
    accepted, words = KINDS[kind]
    allowed = field.metadata["allowed"]
    if kind is str and type(value) is int and allowed and allowed.test(str(value)):
        return str(value)  # As in `finetune=2`.
    fits = isinstance(value, accepted) and isinstance(value, bool) == (kind is bool)
    if not fits or (kind is float and not math.isfinite(value)):
        raise JaxratError(f"`{field.name}` is {value!r}, but must be {words}.")
    if allowed and not allowed.test(kind(value)):
        raise JaxratError(f"`{field.name}` is {value!r}, but must be {allowed.words}.")
    return kind(value)


def check_values(config: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the `values` that are options of the config, each checked."""
    fields = fields_of(config)
    return {name: check_value(fields[name], values[name]) for name in fields if name in values}


def check_config(config: Any) -> None:
    """Refuses a new config's invalid values and conflicts. It is each config's `__post_init__`."""
    vars(config).update(check_values(type(config), vars(config)))
    if conflict := _first_conflict(config, config):
        raise JaxratError(conflict.message.format(config=config))


def accepts(config: Any, name: str, value: Any) -> bool:
    """Returns whether the config would still be valid if its option `name` had this value."""
    allowed = fields_of(config)[name].metadata["allowed"]
    changed = _Joined(types.SimpleNamespace(**{name: value}), config)
    return (not allowed or allowed.test(value)) and not _first_conflict(config, changed)


def unused_options(*configs: Any) -> dict[str, str]:
    """Returns the options of a run's configs that do nothing, each with what it needs."""
    needs = [
        (field.name, condition)
        for config in configs
        for field in dataclasses.fields(config)
        for condition in field.metadata["needs"]
    ]
    for config in configs:
        for rule in _rules_of(config):
            if isinstance(rule, Needs):
                needs += [(name, rule.condition) for name in rule.names]
    settings = _Joined(*configs)
    return {name: condition.words for name, condition in needs if not condition.test(settings)}


def _first_conflict(config: Any, settings: Any) -> Conflict | None:
    conflicts = (rule for rule in _rules_of(config) if isinstance(rule, Conflict))
    return next((conflict for conflict in conflicts if conflict.test(settings)), None)


def _rules_of(config: Any) -> Iterator[Needs | Conflict]:
    for ancestor in reversed(type(config).__mro__):
        yield from vars(ancestor).get("RULES", ())


class _Joined:
    """The attributes of several objects under one name. The first object to have one wins."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __getattr__(self, name: str) -> Any:
        for part in self._parts:
            if hasattr(part, name):
                return getattr(part, name)
        raise AttributeError(name)
