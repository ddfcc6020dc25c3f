"""Keeps compiled programs from one process to the next, in JAX's persistent cache."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

from jaxrat.core import files

_WORTH_KEEPING = 0.2  # Seconds of compiling. Most of our programs take under JAX's default of 1.
_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def keep() -> None:
    """Turns the cache on, unless the user has a folder for it or has turned it off."""
    import jax

    given = jax.config.values
    if given["jax_compilation_cache_dir"] is not None or not given["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError, RuntimeError):  # The second, if the user has no home.
        (folder := files.cache_dir() / "compiled").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):  # Or else JAX would warn of every program.
            jax.config.update("jax_compilation_cache_dir", str(folder))
            if given["jax_persistent_cache_min_compile_time_secs"] == 1:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
            _mend(folder)


def keep_in_command() -> None:
    """The same before JAX is imported, and for child processes too."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(files.cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(_WORTH_KEEPING))
    _mend(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _mend(folder: Path) -> None:
    """JAX writes an entry in place and never again, so a write that was stopped would stay.

    It warns of such an entry just before it compiles anew. Deleted then, the entry is rewritten.
    """
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *others: Any, **named: Any) -> None:
        if found := re.match(_UNREADABLE, str(message)):
            _delete_damaged(folder, found[1])
        else:
            show(message, *others, **named)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = mend_or_show


def _delete_damaged(folder: Path, program: str) -> None:
    """The warning does not say which of the program's entries it means."""
    from jax._src.compilation_cache import decompress_executable

    for entry in folder.glob(f"{glob.escape(program)}-*-cache"):
        try:
            decompress_executable(entry.read_bytes())
        except Exception:  # Each of JAX's three codecs has its own.
            with contextlib.suppress(OSError):
                entry.unlink()
