"""What jaxrat raises when the user, not the code, has something to mend."""

import warnings
from pathlib import Path


class JaxratError(ValueError):
    """Bad input or a failed run. The message names the cause and the way out."""


class Diverged(JaxratError):
    """Training met a value that is not finite."""


class JaxratWarning(UserWarning):
    """The work went on, but its result may not be what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, JaxratWarning, stacklevel=2)


def damaged(path: Path, problem: object) -> JaxratError:
    """The error for a file of a run folder that cannot be used."""
    return JaxratError(
        f"{path} is damaged ({problem}). Restore it from a copy, or train again in a new `workdir`."
    )
