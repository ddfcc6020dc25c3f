"""A black box's answers for the examples, and the post-hoc accuracy of their explanations."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxrat.core.examples import Example, fixed_sample
from jaxrat.core.method import Attribute, BlackBox, Probe
from jaxrat.core.parts import Measures, Parts, parts, score_of
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.audit.verdict import Check
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.ragged import top_words

ACCURACY = "posthoc_accuracy"
BASELINE_EXAMPLES = 2000


def with_answers(
    data: Encoded,
    examples: Sequence[Example],
    black_box: BlackBox,
    attribute: Attribute | None = None,
    seed: int = 0,
) -> Encoded:
    """The data, with the black box's classes for labels, and with what `attribute` finds."""
    answers = black_box.on(examples)().astype(np.float32)
    data = data._replace(labels=answers.argmax(-1).astype(np.int32), answers=answers)
    if attribute is None:
        return data
    return data._replace(importance=np.concatenate(attribute(black_box, examples, seed), dtype="f"))


def from_kept_units(ask: Probe, predictions: Sequence[Prediction]) -> list[Prediction]:
    """The predictions, with what the black box makes of their kept units alone."""
    logits = np.log(np.maximum(ask([p.mask[None] for p in predictions]), 1e-30))
    return [p._replace(logits=row) for p, row in zip(predictions, logits, strict=True)]


def posthoc_measures(
    black_box: BlackBox, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> Measures:
    """How often the kept units alone get the same class. The baseline keeps as many, at random."""

    def accuracy(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Parts:
        pairs = zip(predictions, from_kept_units(black_box.on(examples), predictions), strict=True)
        return parts([whole.label == part.label for whole, part in pairs])

    rng = np.random.RandomState(0)
    at_random = [
        p._replace(gates=1.0 * top_words(rng.rand(len(p.mask)), p.mask.sum()))
        for p in fixed_sample(predictions, BASELINE_EXAMPLES)
    ]
    own, sample = accuracy(examples, predictions), fixed_sample(examples, BASELINE_EXAMPLES)
    return {ACCURACY: own, f"{ACCURACY}_random": score_of(accuracy(sample, at_random))}


def complaints(dev: Mapping[str, float], classes: Sequence[int]) -> list[Check]:
    """Warns unless explanations halve the errors of random ones. `classes` are dev's."""
    if ACCURACY not in dev:
        return []
    if len(set(classes)) == 1:
        finding = "The black box gives all of dev one class, so the highlights explain no decision."
        return [Check("fidelity", finding, "Try another `black_box`, or more data.")]
    accuracy, baseline = dev[ACCURACY], dev[f"{ACCURACY}_random"]
    if 1 - accuracy <= (1 - baseline) / 2:
        return []
    finding = (
        f"From the kept units, the black box gives its own answer on {accuracy:.1%} of dev, and "
        f"from random ones on {baseline:.1%}. So the highlights explain little."
    )
    advice = (
        "Try a larger `k`, more data, or `method='l2x'` with `mitigation='pretrain'` or weight."
    )
    return [Check("fidelity", finding, advice)]
