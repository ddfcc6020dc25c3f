"""Declares a hyperparameter once, with its help text and its range, on a frozen dataclass."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jaxrat.errors import JaxratError


class Allowed(NamedTuple):
    """A test of a value, and the words that finish "must be ..."."""

    test: Callable[[Any], bool]
    words: str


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


def option(
    default: Any,
    description: str,
    allowed: Allowed | None = None,
    needs: tuple[Any, ...] | None = None,
    *,
    before: Any = dataclasses.MISSING,
) -> Any:
    """A dataclass field. `needs` is another option, and its values with which this one acts.

    A new option gives as `before` the value that was in effect in runs saved without it.
    """
    metadata = {"help": description, "allowed": allowed, "needs": needs, "before": before}
    return dataclasses.field(default=default, metadata=metadata)


def need_words(field: dataclasses.Field) -> str:
    other, *values = field.metadata["needs"]
    return " or ".join([f"`{other}={values[0]!r}`", *map(str, values[1:])])


def option_type(field: dataclasses.Field) -> type:
    """The field's type, without its `| None`."""
    return (typing.get_args(field.type) or (field.type,))[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks every field on construction, and stores it as a plain Python value."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, checked(field, getattr(self, field.name)))

    def unused_options(self) -> dict[str, str]:
        """The options that the others switch off, each with the setting that it lacks."""
        return {
            field.name: need_words(field)
            for field in dataclasses.fields(self)
            if (needs := field.metadata["needs"]) and getattr(self, needs[0]) not in needs[1:]
        }


def checked(field: dataclasses.Field, value: Any) -> Any:
    """The value as a plain one of the field's type, if the field allows it."""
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
