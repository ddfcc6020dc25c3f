"""Chooses the metrics that a run gets. A name has one definition, and rates are fractions."""

from collections.abc import Sequence

import numpy as np

from jaxrat.config.settings import Config
from jaxrat.core.examples import Example, labels_of
from jaxrat.core.parts import Measures
from jaxrat.core.targets import Target
from jaxrat.data.input_kinds import InputKind
from jaxrat.evaluation import faithfulness, posthoc, shortcuts, stability
from jaxrat.evaluation.highlights import Highlights, highlight_measures, selected_share
from jaxrat.evaluation.inference import Prediction, logits_of


def prediction_measures(
    examples: Sequence[Example], predictions: Sequence[Prediction], target: Target, kind: InputKind
) -> Measures:
    """Returns the metrics that every run has, which need no further pass of the model."""
    found = target.measures(labels_of(examples), logits_of(predictions))
    if not kind.sequential:
        return {**found, "selected": selected_share([p.mask for p in predictions])}
    return {**found, **highlight_measures(examples, Highlights.of(predictions))}


def evaluators_of(config: Config, classes: Sequence[str]) -> dict[str, Sequence[str]]:
    """Returns the further evaluators that apply to a run, with the names of their metrics."""
    task, settings = config.run.dataset, config.in_effect()
    limit, kind = settings.get("faithfulness_examples"), task.input_kind
    attends = limit is not None and "swaps" in settings
    has_places = kind.sequential or kind.fixed_size
    evaluators = {
        "probe": (task.target.has_classes and has_places, [shortcuts.PROBE]),
        "default_tokens": (task.prepare, shortcuts.default_token_names(classes)),
        "posthoc": (config.posthoc, posthoc.NAMES),
        "stability": (attends, stability.NAMES),
        "attacks": (attends and limit, stability.ATTACK_METRICS),
        "faithfulness": (limit, faithfulness.MASK_METRICS + faithfulness.AOPC_METRICS),
    }
    return {name: names for name, (applies, names) in evaluators.items() if applies}


def metric_names(config: Config, examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    """Returns the metrics that a run can have on these examples, before it is trained.

    Some baselines are left out. A run that turns out to keep every word lacks some metrics.
    """
    task = config.run.dataset
    # Made-up predictions are scored, on one example of each class, with and without gold.
    by_kind = {(task.target.has_classes and e.label, e.evidence is None): e for e in examples}
    few = list(by_kind.values())
    made_up = [Prediction(np.zeros(len(classes)), np.ones(e.size), np.ones(e.size)) for e in few]
    found = prediction_measures(few, made_up, task.target(classes), task.input_kind)
    return [*found, *(name for each in evaluators_of(config, classes).values() for name in each)]
