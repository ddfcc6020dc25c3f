"""The best checkpoint of a run folder, with the method that can use it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example, from_pixels
from jaxrat.core.method import Method, Problem
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import encode, inference_batches
from jaxrat.data.text.embeddings import Embeddings
from jaxrat.errors import JaxratError
from jaxrat.evaluation.inference import Prediction
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants


class Trained(NamedTuple):
    manifest: Manifest
    embeddings: Embeddings
    problem: Problem
    method: Method
    params: Params
    extra: Extra
    calibration: Calibration

    def __reduce__(self) -> tuple[Any, ...]:
        """A method is closures, which pickle cannot hold, so it is built again."""
        return _rebuilt, (self.manifest, self.embeddings, self.params, self.extra, self.calibration)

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
    trained = _rebuilt(manifest, folder.read_embeddings(), {}, {}, UNCALIBRATED)
    _, embeddings, problem, method, *_ = trained
    if not method.stages:
        return trained
    blank = from_pixels(np.zeros(problem.image, np.uint8)) if problem.image else Example("", ())
    _, batch = next(inference_batches(encode([blank], embeddings.vocabulary)))
    params, extra = restore_best(method, embeddings.table, batch, checkpoints)
    params = constants(method, embeddings.table) | params
    return trained._replace(params=params, extra=extra, calibration=checkpoints.calibration)


def _rebuilt(
    manifest: Manifest,
    embeddings: Embeddings,
    params: Params,
    extra: Extra,
    calibration: Calibration,
) -> Trained:
    problem = manifest.problem(embeddings, steps_per_epoch=1)
    method = manifest.config.run.recipe.build(manifest.config.method, problem)
    return Trained(manifest, embeddings, problem, method, params, extra, calibration)
