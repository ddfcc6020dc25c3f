"""Which metrics a run gets. A name always means one definition, and rates are fractions."""

from collections.abc import Sequence

import numpy as np

from jaxrat.config.settings import Config
from jaxrat.core.examples import Example, labels_of
from jaxrat.core.parts import Measures
from jaxrat.core.targets import Target
from jaxrat.data.input_kinds import InputKind
from jaxrat.evaluation import faithfulness, posthoc, shortcuts, stability
from jaxrat.evaluation.highlights import Highlights, highlight_measures, selected
from jaxrat.evaluation.inference import Prediction, logits_of


def prediction_measures(
    examples: Sequence[Example], predictions: Sequence[Prediction], target: Target, kind: InputKind
) -> Measures:
    """The metrics that every run has, and that need no further pass of a model."""
    found = target.measures(labels_of(examples), logits_of(predictions))
    if not kind.sequential:
        return {**found, "selected": selected([p.mask for p in predictions])}
    return {**found, **highlight_measures(examples, Highlights.of(predictions))}


def evaluators_of(config: Config, classes: Sequence[str]) -> dict[str, Sequence[str]]:
    """The further evaluators that apply to a run, each with the names of its metrics."""
    task, settings = config.run.source, config.in_effect()
    limit, kind = settings.get("faithfulness_examples"), task.input_kind
    attends = limit is not None and "swaps" in settings
    has_places = kind.sequential or kind.fixed_size
    every = {
        "probe": (task.target.has_classes and has_places, [shortcuts.PROBE]),
        "default_tokens": (task.prepare, shortcuts.default_token_names(classes)),
        "posthoc": (config.posthoc, posthoc.NAMES),
        "stability": (attends, stability.NAMES),
        "attacks": (attends and limit, stability.OF_ATTACKS),
        "faithfulness": (limit, faithfulness.OF_MASKS + faithfulness.OF_SCORES),
    }
    return {name: names for name, (applies, names) in every.items() if applies}


def metric_names(config: Config, examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    """The metrics that a run can have on these examples, known before it is trained.

    Some baselines are left out. A run that keeps every word turns out to lack some others.
    """
    task = config.run.source
    # Made-up predictions are scored, on one example of each class, with and without gold.
    few = {(task.target.has_classes and e.label, e.evidence is None): e for e in examples}.values()
    made_up = [Prediction(np.zeros(len(classes)), np.ones(e.size), np.ones(e.size)) for e in few]
    found = prediction_measures(list(few), made_up, task.target(classes), task.input_kind)
    return [*found, *(name for each in evaluators_of(config, classes).values() for name in each)]
