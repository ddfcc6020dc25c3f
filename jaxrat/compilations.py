"""Keeps compiled programs from one process to the next, in JAX's persistent cache."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from jaxrat import files

# Programs that compile faster are not cached. Most of ours take under JAX's default of 1 s.
_MIN_COMPILE_SECONDS = 0.2
_MOST_BYTES = 500_000_000  # Past this, JAX deletes the entries that have gone unused the longest.
_THRESHOLD_OPTION = "jax_persistent_cache_min_compile_time_secs"

_lock = threading.Lock()
_suspended: list[float] = []  # Each open `suspend_cache` block adds the threshold to restore.


def enable_cache() -> None:
    """Turns the cache on, unless the user has chosen a folder for it or has turned it off."""
    import jax

    given = jax.config.values
    unset = given["jax_compilation_cache_dir"] is None and given["jax_enable_compilation_cache"]
    if jax.distributed.is_initialized():
        _disable_default_cache()
    elif unset and (folder := _prepare_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if given["jax_compilation_cache_max_size"] == -1:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        if given[_THRESHOLD_OPTION] == 1:
            jax.config.update(_THRESHOLD_OPTION, _MIN_COMPILE_SECONDS)


def enable_cache_in_environment() -> None:
    """Turns the cache on through the environment, for a later import of JAX and for children."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _prepare_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault(_THRESHOLD_OPTION.upper(), str(_MIN_COMPILE_SECONDS))


@contextlib.contextmanager
def suspend_cache() -> Iterator[None]:
    """Caches nothing that the block compiles, since an export's programs embed its weights."""
    import jax

    with _lock:
        _suspended.append(_suspended[0] if _suspended else jax.config.values[_THRESHOLD_OPTION])
        jax.config.update(_THRESHOLD_OPTION, math.inf)
    try:
        yield
    finally:
        with _lock:
            usual = _suspended.pop()
            jax.config.update(_THRESHOLD_OPTION, math.inf if _suspended else usual)


def _prepare_folder() -> Path | None:
    """Returns jaxrat's cache folder, cleared of broken entries, or None if it is read-only.

    JAX writes an entry in place, and then the time of its last use. An entry that lacks that time
    was cut short, or is from a release whose cache had no limit.
    """
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError means that there is no home.
        (folder := files.cache_dir() / "compiled").mkdir(parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (folder / name).unlink(missing_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def _disable_default_cache() -> None:
    """Turns jaxrat's cache off, for a run on several hosts.

    Only host 0 would write to the cache, and would then skip compilations that the others wait in.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"] == str(files.cache_dir() / "compiled"):
        jax.config.update("jax_compilation_cache_dir", None)
        compilation_cache.reset_cache()
