"""A black box's answers for the examples, and the measures of their explanations."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxrat import metrics
from jaxrat.core.examples import Example, fixed_sample
from jaxrat.core.method import Attribute, BlackBox, Probe
from jaxrat.core.parts import Measures, Parts, parts
from jaxrat.data.batching import Encoded
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.faithfulness import probabilities_of
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.ragged import top_words
from jaxrat.evaluation.surrogates import Surrogates

NAMES = ("posthoc_accuracy", "evaluator_accuracy", "comprehensiveness")
ACCURACY, EVALUATOR, COMPREHENSIVENESS = NAMES
SAMPLE = 2000
_TRAINING_EXAMPLES = 10_000
_NOISE = 0.01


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


def surrogates_of(black_box: BlackBox, train: Sequence[Example], k: int) -> Surrogates:
    train = fixed_sample(train, _TRAINING_EXAMPLES)
    return Surrogates(train, black_box.on(train)().argmax(-1), k)


def posthoc_measures(
    black_box: BlackBox,
    surrogates: Surrogates,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
) -> Measures:
    """Post-hoc accuracy on all examples. The other measures, and the baselines, are on a sample.

    A baseline keeps as many units as the explanation: at random, or from a fixed `list`.
    """
    pairs = zip(predictions, from_kept_units(black_box.on(examples), predictions), strict=True)
    accuracy = parts([whole.label == part.label for whole, part in pairs])
    examples, predictions = fixed_sample(examples, SAMPLE), fixed_sample(predictions, SAMPLE)
    rng, ask = np.random.RandomState(0), black_box.on(examples)
    whole = probabilities_of(predictions)
    classes, own = whole.argmax(-1), [p.mask for p in predictions]
    choices = {
        "": own,
        "_random": [top_words(rng.rand(len(mask)), mask.sum()) for mask in own],
        "_list": list(map(surrogates.listed, examples, classes, map(np.sum, own))),
    }
    # A text with nothing left would measure only the black box's prior, if it takes one at all.
    some_left = np.array([not mask.all() for mask in own])
    found: dict[str, Parts | float] = {ACCURACY: accuracy}
    for suffix, masks in choices.items():
        if suffix:
            alone = ask([mask[None] for mask in masks]).argmax(-1)
            found[ACCURACY + suffix] = float(np.mean(alone == classes))
        found[EVALUATOR + suffix] = float(np.mean(surrogates.evaluate(examples, masks) == classes))
        without = ask([~mask[None] | mask.all() for mask in masks])
        falls = metrics.comprehensiveness(whole, without, classes)
        found[COMPREHENSIVENESS + suffix] = float(np.mean(falls[some_left | ~some_left.any()]))
    return found


def checks(dev: Mapping[str, float], classes: Sequence[int]) -> list[Check]:
    """Whether explanations do clearly better than random ones, by each measure."""
    if ACCURACY not in dev:
        return []
    if len(set(classes)) == 1:
        finding = "The black box gives all of dev one class, so the highlights explain no decision."
        return [
            Check(
                "fidelity", finding, "Give it texts of its other classes.", ["another `black_box`"]
            )
        ]

    def scores(metric: str) -> tuple[float, float, float]:
        return dev[metric], dev[f"{metric}_random"], dev[f"{metric}_list"]

    accuracy, by_chance, _ = scores(ACCURACY)
    return [
        check(
            "fidelity",
            f"From the kept units, the black box gives its own answer on {accuracy:.1%} of dev, "
            f"and from random ones on {by_chance:.1%}.",
            1 - accuracy > (1 - by_chance) / 2,
            "So the highlights explain little.",
            ["a larger `k`", "more data", "more `epochs`", "`mitigation='pretrain'`"],
        ),
        check(
            "evaluator",
            "A model trained on random masks gives that answer from the kept units on {:.1%}, from "
            "random ones on {:.1%}, and from a fixed list's on {:.1%}.".format(*scores(EVALUATOR)),
            _under_half_the_lead(*scores(EVALUATOR)),
            "The highlights may be a code, or may only confuse the black box.",
            ["`mitigation='pretrain'`", "`method='lime'`"],
        ),
        check(
            COMPREHENSIVENESS,
            "The answer's probability falls by {:z.2f} without the kept units, by {:z.2f} without "
            "random ones, and by {:z.2f} without the list's.".format(*scores(COMPREHENSIVENESS)),
            _under_half_the_lead(*scores(COMPREHENSIVENESS)),
            "The black box rests on other units.",
            ["a larger `k`", "another `method`"],
        ),
    ]


def _under_half_the_lead(own: float, random: float, listed: float) -> bool:
    """Whether a score leads the random one by clearly less than half of what the list does."""
    return own + _NOISE < (random + listed) / 2
