"""What jaxrat raises when the user, not the code, has something to mend."""

import warnings


class JaxratError(ValueError):
    """Bad input or a failed run. The message names the cause and the way out."""


class JaxratWarning(UserWarning):
    """The work went on, but its result may not be what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, JaxratWarning, stacklevel=2)
