"""The best checkpoint of a run folder, with the method that can use it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example, from_pixels
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import encode, inference_batches
from jaxrat.errors import JaxratError
from jaxrat.evaluation.inference import Prediction
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants


@dataclasses.dataclass
class Trained:
    manifest: Manifest
    embeddings: Embeddings
    params: Params
    extra: Extra
    calibration: Calibration

    def __post_init__(self) -> None:
        config = self.manifest.config
        self.problem = self.manifest.problem(self.embeddings, steps_per_epoch=1)
        self.method = config.run.recipe.build(config.method, self.problem)

    def __reduce__(self) -> tuple[Any, ...]:
        """A method is closures, which pickle cannot hold, so it is built again."""
        return Trained, (self.manifest, self.embeddings, self.params, self.extra, self.calibration)

    @property
    def attends(self) -> bool:
        """Whether it reads every word, so that a highlight is only where it attends most."""
        return bool(self.method.attend or self.manifest.config.run.source.prepare)

    def masks_or_attention(
        self, predictions: Sequence[Prediction]
    ) -> list[Float[np.ndarray, " units"]]:
        """What the predictor is told besides the words: the attention, or the mask."""
        return [p.scores if self.attends else 1.0 * p.mask for p in predictions]


def open_run(folder: RunFolder) -> Trained:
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
        # One copy of what may be hundreds of MB.
        shared = {name: trained.params[name] for name in embeddings.constants}
        trained.embeddings = embeddings._replace(constants=shared)
        trained.calibration = checkpoints.calibration
    return trained
