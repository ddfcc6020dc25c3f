"""Describes what to compare, and loads the papers' tables from `experiments.toml`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from jaxrat.config.settings import all_options
from jaxrat.core.options import option_type
from jaxrat.data.tasks import DataConfig
from jaxrat.errors import JaxratError

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
# A method may not set these options, since they would change which examples are scored.
_THE_SAME_FOR_ALL = {"method", "seed", *DataConfig.__dataclass_fields__}
_THE_SAME_FOR_ALL -= {"extra_data", "balance", "training_words"}


class Experiment(NamedTuple):
    """A grid of methods, tasks, rates and seeds, and how to present its results.

    A method may carry flags, as in "a2r --budget=one", and `options` apply to all methods. The
    others are measured against the first method, and the first of `metrics` is the headline.
    `published` has a paper's rows of that metric as tables show it, by task or aspect. With one
    task, a row may be by metric instead. Each of the `conditions`, such as "bias=0.7", makes a
    separate task. With `own_recipes`, each method keeps its encoder and its number of epochs.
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
    differences: str = ""  # How the data and the set-up differ from the paper's.
    conditions: Sequence[str] = ()


def apply_flags(
    base: Experiment, fields: Mapping[str, Any], options: Mapping[str, Any]
) -> Experiment:
    """Applies a user's flags. Published figures are dropped if irrelevant, or get a caveat."""
    new = base._replace(options={**base.options, **options}, **fields)

    def agrees(condition: str) -> bool:
        return all(options.get(k, v) == v for k, v in condition_of(condition).items())

    new = new._replace(conditions=tuple(filter(agrees, base.conditions)))
    if list(new.metrics[:1]) != list(base.metrics[:1]) or set(new.tasks) - set(base.tasks):
        new = new._replace(published={})
    overrides = {"split": new.split} if new.split != base.split else {}
    overrides |= {
        k: v for k, v in options.items() if k != "embeddings" and v != base.options.get(k)
    }
    if overrides and (new.published or new.differences):
        flags = " ".join(f"--{name}={value}" for name, value in overrides.items())
        caveat = f"This has {flags}, which published figures and the rest of this note ignore."
        new = new._replace(differences=f"{caveat} {new.differences}".strip())
    return new


def options_of(method: str) -> dict[str, Any]:
    """Parses a method's name and its flags into options.

    >>> options_of("a2r --budget=one --epochs=2 --nocalibrate")
    {'method': 'a2r', 'budget': 'one', 'epochs': 2, 'calibrate': False}
    """
    name, *flags = re.split(r"\s+--", method.strip())
    return {"method": name} | dict(_parse_flag(flag, method) for flag in flags)


def condition_of(condition: str) -> dict[str, Any]:
    """Parses a condition into the option that it sets.

    >>> condition_of("skew=10")
    {'skew': 10}
    """
    name, _, text = condition.partition("=")
    return {name: option_type(all_options()[name])(text)}


def _parse_flag(flag: str, method: str) -> tuple[str, Any]:
    types = {name: option_type(field) for name, field in all_options().items()}
    name, equals, text = flag.partition("=")
    if not equals and name not in types and types.get(name.removeprefix("no")) is bool:
        return name.removeprefix("no"), False
    if name not in types:
        raise JaxratError(f"--methods has {method!r}, but there is no option --{name}.")
    if name in _THE_SAME_FOR_ALL:
        raise JaxratError(f"--methods has {method!r}, but --{name} must be the same for all.")
    if not equals and types[name] is bool:
        return name, True
    try:
        if equals:
            return name, _TRUTHS[text.lower()] if types[name] is bool else types[name](text)
    except (KeyError, ValueError):
        pass
    raise JaxratError(f"--methods has {method!r}, in which --{name} has no value that it can take.")


def _read_experiments() -> dict[str, Experiment]:
    file = resources.files("jaxrat.compare").joinpath("experiments.toml")
    entries = tomllib.loads(file.read_text("utf-8"))
    caveats = entries.pop("caveats")
    return {name: _parse_experiment(fields, caveats) for name, fields in entries.items()}


def _parse_experiment(fields: dict[str, Any], caveats: dict[str, str]) -> Experiment:
    columns, rows = fields.pop("columns", ()), fields.pop("published", {})
    return Experiment(
        published={source: dict(zip(columns, row, strict=True)) for source, row in rows.items()},
        options={"faithfulness_examples": 0} | fields.pop("options", {}),
        differences=fields.pop("differences", "").format_map(caveats),
        own_recipes=True,
        **fields,
    )


EXPERIMENTS = _read_experiments()
