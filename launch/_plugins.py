"""`--plugin`: a user's file or module that registers methods. It runs before flags are defined."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError


def define(values: flags.FlagValues) -> None:
    """Runs the plugins. It must precede the other flags, since a plugin's options become flags."""
    description = "A .py file or a module that registers methods of your own."
    flags.DEFINE_multi_string("plugin", [], description, flag_values=values)
    for plugin in dict.fromkeys(_plugin_names(sys.argv[1:])):
        _run(plugin)


def _plugin_names(arguments: Sequence[str]) -> Iterator[str]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = argument.partition("=")
        if flag in ("--plugin", "-plugin"):
            yield value if equals else following


def _run(plugin: str) -> None:
    path = files.user_path(plugin)
    if plugin.endswith(".py") and not path.is_file():
        raise JaxratError(f"--plugin is {plugin}, which does not exist.")
    try:
        if plugin.endswith(".py"):
            _import_file(path)
        else:
            importlib.import_module(plugin)
    except JaxratError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.absolute()]
        line = f" at line {lines[-1]}" if lines else ""
        raise JaxratError(
            f"--plugin is {plugin}, which failed{line} ({type(error).__name__}: {error})."
        ) from error


def _import_file(path: Path) -> None:
    """Imports a file under a prefixed name, since its own name may be that of a library."""
    spec = importlib.util.spec_from_file_location(f"jaxrat_plugin_{path.stem}", path.absolute())
    assert spec and spec.loader
    sys.path.append(str(path.absolute().parent))  # So that it can import the files beside it.
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
