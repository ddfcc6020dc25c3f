"""Opens a folder that may hold a run or an export."""

import os

from jaxrat import files
from jaxrat.blackbox import option
from jaxrat.blackbox.sources import RunPredictor
from jaxrat.errors import JaxratError
from jaxrat.export.loaded import LoadedExport
from jaxrat.methods.posthoc.shared import is_function, is_pretrained
from jaxrat.run.folder import RunFolder
from jaxrat.run.formats.migration import advise_training_again
from jaxrat.run.load import GivenBox, LoadedRun, load_run


def load_run_or_export(
    workdir: str | os.PathLike, black_box: GivenBox = None
) -> LoadedRun | LoadedExport:
    """Opens a run or an export. An exported explainer's black box is given, or is on the hub."""
    if not RunFolder(path := files.user_path(workdir)).is_export():
        return load_run(workdir, black_box)
    export = LoadedExport(path)
    if export.retired:
        advise_training_again(path)
    if black_box is not None and not export.needs_box:
        raise JaxratError(f"{path} is an export, which has no black box. Leave that out.")
    if black_box is None and is_pretrained(name := export.facts.get("black_box")):
        black_box = name
    if isinstance(black_box, str | os.PathLike) and not is_function(os.fspath(black_box)):
        black_box = RunPredictor(load_run_or_export(black_box))
    if black_box is not None and export.needs_box:
        export.box = option.export_box(export, black_box)
    export.check_black_box()
    return export
