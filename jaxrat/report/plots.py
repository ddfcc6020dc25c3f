"""Plots training curves, and score against rate, as SVG."""

import contextlib
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.report.summary import Summary
from jaxrat.report.text import inert

# These colours can be read on a light and on a dark page.
_COLOURS = {"train": "#d9822b", "dev": "#3d8bd4"}
_GREY = "#858585"
_METHOD_COLOURS = ("#3d8bd4", "#d9822b", "#3a9d5d", "#c9578f", "#8f6fd6", "#2aa5a5", "#b59b1f")
_PANELS_PER_ROW = 3
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(
        ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _GREY
    ),
}


class Point(NamedTuple):
    rate: float
    score: float
    deviation: float


class Panel(NamedTuple):
    """One task's plot: a line of points for each method, and a line for random words."""

    title: str
    metric: str
    lines: Mapping[str, Sequence[Point]]
    at_random: Sequence[Point]


def training_curves(summary: Summary) -> list[str]:
    """Plots the loss, any accuracy, and the selection rate if the run has a target for it."""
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
    if f1 := series("dev", "macro_f1"):
        plots.append(_plot("Macro F1", f1, kept))
    if "selection" in summary.config:
        rates = series("train", "selection") | series("dev", "selected")
        chosen = summary.best["dev"]["selected"] if "cost" in summary.best["dev"] else None
        plots.append(_plot("Share selected", rates, kept, chosen or summary.config["selection"]))
    return plots


def score_against_rate(panels: Sequence[Panel]) -> str:
    """Plots each method's score against the share of words kept, as a whole SVG file."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    looks = zip(names, itertools.cycle(_METHOD_COLOURS), itertools.cycle("osD^v"))
    styles = {name: {"color": colour, "marker": marker} for name, colour, marker in looks}
    columns = min(len(panels), _PANELS_PER_ROW)
    rows, longest = math.ceil(len(panels) / columns), max(map(len, names))
    size = 3.2 * columns + 0.9 + 0.07 * max(longest, 12), max(2.8 * rows, 0.22 * len(names) + 0.5)
    handles: dict[str, Any] = {}
    with _figure(svg := io.StringIO(), size, "rates") as figure:
        for place, panel in enumerate(panels, 1):
            handles |= _draw(figure.add_subplot(rows, columns, place), panel, styles)
        labels = list(map(inert, handles))
        figure.legend(handles.values(), labels, loc="outside right upper", frameon=False)
    return svg.getvalue()


def inline(svg: str) -> str:
    """Strips an SVG's prologue and namespaces, which it does not need inside HTML."""
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", "<svg" + svg.partition("<svg")[2])


def _draw(axes: Any, panel: Panel, styles: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    handles, rates = {}, [0.0]
    for name, points in panel.lines.items():
        kept_shares, scores, deviations = zip(*sorted(points), strict=True)
        if min(kept_shares) < 1:
            handles[name] = axes.errorbar(
                kept_shares, scores, deviations, markersize=4, **styles[name]
            )
            rates += kept_shares
        else:
            handles[name] = axes.axhline(scores[0], color=styles[name]["color"], linestyle=":")
    if panel.at_random:
        kept_shares, scores, _ = zip(*sorted(panel.at_random), strict=True)
        [handles["random words"]] = axes.plot(kept_shares, scores, "x--", color=_GREY, linewidth=1)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    limits = 0, max(1.15 * max(rates) or 1, 0.05)
    axes.set(title=inert(panel.title), xlabel="share kept", ylabel=panel.metric, xlim=limits)
    return handles


def _plot(title: str, lines: dict[str, list[float]], kept: int, target: float | None = None) -> str:
    with _figure(svg := io.StringIO(), (3.2, 2.4), title) as figure:
        axes = figure.subplots()
        for split, values in lines.items():
            epochs = range(1, len(values) + 1)
            axes.plot(epochs, values, ".-", color=_COLOURS[split], label=split)
        if target is not None:
            axes.axhline(target, color=_GREY, linestyle="--", linewidth=1, label="target", zorder=0)
            axes.set_ylim(0, 1.02)
        axes.axvline(kept, color=_GREY, linestyle=":", linewidth=1, zorder=0)
        axes.set(title=title, xlabel="epoch")
        axes.locator_params("x", integer=True, min_n_ticks=1, nbins=6, steps=None)
        axes.legend(frameon=False)
    return inline(svg.getvalue())


@contextlib.contextmanager
def _figure(svg: io.StringIO, size: tuple[float, float], salt: str) -> Iterator[Any]:
    """Yields a figure, and then writes it. The salt keeps apart the ids of one page's figures."""
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = STYLE | {"svg.hashsalt": salt, "text.parse_math": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The reader's browser draws the letters.
        yield (figure := Figure(figsize=size, layout="constrained"))
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=no_metadata)
