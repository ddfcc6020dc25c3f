"""A finished run of vanilla attention, from which `teacher` starts a student."""

from collections.abc import Mapping
from typing import Any

from jaxrat import files
from jaxrat.config.settings import WORD_VECTOR_OPTIONS, all_options
from jaxrat.core.options import check_value, fields_of
from jaxrat.data.tasks import DataConfig
from jaxrat.errors import JaxratError
from jaxrat.methods import METHODS
from jaxrat.run.folder import RunFolder
from jaxrat.run.inputs import differing_options

# What decides the data, the vectors and the network. The student must have the teacher's.
_SHARED = (
    *fields_of(DataConfig),
    *WORD_VECTOR_OPTIONS,
    *("encoder", "hidden_size", "kernel_size", "layer_norm", "similarity"),
)


def teacher_folder(path: str) -> RunFolder:
    folder = RunFolder(files.user_path(path))
    advice = "Give a finished run of `method='attention'`, or leave out `teacher` to train one."
    if not folder.config.exists():
        raise JaxratError(f"`teacher` is {path}, but there is no run there. {advice}")
    if (method := folder.read_manifest().config.run.method) != "attention":
        raise JaxratError(f"`teacher` is {path}, which is a run of {method}. {advice}")
    if folder.read_metrics() is None:
        raise JaxratError(f"`teacher` is {path}, which has not finished. {advice}")
    return folder


def teacher_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the teacher's settings for the data and the network, if `given` names a teacher."""
    if "teacher" not in given:
        return {}
    taught = [name for name, recipe in METHODS.items() if hasattr(recipe.config, "teacher")]
    if given.get("method") not in taught:
        raise JaxratError(f"`teacher` only acts with `method={' or '.join(taught)!r}`.")
    path = check_value(all_options()["teacher"], given["teacher"])
    teacher = teacher_folder(path).read_manifest()
    theirs = teacher.config.in_effect()
    shared = {name: theirs[name] for name in _SHARED if theirs.get(name) is not None}
    if names := differing_options({name: given[name] for name in given if name in shared}, teacher):
        raise JaxratError(
            f"`{names[0]}` is {given[names[0]]}, but the teacher in {path} has {shared[names[0]]}. "
            "Leave it out, or choose another `teacher`."
        )
    return shared
