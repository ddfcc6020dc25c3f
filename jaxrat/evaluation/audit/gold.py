"""Checks the highlights against the words that people marked."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxrat.core.examples import Example, mask_of
from jaxrat.evaluation.audit.accuracy import NEARLY_ALL
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.ragged import Masks

_FEWEST_TEXTS = 20
# The highlights must lead chance by this many standard errors, and by this share of the most that
# so many words could.
_LEAD, _LEAST_GAIN = 2.0, 0.1


def has_gold(examples: Sequence[Example]) -> bool:
    """Whether enough texts have marked words for `agreement` to judge."""
    return sum(bool(example.evidence) for example in examples) >= _FEWEST_TEXTS


def agreement(examples: Sequence[Example], masks: Masks, split: str) -> Iterator[Check]:
    """Warns unless the highlights hit clearly more gold words than chance gives as many words."""
    if not has_gold(examples):
        return
    counts = [
        (np.sum(mask & (gold := mask_of(e.evidence, e.size))), gold.sum(), mask.sum(), e.size)
        for e, mask in zip(examples, masks, strict=True)
        if e.evidence is not None and e.size
    ]
    hits, marked, kept, sizes = np.transpose(counts)
    by_chance = marked * kept / sizes
    own, random = (2 * each.sum() / np.sum(marked + kept) for each in (hits, by_chance))
    finding = (
        f"Against the words that people marked in {split}, the highlights have a token F1 of "
        f"{own:.1%}, and as many random words {random:.1%}."
    )
    gains = hits - by_chance
    most = np.minimum(marked, kept)
    needed = _LEAD * gains.std() / np.sqrt(len(gains)), _LEAST_GAIN * np.mean(most - by_chance)
    # If chance already hits nearly all that so many words can, no choice of them could lead.
    no_room = by_chance.sum() > NEARLY_ALL * most.sum()
    yield check(
        "agreement",
        finding,
        gains.mean() <= max(needed) and not no_room,
        "That is hardly better, if at all, so people would not give these words as the reason.",
        ["`unit='sentence'`", "marked training rows with `rationale_weight=1.0`", "another `seed`"],
    )
