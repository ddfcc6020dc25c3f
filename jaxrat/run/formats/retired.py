"""What becomes of the runs and exports of 0.2.0's default recipe, which can no longer train."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrat.core.examples import Corpus
from jaxrat.errors import JaxratError, warn
from jaxrat.run.folder import RunFolder
from jaxrat.run.inputs import differing_options


def advise_training_again(path: Path) -> None:
    warn(
        f"{path} is from jaxrat 0.2.0's linear recipe, in which words that are not highlighted can "
        "decide the label, and whose exports can give private words away. It answers as it did. "
        "Train it again, in a new `workdir`."
    )


def require_finished(folder: RunFolder, typed: Mapping[str, Any], corpus: Corpus | None) -> None:
    """Refuses a command on such a run, unless it agrees with the run and that has finished."""
    saved = folder.read_manifest()
    if differing_options(typed, saved) or (corpus and corpus.fingerprint() != saved.corpus):
        problem = "with other settings or rows"
    elif folder.read_metrics() is None:
        problem = "which has not finished and cannot resume"
    else:
        return
    raise JaxratError(
        f"{folder.path} holds a run of jaxrat 0.2.0's linear recipe, {problem}. Choose another "
        "`workdir`, or delete this one."
    )
