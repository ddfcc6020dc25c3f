"""Finds the run that a command started, and its settings, even if a default has changed since."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrat.config.settings import Config
from jaxrat.data.io import hub
from jaxrat.data.io.snapshots import held_commits
from jaxrat.errors import JaxratError, warn
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.run.inputs import differing_options

Options = Mapping[str, Any]

_NAMING = {"method", "task", "aspect"}
_DIGEST = re.compile(r"-[0-9a-f]{6}\b")


def saved_run(path: Path, seeds: bool) -> Manifest | None:
    """The manifest in a folder, or of any of its seeds. None if none can be read."""
    for folder in sorted(path.glob("seed-*")) if seeds else [path]:
        with contextlib.suppress(JaxratError):
            return RunFolder(folder).read_manifest()
    return None


def former_defaults(saved: Manifest | None, typed: Options, config: Config) -> dict[str, Any]:
    """The run's settings that no flag gave, then or now, where today's `config` has others."""
    if saved is None or saved.config.retired:
        return {}
    theirs, differing = saved.config.flat(), set(differences(saved, config)) - {"seed"}
    if differing & set(typed):
        return {}
    if "linear" in differing:  # Today's recipe lacks most of a network's options.
        differing |= {k for k, v in saved.config.in_effect().items() if k not in config.flat()}
    return {name: theirs[name] for name in sorted(differing - set(saved.typed))}


def keep_commits(commits: Mapping[str, str], path: Path) -> bool:
    """Holds each model of the run in `path` at its commit. Returns whether the hub has moved on."""
    moved = False
    for model, commit in commits.items():
        newest = None
        with contextlib.suppress(JaxratError):  # The run may need nothing more from the hub.
            newest = hub.commit_of(hub.pinned(model))
        if newest not in (None, commit):
            moved = True
            warn(
                f"hf:{model} has changed since the run in {path} began. The run keeps commit "
                f"{commit[:7]}, and a new `workdir` gets today's."
            )
    held_commits().update(commits)
    return moved


def differences(saved: Manifest, config: Config) -> list[str]:
    asked = config.flat()
    if asked["label_type"] is None:  # It is inferred, and the rows are compared later.
        del asked["label_type"]
    return differing_options(asked, saved)


def refuse_other_config(folder: RunFolder, config: Config) -> None:
    saved = folder.read_manifest()
    theirs, asked = saved.config.flat(), config.flat()
    if names := differences(saved, config):
        names.sort(key=lambda name: name not in saved.typed)
        changes = [f"`{name}` was {theirs[name]} and is now {asked[name]}" for name in names[:4]]
        raise JaxratError(
            f"{folder.path} holds a run with a different config: {'; '.join(changes)}. "
            "Repeat its settings to resume it, or choose another `workdir`."
        )


def find_workdir(
    usual: Path, typed: Options, config: Config, seeds: bool, resumes: Callable[[Manifest], bool]
) -> Path:
    """The folder that this command chose before, or else `usual`, which today's defaults name.

    If an earlier default has put another run there, the name follows from the flags themselves.
    """
    settings = config.flat()
    flags = json.dumps({name: settings[name] for name in sorted(typed)})
    apart = usual.with_name(f"{usual.name}-{hashlib.sha256(flags.encode()).hexdigest()[:6]}")
    # A command with no other flags has always had the plain name.
    others = sorted(usual.parent.glob("*")) if set(typed) - _NAMING else []
    others = [path for path in others if _DIGEST.sub("", path.name) == _DIGEST.sub("", usual.name)]
    for path in (usual, apart, *others):
        if (saved := saved_run(path, seeds)) and resumes(saved):
            return path
    # Another file of the same name is refused there, since its user would mix the two runs up.
    taken = saved_run(usual, seeds)
    flagged = taken and set(differences(taken, config)) & {*typed, *taken.typed}
    return apart if flagged and "task" not in flagged else usual
