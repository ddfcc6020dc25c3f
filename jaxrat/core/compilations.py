"""Keeps compiled programs from one process to the next, in JAX's persistent cache."""

import contextlib
import os
from pathlib import Path

from jaxrat.core import files

WORTH_KEEPING = 0.2  # Seconds of compiling. Most of our programs take under JAX's default of 1.


def folder() -> Path:
    return files.cache_dir() / "compiled"


def keep() -> None:
    """Turns the cache on, unless the user has a folder for it or has turned it off."""
    import jax

    given = jax.config.values
    if given["jax_compilation_cache_dir"] is not None or not given["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
    if os.access(folder(), os.W_OK):  # Or else JAX would warn of every program.
        jax.config.update("jax_compilation_cache_dir", str(folder()))
        if given["jax_persistent_cache_min_compile_time_secs"] == 1:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", WORTH_KEEPING)
