"""The `jaxrat` command. `jaxrat train ...` is `python -m launch.train ...`, and so on."""

import importlib
import runpy
import sys
from pathlib import Path

import jaxrat
from launch import _command

COMMANDS = ("train", "explain", "evaluate", "compare", "export")


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in COMMANDS:
        if not sys.flags.safe_path:  # As `python -m` does, so that the user's modules are found.
            sys.path[0] = str(Path.cwd())
        del sys.argv[1]
        runpy.run_module(f"launch.{name}", run_name="__main__")
    elif name in _command.HELP_FLAGS:
        print(_help())
    elif name == "--version":
        print(f"jaxrat {jaxrat.__version__}")
    else:
        sys.exit(f"Error: {name!r} is not a command. Start with one of: {', '.join(COMMANDS)}.")


def _help() -> str:
    lines = [f"{jaxrat.__doc__}\n\n    jaxrat COMMAND [--name=value ...]\n    jaxrat --version\n"]
    for name in COMMANDS:
        summary = str(importlib.import_module(f"launch.{name}").__doc__).splitlines()[0]
        lines.append(f"  {name:<10}{summary}")
    return "\n".join([*lines, "\n`jaxrat COMMAND --help` lists a command's flags."])


if __name__ == "__main__":
    main()
