"""A method with its trained weights, which is all that the audit and an export need of a run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.config.settings import Manifest
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.types import Extra, Params
from jaxrat.data.tables.columns import Columns
from jaxrat.data.text.ignoring import digests_of, phrases_in
from jaxrat.evaluation.inference import Prediction
from jaxrat.pretrained.embeddings import Embeddings


@dataclasses.dataclass
class Trained:
    manifest: Manifest
    embeddings: Embeddings
    params: Params
    extra: Extra
    calibration: Calibration

    def __post_init__(self) -> None:
        self.config, self.vocabulary = self.manifest.config, self.embeddings.vocabulary
        run = self.config.run
        self.problem = self.manifest.problem(self.embeddings, steps_per_epoch=1)
        self.method = run.recipe.build(self.config.method, self.problem)
        self.columns = Columns(run.text_column, run.pair_column, run.label_column)
        self.ignored = digests_of(phrases_in(run.ignore))

    def __reduce__(self) -> tuple[Any, ...]:
        """A method is made of closures, which pickle cannot hold, so it is built again."""
        return Trained, (self.manifest, self.embeddings, self.params, self.extra, self.calibration)

    @property
    def attends(self) -> bool:
        """Whether the model reads every word, so that a highlight is only where it attends most."""
        return bool(self.method.attend or self.config.run.dataset.prepare)

    @property
    def marking(self) -> str:
        """What a highlight means, as a key of `report.text.MARKINGS`."""
        if self.config.posthoc:
            return "posthoc"
        if self.config.gives_evidence:
            return "evidence"
        return "attended" if self.attends else "seen"

    def masks_or_attention(
        self, predictions: Sequence[Prediction]
    ) -> list[Float[np.ndarray, " units"]]:
        """Returns what the predictor is given besides the words: the attention, or the mask."""
        return [p.scores if self.attends else 1.0 * p.mask for p in predictions]
