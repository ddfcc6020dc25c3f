"""Training curves, as SVG to place in a page."""

import io
import re
from typing import Any

from jaxrat.report.summary import Summary

# All three can be read on a light and on a dark page.
_COLOURS = {"train": "#d9822b", "dev": "#3d8bd4"}
_GREY = "#858585"
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(
        ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _GREY
    ),
}


def training_curves(summary: Summary) -> list[str]:
    """Loss, any accuracy, and the selection rate if there is a target."""
    if summary.best is None:
        return []

    def series(split: str, name: str) -> dict[str, list[float]]:
        values = [record[split].get(name, float("nan")) for record in summary.history]
        return {split: values} if name in summary.history[-1][split] else {}

    balanced = series("dev", "balanced_accuracy")
    accuracy = balanced or series("dev", "accuracy")
    kept = summary.history.index(summary.best) + 1
    losses = series("train", "loss") | series("dev", "loss")
    plots = [_plot("Loss", losses, kept)]
    if accuracy:
        title = "Balanced accuracy" if balanced else "Accuracy"
        title = f"Post-hoc {title.lower()}" if summary.marking == "posthoc" else title
        plots.append(_plot(title, accuracy, kept))
    if "selection" in summary.config:
        rates = series("train", "selection") | series("dev", "selected")
        plots.append(_plot("Share selected", rates, kept, summary.config["selection"]))
    return plots


def _plot(title: str, lines: dict[str, list[float]], kept: int, target: float | None = None) -> str:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    style: Any = STYLE | {"svg.hashsalt": title}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(3.2, 2.4), layout="constrained")
        axes = figure.subplots()
        for split, values in lines.items():
            epochs = range(1, len(values) + 1)
            axes.plot(epochs, values, ".-", color=_COLOURS[split], label=split)
        if target is not None:
            axes.axhline(target, color=_GREY, linestyle="--", linewidth=1, label="target", zorder=0)
            axes.set_ylim(0, 1.02)
        axes.axvline(kept, color=_GREY, linestyle=":", linewidth=1, zorder=0)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))
        axes.legend(frameon=False)
        svg = io.StringIO()
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=no_metadata)
    # Inside HTML, an SVG needs neither its prologue nor its namespaces.
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", "<svg" + svg.getvalue().partition("<svg")[2])
