"""Imports a user's function or estimator by its name."""

import importlib
import re
from typing import Any

from jaxrat.errors import JaxratError

FUNCTION = re.compile(r"([\w.]{2,}):([\w.]+)")  # A single letter would be a Windows drive.


def function_named(name: str, option: str) -> Any:
    """Returns the object that MODULE:FUNCTION names. Errors blame the user's `option`."""
    module, _, path = name.partition(":")
    try:
        found: Any = importlib.import_module(module.removesuffix(".py"))
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except Exception as error:
        raise JaxratError(
            f"`{option}` is {name}, which cannot be imported ({type(error).__name__}: {error})."
        ) from error
    return found
