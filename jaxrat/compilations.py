"""Keeps compiled programs from one process to the next, in JAX's persistent cache."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from jaxrat import files

_WORTH_KEEPING = 0.2  # Seconds of compiling. Most of our programs take under JAX's default of 1.
_MOST_BYTES = 500_000_000  # Past this, JAX deletes the entries that have gone unused the longest.
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"

_lock = threading.Lock()
_suspended: list[float] = []  # The usual `_LEAST_SECONDS`, once for each open `not_kept` block.


def keep() -> None:
    """Turns the cache on, unless the user has a folder for it or has turned it off."""
    import jax

    given = jax.config.values
    unset = given["jax_compilation_cache_dir"] is None and given["jax_enable_compilation_cache"]
    if jax.distributed.is_initialized():
        _leave_our_folder()
    elif unset and (folder := _prepared_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if given["jax_compilation_cache_max_size"] == -1:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        if given[_LEAST_SECONDS] == 1:
            jax.config.update(_LEAST_SECONDS, _WORTH_KEEPING)


def keep_in_command() -> None:
    """The same before JAX is imported, and for child processes too."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _prepared_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault(_LEAST_SECONDS.upper(), str(_WORTH_KEEPING))


@contextlib.contextmanager
def not_kept() -> Iterator[None]:
    """Stores nothing that the block compiles. Each of an export's programs holds its weights."""
    import jax

    with _lock:
        _suspended.append(_suspended[0] if _suspended else jax.config.values[_LEAST_SECONDS])
        jax.config.update(_LEAST_SECONDS, math.inf)
    try:
        yield
    finally:
        with _lock:
            usual = _suspended.pop()
            jax.config.update(_LEAST_SECONDS, math.inf if _suspended else usual)


def _prepared_folder() -> Path | None:
    """Our folder without its broken entries, or None if it cannot be written.

    JAX writes an entry in place, and then the time of its last use. An entry that lacks that time
    was cut short, or is from a release whose cache had no limit.
    """
    with contextlib.suppress(OSError, RuntimeError):  # The second is raised if there is no home.
        (folder := files.cache_dir() / "compiled").mkdir(parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (folder / name).unlink(missing_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def _leave_our_folder() -> None:
    """Only host 0 would write there. It would then skip compilations in which the others wait."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"] == str(files.cache_dir() / "compiled"):
        jax.config.update("jax_compilation_cache_dir", None)
        compilation_cache.reset_cache()
