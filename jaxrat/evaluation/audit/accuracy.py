"""Checks that compare the model's errors with those of reference models, text by text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrat.core.targets.base import Errors, Labels, Target
from jaxrat.core.targets.classes import Classes
from jaxrat.core.targets.rare_classes import macro_f1_errors
from jaxrat.evaluation.audit.verdict import Check, check

# Leads are in standard errors. Dev chose the checkpoint, so luck alone gives the model a lead.
_CLEAR_LEAD, _LEAD = 2.5, 2.0
# Random masks overlap the highlights more as more words are kept. Between these two overlaps, the
# lead that the highlights need falls from `_LEAD` to `-_LEAD`.
_OVERLAPS = (0.3, 0.6)
NEARLY_ALL = 0.9
# For each reference model that reads every word: its description, and the advice and remedies.
_WHOLE_TEXT = {
    "full_text": (
        "A model of the same kind that reads every word",
        "That is clearly better, so the highlights miss words that matter.",
        ["more `epochs`"],
    ),
    "bag_of_words": (
        "A simple linear model over word and letter n-grams (TF-IDF)",
        "That is clearly better than the audited model.",
        ["`embeddings` for your language and field"],
    ),
}


class ClassesByF1(Classes):
    """A class target scored by macro F1, which does not reward a bias towards rare classes.

    By balanced accuracy, a class-weighted SVM would beat any model that gives the likeliest class.
    """

    metric = "macro_f1"

    def errors(self, labels: Labels, predicted: Any) -> Errors:
        return macro_f1_errors(labels, np.broadcast_to(predicted, labels.shape))


def audited_target(target: Target) -> Target:
    """Returns the target whose metric the audit compares models by."""
    return ClassesByF1(**vars(target)) if target.has_classes and target.uneven else target


def accuracy_checks(
    errors: Mapping[str, Errors], target: Target, overlap: float = 0.0
) -> Iterator[Check]:
    """Yields a check for each reference model. `errors` must have "model" and "majority".

    `overlap` is the share of the highlights that a random mask of their size would keep.
    """
    model = errors["model"]
    shown = {name: format(target.score(each), target.score_format) for name, each in errors.items()}
    metric = target.metric.replace("_", " ").replace("mse", "MSE").replace("f1", "F1")
    guesses = [errors[name] for name in ("majority", "shuffled") if name in errors]
    shuffled = ""
    if "shuffled" in errors:
        shuffled = f", and shuffling the model's answers gets {shown['shuffled']}"
    yield check(
        "majority",
        f"The model's held-out {metric} is {shown['model']}. Always answering "
        f"{target.constant_name} gets {shown['majority']}{shuffled}.",
        not all(_leads(model, guess, _CLEAR_LEAD) for guess in guesses),
        "The model is not clearly better than guessing. Check that each label belongs to its "
        "text, or add rows.",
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
    same_words = overlap > NEARLY_ALL
    note = " Nearly every phrase is needed, so random words are mostly the highlighted ones."
    if "random_mask" in errors:
        yield check(
            "random_mask",
            f"With the highlights moved to random places, the model gets {shown['random_mask']}."
            f"{note if same_words else ''}",
            not same_words and _falls_short(model, errors["random_mask"], margin),
            "The highlights are not clearly better than random words.",
            ["a lower `selection`", "more `epochs`", "`method='a2r'`"],
        )
    if "reader" in errors:
        yield check(
            "reader",
            f"An independent model, trained on randomly masked texts, gets {shown['reader']} from "
            f"the highlights alone, and {shown['reader_random']} from as many random words.",
            not same_words
            and _falls_short(errors["reader"], errors["reader_random"], min(margin, 0)),
            "The highlights may signal the label in a way that only the audited model can read.",
            ["`mitigation='pretrain'`", "another `seed`"],
        )


def _falls_short(errors: Errors, others: Errors, margin: float) -> bool:
    """Whether `errors` lead by less than `margin`. A negative margin lets them trail by as much."""
    return _leads(others, errors, -margin) if margin < 0 else not _leads(errors, others, margin)


def _leads(errors: Errors, others: Errors, margin: float) -> bool:
    """Whether `errors` are lower than `others` by more than `margin` standard errors."""
    gains = others - errors
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
