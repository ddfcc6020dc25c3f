"""The metrics that a run can have, known before it is trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrat.config.settings import Config
from jaxrat.core.examples import Example
from jaxrat.evaluation import metrics
from jaxrat.evaluation.calibration import Calibration
from jaxrat.evaluation.inference import Prediction

_FAITHFULNESS = ("comprehensiveness", "sufficiency", "comprehensiveness_aopc", "sufficiency_aopc")
_STABILITY = (
    *("attention_jsd", "attention_jsd_swap", "prediction_tvd", "prediction_tvd_swap"),
    *("attention_entropy", "topk_overlap"),
)
_ATTACKS = ("attention_jsd_pgd", "prediction_tvd_pgd", "sensitivity")


def of_the_data(examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    """Those that need only predictions. Made-up ones are scored, on one example of each kind."""
    first: Any = examples[0].label
    rated = isinstance(first, tuple)
    kinds = {(rated or e.label, e.evidence is None): e for e in examples}.values()
    logits = np.zeros(len(first if rated else classes))
    made_up = [Prediction(logits, np.ones(e.size), np.ones(e.size)) for e in kinds]
    return list(metrics.score(list(kinds), made_up, 1.0, classes, Calibration()))


def of_the_model(config: Config, classes: Sequence[str]) -> list[str]:
    """Those that run the model again. One that keeps every word turns out to lack some."""
    task, settings = config.run.source, config.in_effect()
    sampled, attends = settings.get("faithfulness_examples"), "swaps" in settings
    names = ["posthoc_accuracy"] * config.posthoc
    names += ["mask_label_accuracy"] * (not task.rated and not task.paired)
    names += _FAITHFULNESS * bool(sampled) + _STABILITY * attends
    names += _ATTACKS * bool(sampled and attends)
    if task.prepare:
        names += ["default_token_attention", *(f"default_token_attention_{c}" for c in classes)]
    return names
