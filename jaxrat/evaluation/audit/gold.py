"""Checks the highlights against the gold rationales."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxrat.core.examples import Example, mask_of
from jaxrat.evaluation.audit.accuracy import NEARLY_ALL
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.inference import Masks

_FEWEST_GOLD_TEXTS = 20
# The highlights must lead chance by this many standard errors, and by this share of the largest
# lead that is possible with as many words.
_LEAD, _LEAST_GAIN = 2.0, 0.1


def has_gold(examples: Sequence[Example]) -> bool:
    """Whether enough texts have gold rationales for `agreement` to judge."""
    return sum(bool(example.evidence) for example in examples) >= _FEWEST_GOLD_TEXTS


def agreement(examples: Sequence[Example], masks: Masks, split: str) -> Iterator[Check]:
    """Warns unless the highlights hit clearly more gold words than as many random words would."""
    if not has_gold(examples):
        return
    counts = [
        (np.sum(mask & (gold := mask_of(e.evidence, e.size))), gold.sum(), mask.sum(), e.size)
        for e, mask in zip(examples, masks, strict=True)
        if e.evidence is not None and e.size
    ]
    hits, annotated, kept, sizes = np.transpose(counts)
    by_chance = annotated * kept / sizes
    f1, random_f1 = (2 * each.sum() / np.sum(annotated + kept) for each in (hits, by_chance))
    finding = (
        f"Against the words that annotators gave as their reasons in the {split} split, the "
        f"highlights have a token F1 of {f1:.1%}. As many random words would have {random_f1:.1%}."
    )
    gains = hits - by_chance
    most = np.minimum(annotated, kept)
    needed = _LEAD * gains.std() / np.sqrt(len(gains)), _LEAST_GAIN * np.mean(most - by_chance)
    # If random words already get nearly every possible hit, no highlights could lead them.
    no_room = by_chance.sum() > NEARLY_ALL * most.sum()
    yield check(
        "agreement",
        finding,
        gains.mean() <= max(needed) and not no_room,
        "The highlights agree with the annotators little or no better than chance.",
        [
            "`unit='sentence'`",
            "`rationale_weight=1.0` with gold rationales in the training rows",
            "another `seed`",
        ],
    )
