"""Spells options as flags.

Messages and help texts name an option as Python's keyword, in backticks. A command, the terminal's
summary and the report show it as a flag.
"""

import ast
import re

from jaxrat.config.settings import all_options

# What the commands and the functions take besides the options of a run.
_ARGUMENTS = (
    *("workdir", "data_dir", "seeds", "seeds_at_once", "coordinator", "hosts", "host_index"),
    *("plugin", "split", "output", "against", "predictions", "all_words"),
    *("model", "methods", "input", "labels", "target_label", "max_queries"),
)
_KEYWORD = re.compile(r"""`(\w+)(?:=('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|[\w.+-]+))?`""")


def as_flags(text: str) -> str:
    """Returns the text with each option that it names spelt as a flag.

    >>> as_flags("Try `budget='text'`, `calibrate=False` or a higher `selection`, not `this`.")
    'Try --budget=text, --nocalibrate or a higher --selection, not `this`.'
    """

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in _ARGUMENTS and name not in all_options():
            return match[0]
        if value in (None, "True", "False"):
            return f"--no{name}" if value == "False" else f"--{name}"
        quoted = value.startswith(("'", '"'))
        return f"--{name}={ast.literal_eval(value) if quoted else value}"

    return _KEYWORD.sub(flag, text)
