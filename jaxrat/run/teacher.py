"""A finished run of vanilla attention, from which `teacher` starts a student."""

from collections.abc import Mapping
from typing import Any

from jaxrat import files
from jaxrat.config.resolve import resolve
from jaxrat.data.tasks import OwnDataConfig
from jaxrat.errors import JaxratError
from jaxrat.methods import METHODS
from jaxrat.run.folder import RunFolder
from jaxrat.run.inputs import differing_options

# What decides the data, the vectors and the network. The student must have the teacher's.
_SHARED = (
    *("task", "kind", "aspect", "extra_data", "bias", "max_examples"),
    *OwnDataConfig.__dataclass_fields__,
    *("embeddings", "embedding_size", "vocabulary_size", "unknown_buckets", "principal_components"),
    *("normalize_embeddings", "train_embeddings"),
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


def with_teachers_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, and the teacher's for the data and the network, if there is a teacher."""
    given = {name: value for name, value in options.items() if value is not None}
    if "teacher" not in given:
        return given
    taught = [name for name, recipe in METHODS.items() if hasattr(recipe.config, "teacher")]
    if given.get("method") not in taught:
        raise JaxratError(f"`teacher` only acts with `method={' or '.join(taught)!r}`.")
    own = {name: given[name] for name in ("method", "teacher")}
    path = resolve(own | {"task": "toy"}).method.teacher  # Any task will do to check the path.
    teacher = teacher_folder(path).read_manifest()
    theirs = teacher.config.in_effect()
    shared = {name: theirs[name] for name in _SHARED if theirs.get(name) is not None}
    if names := differing_options({name: given[name] for name in given if name in shared}, teacher):
        raise JaxratError(
            f"`{names[0]}` is {given[names[0]]}, but the teacher in {path} has {shared[names[0]]}. "
            "Leave it out, or choose another `teacher`."
        )
    return shared | given
