"""Which epoch of a stage is the best, and what to say if even that one is off target."""

from collections.abc import Mapping, Sequence

from jaxrat.methods.base import GAP, Stage
from jaxrat.training.checkpoints import Record

# How far the masks' share may be from the requested one.
RATE_TOLERANCE = 0.02
# How far an epoch's mean statistic may be from its target, once a warm-up is over.
GAP_TOLERANCE = 0.05


def best_record(stage: Stage, history: Sequence[Record]) -> Record:
    """The most accurate on dev among the epochs that meet the rate, or else the nearest to it.

    Epochs in which training was still far from its targets come last. Dev loss breaks ties.
    """

    def rank(record: Record) -> tuple[float, bool, float, float]:
        dev = record["dev"]
        return -_miss(stage, dev["selected"]), not _gaps(record), dev["accuracy"], -dev["loss"]

    return max((record for record in history if record["stage"] == stage.name), key=rank)


def complaints(
    stage: Stage, history: Sequence[Record], metrics: Mapping[str, Mapping[str, float]]
) -> list[str]:
    """Why the kept checkpoint is not what was asked for, if it is not."""
    record, found = best_record(stage, history), []
    for name, gap in _gaps(record).items():
        reached = record["train"][name]
        if name == "selection" and not 0.02 < reached < 0.98:
            cause = f"The selector collapsed: in training it kept {reached:.1%} of the words."
        else:
            side = "above" if gap > 0 else "below"
            cause = f"Training held --{name} at {reached:.3f}, {abs(gap):.3f} {side} its target."
        found.append(f"{cause} Try more --epochs, a higher --multiplier_rate or an easier target.")
    missed = [
        f"{scores['selected']:.1%} of {split}"
        for split, scores in metrics.items()
        if _miss(stage, scores["selected"])
    ]
    if missed:
        found.append(
            f"The masks keep {' and '.join(missed)}, where --selection asked for "
            f"{stage.selection:.1%}. Calibration on a large dev split meets the rate best."
        )
    return found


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
