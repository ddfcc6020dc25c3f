"""A flag for each option of a run."""

import dataclasses
from collections.abc import Callable
from typing import Any

from absl import flags

from jaxrat.core.options import need_words, option_type
from jaxrat.errors import JaxratError

_DEFINERS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def settable() -> dict[str, dataclasses.Field]:
    """All options but `kind`, which is found from the data."""
    from jaxrat.config.settings import all_options

    return {name: field for name, field in all_options().items() if name != "kind"}


def define(values: flags.FlagValues) -> None:
    for name, field in settable().items():
        if name in values:
            raise JaxratError(f"--plugin has an option {name}, which is a flag already. Rename it.")
        # No default here: `resolve` must be able to tell what the user gave.
        define = flags.DEFINE_multi_string if name == "ignore" else _DEFINERS[option_type(field)]
        define(name, None, describe(field), flag_values=values)


def given(values: flags.FlagValues) -> dict[str, Any]:
    from jaxrat.data.text.ignoring import as_setting

    found = {name: values[name].value for name in settable() if values[name].value is not None}
    return {name: as_setting(v) if isinstance(v, list) else v for name, v in found.items()}


def describe(field: dataclasses.Field) -> str:
    from jaxrat.config.flags import as_flags
    from jaxrat.methods import method_names

    parts = [field.metadata["help"]]
    if field.name == "method":
        parts.append(f"Must be one of: {', '.join(method_names())}.")
    if allowed := field.metadata["allowed"]:
        parts.append(f"Must be {allowed.words}.")
    if field.metadata["needs"]:
        parts.append(f"Only with {need_words(field)}.")
    if field.default is not None:
        parts.append(f"Default: {field.default}.")
    return as_flags(" ".join(parts))
