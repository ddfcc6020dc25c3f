"""The captions of an explanation: its probability, its threshold and what its highlights mean.

An explanation draws itself with this module, so the explanation classes cannot be imported here.
"""

from typing import Any

from jaxrat.report.text import MARKINGS, has_evidence, label_text

# The legend's names for evidence for and against, by whether the display has colour.
_SIDES = {True: ("Orange (+)", "blue (\u2212)"), False: ("[+A phrase]", "[-a phrase]")}


def legend(explanation: Any, marking: str | None) -> str:
    """Returns the legend for an explanation's highlights and thresholds.

    `marking` is a key of `report.text.MARKINGS`, or None if nothing is highlighted.
    """
    if hasattr(explanation, "alignment"):
        highlights = (
            "Rows are the premise and columns the hypothesis. Weights are in hundredths, and an "
            "empty cell is exactly 0."
        )
    elif hasattr(explanation, "citations"):
        highlights = f"{MARKINGS['sources']} Choose a sentence to light only its sources."
    else:
        highlights = highlight_legend(explanation, marking)
    return f"{highlights} {threshold_legend(explanation)}".strip()


def highlight_legend(explanation: Any, marking: str | None, coloured: bool = True) -> str:
    if marking != "evidence":
        return MARKINGS[marking] if marking else "This model reads all of its input."
    positive, negative = _SIDES[coloured]
    if not explanation.probabilities:
        sides = f"{positive} raises the rating, and {negative} lowers it."
    else:
        label = "the labels together" if isinstance(explanation.label, list) else "the label"
        sides = f"{positive} speaks for {label}, and {negative} against."
    return f"{MARKINGS[marking]} {sides}{' Key words are shaded more.' if coloured else ''}"


def threshold_legend(explanation: Any) -> str:
    if not getattr(explanation, "thresholds", None):
        return ""
    if isinstance(explanation.label, list):
        return "A label is given if its probability passes its threshold."
    return (
        "So that rare classes are not missed, the label is the class whose probability is the "
        "largest multiple of its threshold."
    )


def probability_text(explanation: Any, name: str) -> str:
    """Returns a class's probability, with its threshold if it has one."""
    probability = explanation.probabilities[name]
    threshold = getattr(explanation, "thresholds", {}).get(name)
    if threshold is None:
        return f"{probability:.2f}"
    # Two decimals would show a rare class's threshold as 0.
    first, second = (format(x, ".2f" if x >= 0.01 else ".2g") for x in (probability, threshold))
    return f"{first} (threshold {second})"


def confidence_text(explanation: Any) -> str:
    """Returns the probability to show after the label, or "" for ratings and with `label_rows`."""
    label, thresholds = explanation.label, getattr(explanation, "thresholds", {})
    if explanation.probabilities and not isinstance(label, list):
        return probability_text(explanation, label)
    if not isinstance(label, list) or label_rows(explanation) or not thresholds:
        return ""
    if label:
        return probability_text(explanation, label[0])
    nearest = max(thresholds, key=lambda name: explanation.probabilities[name] - thresholds[name])
    return f"nearest is {label_text(nearest)} {probability_text(explanation, nearest)}"


def label_rows(explanation: Any) -> dict[str, list[bool]]:
    """Returns the masks of the labels that get a row each. A lone label's evidence needs no row."""
    masks = getattr(explanation, "masks", {})
    return {} if has_evidence(explanation) and len(masks) == 1 else masks
