"""Turns JAX's persistent cache on before JAX is imported, and mends its damaged entries."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

from jaxrat.core import compilations

_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def cache() -> None:
    """JAX writes an entry in place and never again, so a write that was stopped would stay.

    It warns of such an entry just before it compiles anew. Deleted then, the entry is rewritten.
    """
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(compilations.folder()))
    os.environ.setdefault(
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(compilations.WORTH_KEEPING)
    )
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *others: Any, **named: Any) -> None:
        if found := re.match(_UNREADABLE, str(message)):
            _delete_damaged(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]), found[1])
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
