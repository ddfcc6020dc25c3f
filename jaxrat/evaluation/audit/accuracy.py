"""Checks that compare the model's errors with a reference model's, text by text."""

from collections.abc import Iterator, Mapping

import numpy as np

from jaxrat.core.targets.base import Errors, Target
from jaxrat.evaluation.audit.verdict import Check, check

# In standard errors. Dev chose the checkpoint, so luck alone gives the model a lead there.
_CLEAR_LEAD, _LEAD = 2.5, 2.0
# The reference models that read every word, and the advice if one does clearly better.
_WHOLE_TEXT = {
    "full_text": (
        "A model of the same kind that reads every word",
        "The highlights miss words that matter. Try a higher `selection`, or more `epochs`.",
    ),
    "bag_of_words": (
        "A linear model over the TF-IDF of n-grams",
        "It does better. Try a higher `selection`, or `embeddings` for your language and field.",
    ),
}


def accuracy_checks(errors: Mapping[str, Errors], target: Target) -> Iterator[Check]:
    """`errors` are those of the `model` and the `majority`, and of any other references."""
    model = errors["model"]
    shown = {name: format(target.score(each), target.score_format) for name, each in errors.items()}
    metric = target.metric.replace("_", " ").replace("mse", "MSE").replace("f1", "F1")
    yield check(
        "majority",
        f"Held-out {metric} is {shown['model']}. Always answering {target.constant_name} gets "
        f"{shown['majority']}.",
        not _leads(model, errors["majority"], _CLEAR_LEAD),
        "That is within chance. Check that each label belongs to its text, add rows, or see "
        "whether `method='full'` learns anything.",
    )
    tolerance = target.tolerance(errors["majority"])
    for name, (reference, advice) in _WHOLE_TEXT.items():
        if name in errors:
            lost = (model - errors[name]).mean() > tolerance and _leads(errors[name], model, _LEAD)
            yield check(name, f"{reference} gets {shown[name]}.", lost, advice)
    if "random_mask" in errors:
        yield check(
            "random_mask",
            f"From as many words at random, the predictor gets {shown['random_mask']}.",
            not _leads(model, errors["random_mask"], _LEAD),
            "The highlights are not clearly better than random ones. Try a lower `selection`, "
            "more `epochs` or, with one class a text, `method='a2r'`.",
        )
    if "reader" in errors:
        yield check(
            "reader",
            f"An independent reader, trained on randomly masked texts, gets {shown['reader']} from "
            f"the highlights alone, and {shown['reader_random']} from as many random words.",
            errors["reader"].mean() >= errors["reader_random"].mean(),
            "The highlights may be a code that only this model reads. Try `mitigation='pretrain'`.",
        )


def _leads(errors: Errors, others: Errors, margin: float) -> bool:
    gains = others - errors
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
