"""What to compare, in the words of the command line."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.config import all_options
from jaxrat.errors import JaxratError
from jaxrat.options import option_type

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_OF_THE_GRID = ("method", "task", "aspect", "seed")


class Experiment(NamedTuple):
    """A method may carry flags of its own, as in "a2r --budget=one". `options` are for all.

    The first method is the one that the others are measured against, and the first of `metrics`
    is the headline. `published` has rows of that metric as tables show it, by task or aspect.
    With `own_recipes`, the methods are not given one encoder and one number of epochs.
    """

    methods: Sequence[str]
    tasks: Sequence[str]
    aspects: Sequence[str] = ()
    seeds: Sequence[int] = (0, 1, 2)
    rates: Sequence[float] = ()
    options: Mapping[str, Any] = {}
    own_recipes: bool = False
    split: str = "test"
    metrics: Sequence[str] = ()
    title: str = ""
    published: Mapping[str, Mapping[str, float]] = {}
    differences: str = ""  # From the paper's data and set-up.


def options_of(method: str) -> dict[str, Any]:
    """A method's name and its own flags.

    >>> options_of("a2r --budget=one --epochs=2 --nocalibrate")
    {'method': 'a2r', 'budget': 'one', 'epochs': 2, 'calibrate': False}
    """
    name, *flags = re.split(r"\s+--", method.strip())
    return {"method": name} | dict(_option(flag, method) for flag in flags)


def _option(flag: str, method: str) -> tuple[str, Any]:
    types = {name: option_type(field) for name, field in all_options().items()}
    name, equals, text = flag.partition("=")
    if not equals and name not in types and types.get(name.removeprefix("no")) is bool:
        return name.removeprefix("no"), False
    if name not in types:
        raise JaxratError(f"--methods has {method!r}, but there is no option --{name}.")
    if name in _OF_THE_GRID:
        raise JaxratError(f"--methods has {method!r}, but --{name} must be the same for all.")
    if not equals and types[name] is bool:
        return name, True
    try:
        if equals:
            return name, _TRUTHS[text.lower()] if types[name] is bool else types[name](text)
    except (KeyError, ValueError):
        pass
    raise JaxratError(f"--methods has {method!r}, in which --{name} has no value that it can take.")
