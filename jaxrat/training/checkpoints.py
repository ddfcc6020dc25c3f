"""The latest and the best state of a run, saved with Orbax.

A checkpoint counts only once `index.json` names it, and that file is replaced in one step. So
wherever a process dies, the folder holds a whole state and the history that led to it. Arrays are
saved from the host, by name, so that they load on any devices.
"""

import errno
import glob
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxrat import files
from jaxrat.core.kernel import State
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.errors import JaxratError

Tree = TypeVar("Tree")
Record = dict[str, Any]  # One epoch of the history.

_FOLLOWERS_FILE = "arrays.npz"


class Entry(NamedTuple):
    """A checkpoint's entry in the index. `step` counts from the start of its stage."""

    stage: int
    step: int
    sha256: str

    @property
    def name(self) -> str:
        return f"stage{self.stage}-step{self.step}"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        """Opens a folder that `create` has made."""
        self._folder = folder
        self.reload()

    def reload(self) -> None:
        with files.reading(self._folder / "index.json") as index:
            saved = files.verify_checksum(json.loads(index.read_bytes()))
        self.latest: Entry | None = saved["latest"] and Entry(**saved["latest"])
        self.best: Entry | None = saved["best"] and Entry(**saved["best"])
        self.history: list[Record] = saved["history"]
        self.calibration = Calibration(**saved.get("calibration", {}))  # Format 1 has none.

    @property
    def best_record(self) -> Record | None:
        """The record of the epoch that ended with the best checkpoint."""
        if self.best is None:
            return None
        stages = [list(each) for _, each in itertools.groupby(self.history, lambda r: r["stage"])]
        start = stages[self.best.stage - 1][-1]["step"] if self.best.stage else 0
        return next(r for r in stages[self.best.stage] if r["step"] == start + self.best.step)

    @staticmethod
    def create(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        _write_index(folder, [], latest=None, best=None, calibration=UNCALIBRATED)

    def save(
        self, state: State, stage: int, record: Record | None, best: Calibration | None
    ) -> None:
        """Makes `state` the latest checkpoint, and adds the `record` of an epoch that it ends.

        If `best` gives the calibration of its probabilities, it becomes the best checkpoint too.
        """
        arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(state).items()}
        entry = Entry(stage, int(state.step), _digest_of_arrays(arrays))
        self._remove_unnamed()
        try:
            _write((self._folder / entry.name).resolve(), arrays)
        except Exception as error:  # TensorStore raises a ValueError, of many lines.
            self._remove_unnamed()
            kept = " The last one is kept." if self.latest else ""
            raise JaxratError(
                f"Cannot write a checkpoint in {self._folder}: {_cause(error)}.{kept} "
                "Fix that, and run the same command to go on."
            ) from error
        self.latest = entry
        if best:
            self.best, self.calibration = entry, best
        self.history = [*self.history, record] if record else self.history
        _write_index(
            self._folder, self.history, latest=entry, best=self.best, calibration=self.calibration
        )
        self._remove_unnamed()

    def restore(self, entry: Entry, template: Tree) -> Tree:
        """Returns the parts of a saved state that `template` has, in the template's structure."""
        arrays = self.read(entry)
        leaves = []
        with files.reading(self._folder / entry.name):
            for name, expected in _named_leaves(template).items():
                if arrays[name].shape != expected.shape:
                    raise ValueError("its weights do not have the sizes that config.json gives")
                leaves.append(jax.numpy.array(arrays[name]))
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    def read(self, entry: Entry) -> dict[str, np.ndarray]:
        """Returns a checkpoint's arrays, after checking them against the index."""
        with files.reading(self._folder / entry.name) as path:
            path.stat()
            try:
                arrays = jax.tree.map(np.asarray, _read(path.resolve()))
            except Exception as error:
                raise ValueError("Orbax cannot read it") from error
            if _digest_of_arrays(arrays) != entry.sha256:
                raise ValueError("its checksum is wrong")
        return arrays

    def _remove_unnamed(self) -> None:
        named = {self._folder / entry.name for entry in (self.latest, self.best) if entry}
        for path in set(self._folder.glob("stage*")) - named:
            shutil.rmtree(path)


def _write(path: Path, arrays: dict[str, Any]) -> None:
    if glob.escape(str(path)) == str(path):
        _save(path, arrays)
        return
    with tempfile.TemporaryDirectory() as folder:  # Orbax would take the path for a pattern.
        _save(Path(folder, path.name), arrays)
        shutil.move(Path(folder, path.name), path)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    """Saves the arrays from this host alone. Orbax's v1 would have all hosts save to one path."""
    import orbax.checkpoint as ocp
    from orbax.checkpoint import v1

    if jax.process_count() == 1:
        v1.save(path, arrays)
    elif jax.process_index() == 0:
        alone = ocp.options.MultiprocessingOptions(**_single_host_options())
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            checkpointer.save(path, arrays)
    else:  # Orbax writes NumPy's arrays on host 0 only. This folder will be thrown away.
        path.mkdir()
        np.savez(path / _FOLLOWERS_FILE, **arrays)


def _cause(error: Exception) -> str:
    """Returns the operating system's message, which a library may have wrapped in a longer one."""
    known = (words for words in map(os.strerror, errno.errorcode) if words in str(error))
    return max(known, key=len, default=str(error).partition("\n")[0][:200])


def _read(path: Path) -> Any:
    from orbax.checkpoint import v1

    part = path / "state/ocdbt.process_0"
    if (part / "manifest.ocdbt").exists() and not (path / "state/manifest.ocdbt").exists():
        # Format 1 left the one part unmerged, if its path had brackets.
        with tempfile.TemporaryDirectory() as folder:
            whole = shutil.copytree(path, Path(folder, path.name))
            shutil.copytree(part, whole / "state", dirs_exist_ok=True)
            return _read(whole)
    if (path / _FOLLOWERS_FILE).exists():
        with np.load(path / _FOLLOWERS_FILE) as arrays:
            return dict(arrays)
    context = v1.Context()
    for name, value in _single_host_options().items():
        setattr(context.multiprocessing, name, value)
    with context:
        return v1.load(path)


def _single_host_options() -> dict[str, Any]:
    """Returns the options under which Orbax waits for no other host."""
    host = jax.process_index()
    return {"primary_host": host, "active_processes": {host}, "barrier_sync_key_prefix": f"{host}"}


def _write_index(folder: Path, history: list[Record], **tuples: Entry | Calibration | None) -> None:
    index = {name: each and each._asdict() for name, each in tuples.items()}
    files.write_json(folder / "index.json", files.add_checksum({**index, "history": history}))


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _digest_of_arrays(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
