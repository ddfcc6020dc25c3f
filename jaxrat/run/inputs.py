"""Compares the paths that a run reads, and keeps outputs from overwriting them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.config.settings import Config, Manifest
from jaxrat.data.tasks import IN_MEMORY
from jaxrat.errors import JaxratError
from jaxrat.pretrained.snapshots import model_name_in
from jaxrat.run.folder import RunFolder

_ROWS = ("task", "dev_file", "test_file")
_PATHS = (*_ROWS, "embeddings", "encoder", "teacher", "black_box")


def locate_inputs(config: Config, data_dir: Path) -> dict[str, str]:
    """Returns the absolute path of each option that names an existing file or folder."""
    paths = {name: _path(value) for name, value in _path_options(config).items()}
    paths |= {} if config.run.is_user_data else {"data_dir": data_dir}
    return {name: str(path.resolve()) for name, path in paths.items() if os.path.exists(path)}  # noqa: PTH110


def differing_options(asked: Mapping[str, Any], saved: Manifest) -> list[str]:
    """Returns the options whose asked and saved values differ. A path's spelling does not count."""

    def same(name: str, ours: Any, theirs: Any) -> bool:
        if name not in _PATHS or ours is None or theirs is None:
            return bool(ours == theirs) or str(ours) == theirs  # As in `finetune=2`.
        if (model_name_in(ours) is None) != (model_name_in(theirs) is None):
            return False
        return str(_path(ours).resolve()) in (str(_path(theirs).resolve()), saved.inputs.get(name))

    settings = saved.config.in_effect()
    return [k for k, theirs in settings.items() if k in asked and not same(k, asked[k], theirs)]


def refuse_overwriting(
    output: Path, folder: RunFolder, data_dir: Path, others: Iterable[Path] = ()
) -> None:
    """Refuses an output that is part of the run, of its inputs, or of the `others`."""
    manifest = folder.read_manifest()
    if any(output.resolve().is_relative_to(part.resolve()) for part in folder.parts):
        raise JaxratError(f"`output` would overwrite {output}, which is part of the run.")
    if not output.exists():
        return
    files.refuse_overwriting(output, [*others, *_input_paths(folder, manifest, data_dir)])
    for name, value in _path_options(manifest.config).items():
        lost = name not in manifest.inputs or not Path(manifest.inputs[name]).exists()
        if name in _ROWS and lost and _path(value).name in (output.name, output.resolve().name):
            raise JaxratError(
                f"`output` would overwrite {output}, which may be the run's `{name}={value!r}`. "
                "Choose another name."
            )


def _input_paths(folder: RunFolder, manifest: Manifest, data_dir: Path) -> Iterator[Path]:
    """Yields where the run's inputs were, and where they are if the project has been copied."""
    paths = [(name, Path(path)) for name, path in manifest.inputs.items()]
    paths += [] if manifest.config.run.is_user_data else [("data_dir", data_dir)]
    for name, value in _path_options(manifest.config).items():
        paths += [(name, base / _path(value)) for base in (Path(), *folder.path.resolve().parents)]
    for name, path in paths:
        if name in ("teacher", "black_box"):
            yield from RunFolder(path).parts
        elif name == "data_dir":  # A corpus with such files has a folder that is named for it.
            yield from filter(Path.is_dir, path.glob(f"{manifest.config.run.task}*"))
        elif name in (*_ROWS, *manifest.inputs):
            yield path


def _path_options(config: Config) -> Mapping[str, str]:
    names = _PATHS if config.run.is_user_data else _PATHS[1:]
    settings = config.flat()
    values = {name: settings.get(name) for name in names}
    in_memory = [name for name in _ROWS if values.get(name) == IN_MEMORY]
    return {name: value for name, value in values.items() if value and name not in in_memory}


def _path(value: str | os.PathLike) -> Path:
    return files.user_path(model_name_in(value) or value)
