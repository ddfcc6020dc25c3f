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


class Mark(NamedTuple):
    """Names a checkpoint. `step` counts from the start of its stage."""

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
        self.latest: Mark | None = saved["latest"] and Mark(**saved["latest"])
        self.best: Mark | None = saved["best"] and Mark(**saved["best"])
        self.history: list[Record] = saved["history"]
        self.calibration = Calibration(**saved.get("calibration", {}))  # Format 1 has none.

    @property
    def best_record(self) -> Record | None:
        """The epoch that the best checkpoint ends."""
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
        """Makes `state` the latest, and adds the record of the epoch that it ends, if any.

        Given the calibration of its probabilities as `best`, it becomes the best too.
        """
        arrays = {name: np.asarray(leaf) for name, leaf in _by_name(state).items()}
        mark = Mark(stage, int(state.step), _digest_of_arrays(arrays))
        self._remove_unnamed()
        try:
            _write((self._folder / mark.name).resolve(), arrays)
        except Exception as error:  # TensorStore raises a ValueError, of many lines.
            self._remove_unnamed()
            kept = " The last one is kept." if self.latest else ""
            raise JaxratError(
                f"Cannot write a checkpoint in {self._folder}: {_cause(error)}.{kept} "
                "Mend that, and run the same command to go on."
            ) from error
        self.latest = mark
        if best:
            self.best, self.calibration = mark, best
        self.history = [*self.history, record] if record else self.history
        _write_index(
            self._folder, self.history, latest=mark, best=self.best, calibration=self.calibration
        )
        self._remove_unnamed()

    def restore(self, mark: Mark, template: Tree) -> Tree:
        """The parts of a saved state that `template` has, in its structure."""
        arrays = self.read(mark)
        leaves = []
        with files.reading(self._folder / mark.name):
            for name, expected in _by_name(template).items():
                if arrays[name].shape != expected.shape:
                    raise ValueError("its weights do not have the sizes that config.json gives")
                leaves.append(jax.numpy.array(arrays[name]))
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    def read(self, mark: Mark) -> dict[str, np.ndarray]:
        """A checkpoint's arrays, checked against the index."""
        with files.reading(self._folder / mark.name) as path:
            path.stat()
            try:
                arrays = jax.tree.map(np.asarray, _read(path.resolve()))
            except Exception as error:
                raise ValueError("Orbax cannot read it") from error
            if _digest_of_arrays(arrays) != mark.sha256:
                raise ValueError("its checksum is wrong")
        return arrays

    def _remove_unnamed(self) -> None:
        named = {self._folder / mark.name for mark in (self.latest, self.best) if mark}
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
    """Each host saves alone. Orbax's v1 would make several hosts all save to one path."""
    import orbax.checkpoint as ocp
    from orbax.checkpoint import v1

    if jax.process_count() == 1:
        v1.save(path, arrays)
    elif jax.process_index() == 0:
        alone = ocp.options.MultiprocessingOptions(**_alone())
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            checkpointer.save(path, arrays)
    else:  # Orbax writes NumPy's arrays on host 0 only. This folder will be thrown away.
        path.mkdir()
        np.savez(path / _FOLLOWERS_FILE, **arrays)


def _cause(error: Exception) -> str:
    """The system's own words, where a library has wrapped them."""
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
    for name, value in _alone().items():
        setattr(context.multiprocessing, name, value)
    with context:
        return v1.load(path)


def _alone() -> dict[str, Any]:
    """Orbax's options under which a host waits for no other."""
    host = jax.process_index()
    return {"primary_host": host, "active_processes": {host}, "barrier_sync_key_prefix": f"{host}"}


def _write_index(folder: Path, history: list[Record], **tuples: Mark | Calibration | None) -> None:
    index = {name: each and each._asdict() for name, each in tuples.items()}
    files.write_json(folder / "index.json", files.add_checksum({**index, "history": history}))


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _digest_of_arrays(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
