"""Picks the best epoch of a stage, and warns if even that one misses its targets."""

import math
from collections.abc import Mapping

from jaxrat.core.method import GAP, Stage
from jaxrat.evaluation.audit.verdict import Check
from jaxrat.training.checkpoints import Record

# The share of words that the masks keep may be this far from the requested share.
RATE_TOLERANCE = 0.02
# An epoch's mean of a constrained statistic may be this far from its target.
GAP_TOLERANCE = 0.05
# A share this near to 0 or 1 is a collapse, unless it was asked for.
COLLAPSE = 0.02


def improves(stage: Stage, record: Record, best: Record | None) -> bool:
    """Whether an epoch replaces the best so far: the highest dev score whose masks meet the rate.

    If no epoch meets the rate, the nearest wins, in steps of the tolerance, and empty masks come
    last. The gates' rate in training only breaks a tie, since users see masks like those on dev.
    """

    def rank(record: Record) -> tuple[float, ...]:
        dev = record["dev"]
        miss = math.ceil(_miss(stage, dev["selected"]) / RATE_TOLERANCE)
        empty = miss > 0 and dev["selected"] < COLLAPSE
        score = dev.get("balanced_accuracy", dev.get("accuracy", -dev["loss"]))
        return not empty, -miss, score, not _gaps(record), -dev["loss"]

    if best is None or best["stage"] != stage.name:
        return True
    if stage.by_loss:
        return bool(record["dev"]["loss"] < best["dev"]["loss"])
    return bool(stage.pretraining_gates or stage.last or rank(record) > rank(best))


def missed_targets(
    stage: Stage, record: Record, metrics: Mapping[str, Mapping[str, float]]
) -> list[Check]:
    """Returns a failed check for each way in which the kept epoch is not what was asked for."""
    train, gaps, found = record["train"], _gaps(record), []
    met = stage.selection is not None and not _miss(stage, record["dev"]["selected"])
    if met or "cost" in record["dev"]:
        gaps.pop("selection", None)  # The masks are what users see.
    if _collapsed(stage, train.get("selection", record["dev"]["selected"])):
        gaps.pop("selection", None)
        finding = "The selector collapsed to keeping all words or none."
        remedies = ["more `epochs`", "a lower `learning_rate`", "another `seed`"]
        found.append(Check("collapse", finding, "Its highlights mean little.", remedies))
    for name, gap in gaps.items():
        finding = (
            f"Over the chosen epoch, `{name}` averaged {train[name]:.3f} in training, "
            f"{abs(gap):.3f} {'above' if gap > 0 else 'below'} its target."
        )
        remedies = ["more `epochs`", "a higher `multiplier_rate`", "an easier target"]
        found.append(Check("rate", finding, "Training did not meet that constraint.", remedies))
    missed = [
        f"{scores['selected']:.1%} of {split}"
        for split, scores in metrics.items()
        if _miss(stage, scores["selected"])
    ]
    if missed:
        finding = (
            f"The masks keep {' and '.join(missed)}, where `selection` asked for "
            f"{stage.selection:.1%}."
        )
        advice = (
            "A threshold meets the share only if it is calibrated on enough similar texts whose "
            "scores are not tied, and if the one unit that each text keeps is not too much."
        )
        remedies = ["`calibrate=True`", "a higher `selection`", "`budget='text'`"]
        found.append(Check("rate", finding, advice, remedies))
    return found


def _collapsed(stage: Stage, rate: float) -> bool:
    if stage.selection is None:
        return False
    too_few = rate < min(COLLAPSE, stage.selection / 2)
    return too_few or 1 - rate < min(COLLAPSE, (1 - stage.selection) / 2)


def _miss(stage: Stage, selected: float) -> float:
    if stage.selection is None:
        return 0.0
    return max(abs(selected - stage.selection) - RATE_TOLERANCE, 0.0)


def _gaps(record: Record) -> dict[str, float]:
    return {
        name.removesuffix(GAP): gap
        for name, gap in record["train"].items()
        if name.endswith(GAP) and abs(gap) > GAP_TOLERANCE
    }
