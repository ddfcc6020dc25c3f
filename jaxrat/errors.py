"""The errors and warnings that a user can act on."""

import warnings
from pathlib import Path


class JaxratError(ValueError):
    """Bad input or a failed run. The message names the cause and the remedy."""


class Diverged(JaxratError):
    """Training produced NaN or infinity."""


class JaxratWarning(UserWarning):
    """The work went on, but its result may not be what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, JaxratWarning, stacklevel=2)


def damaged(path: Path, problem: object) -> JaxratError:
    """Returns the error for an unusable file in a run folder."""
    return JaxratError(
        f"{path} is damaged ({problem}). Restore it from a copy, or train again in a new `workdir`."
    )
