"""Opens the best checkpoint of a run folder."""

import numpy as np

from jaxrat.core.examples import Example, from_pixels
from jaxrat.core.targets.calibration import UNCALIBRATED
from jaxrat.data.batching import encode, inference_batches
from jaxrat.errors import JaxratError
from jaxrat.evaluation.trained import Trained
from jaxrat.run.folder import RunFolder
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants


def open_run(folder: RunFolder) -> Trained:
    """Returns the run's method with the weights of its best checkpoint."""
    manifest = folder.read_manifest()
    checkpoints = Checkpoints(folder.checkpoints) if folder.is_set_up() else None
    if checkpoints is None or (checkpoints.best is None and manifest.config.learns):
        raise JaxratError(
            f"The run in {folder.path} has not finished an epoch. "
            "Run its training command again to go on with it."
        )
    embeddings = folder.read_embeddings()
    trained = Trained(manifest, embeddings, {}, {}, UNCALIBRATED)
    if trained.method.stages:
        image, method, table = trained.problem.image, trained.method, embeddings.table
        blank = from_pixels(np.zeros(image, np.uint8)) if image else Example("", ())
        _, batch = next(inference_batches(encode([blank], embeddings.vocabulary)))
        params, trained.extra = restore_best(method, table, batch, checkpoints)
        trained.params = constants(method, table, embeddings.constants) | params
        # The constants may be hundreds of MB, so the weights and the embeddings share one copy.
        shared = {name: trained.params[name] for name in embeddings.constants}
        trained.embeddings = embeddings._replace(constants=shared)
        trained.calibration = checkpoints.calibration
    return trained
