"""Checks that compare the model's errors with a reference model's, text by text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrat.core.targets.base import Errors, Labels, Target
from jaxrat.core.targets.classes import Classes
from jaxrat.core.targets.rare_classes import macro_f1_errors
from jaxrat.evaluation.audit.verdict import Check, check

# In standard errors. Dev chose the checkpoint, so luck alone gives the model a lead there.
_CLEAR_LEAD, _LEAD = 2.5, 2.0
# Random masks share more of the highlights as more words are kept. Between these shares, the lead
# that the highlights need falls from `_LEAD` to as far behind.
_OVERLAPS = (0.3, 0.6)
NEARLY_ALL = 0.9
# The reference models that read every word, and the advice and remedies if one is clearly better.
_WHOLE_TEXT = {
    "full_text": (
        "A model of the same kind that reads every word",
        "The highlights miss words that matter.",
        ["more `epochs`"],
    ),
    "bag_of_words": (
        "A linear model over the TF-IDF of n-grams",
        "It does better.",
        ["`embeddings` for your language and field"],
    ),
}


class ClassesByF1(Classes):
    """Scores classes by macro F1, which is fair between rules that favour rare classes unequally.

    By balanced accuracy, a class-weighted SVM would beat any model that gives the likeliest class.
    """

    metric = "macro_f1"

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        return macro_f1_errors(labels, np.broadcast_to(predicted, labels.shape))


def audited_target(target: Target) -> Target:
    """The target whose metric the audit compares models by."""
    return ClassesByF1(**vars(target)) if target.has_classes and target.uneven else target


def accuracy_checks(
    errors: Mapping[str, Errors], target: Target, overlap: float = 0.0
) -> Iterator[Check]:
    """`errors` are those of the `model` and the `majority`, and of any other references.

    `overlap` is the share of the highlights that a random mask of their size would keep.
    """
    model = errors["model"]
    shown = {name: format(target.score(each), target.score_format) for name, each in errors.items()}
    metric = target.metric.replace("_", " ").replace("mse", "MSE").replace("f1", "F1")
    guesses = [errors[name] for name in ("majority", "shuffled") if name in errors]
    shuffled = f", and shuffling the model's answers {shown['shuffled']}" if guesses[1:] else ""
    yield check(
        "majority",
        f"Held-out {metric} is {shown['model']}. Always answering {target.constant_name} gets "
        f"{shown['majority']}{shuffled}.",
        not all(_leads(model, guess, _CLEAR_LEAD) for guess in guesses),
        "That is within chance. Check that each label belongs to its text, or add rows.",
    )
    tolerance = target.tolerance(errors["majority"])
    keep_more = ["a higher `selection`", "a lower `selection_cost`"] if overlap < 1 else []
    for name, (reference, advice, remedies) in _WHOLE_TEXT.items():
        if name in errors:
            lost = (model - errors[name]).mean() > tolerance and _leads(errors[name], model, _LEAD)
            yield check(
                name, f"{reference} gets {shown[name]}.", lost, advice, keep_more + remedies
            )
    margin = float(np.interp(overlap, _OVERLAPS, (_LEAD, -_LEAD)))
    note = " Nearly every phrase is needed, so those are much the same words."
    note = note if overlap > NEARLY_ALL else ""
    if "random_mask" in errors:
        yield check(
            "random_mask",
            f"From as many words at random, the predictor gets {shown['random_mask']}.{note}",
            not note and _falls_short(model, errors["random_mask"], margin),
            "The highlights are not clearly better than random ones.",
            ["a lower `selection`", "more `epochs`", "`method='a2r'`"],
        )
    if "reader" in errors:
        yield check(
            "reader",
            f"An independent reader, trained on randomly masked texts, gets {shown['reader']} from "
            f"the highlights alone, and {shown['reader_random']} from as many random words.",
            not note and _falls_short(errors["reader"], errors["reader_random"], min(margin, 0)),
            "The highlights may be a code that only this model reads.",
            ["`mitigation='pretrain'`", "another `seed`"],
        )


def _falls_short(errors: Errors, others: Errors, margin: float) -> bool:
    """Whether `errors` lack that lead. A negative margin lets them trail by as much."""
    return _leads(others, errors, -margin) if margin < 0 else not _leads(errors, others, margin)


def _leads(errors: Errors, others: Errors, margin: float) -> bool:
    gains = others - errors
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
