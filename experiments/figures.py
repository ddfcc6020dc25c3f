"""Figures that can be read on a light and on a dark page."""

import contextlib
from collections.abc import Iterator
from typing import Any

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError


def define_output(values: flags.FlagValues, default: str) -> None:
    description = f"The .svg file to write. Default: {default}."
    flags.DEFINE_string("output", default, description, flag_values=values)


@contextlib.contextmanager
def drawing(output: str, panels: int) -> Iterator[list[Any]]:
    """Yields axes side by side, and then writes them."""
    import matplotlib
    from matplotlib.figure import Figure

    from jaxrat.report.plots import STYLE

    if not output.lower().endswith(".svg"):
        raise JaxratError(f"--output is {output}, but must end in .svg.")
    style: Any = STYLE | {"svg.hashsalt": "jaxrat"}
    with files.writing(files.user_path(output)) as stream, matplotlib.rc_context(style):
        figure = Figure(figsize=(1 + 3.4 * panels, 3), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False, sharey=True)[0])
        figure.savefig(stream, format="svg", transparent=True, metadata={"Date": None})
