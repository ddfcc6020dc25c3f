"""Writes a comparison's tables, plot and report into its folder."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.compare import layout
from jaxrat.compare.experiment import Experiment
from jaxrat.compare.results import Block, Comparison
from jaxrat.errors import JaxratError
from jaxrat.report import plots, tables
from jaxrat.report.outputs import BOM, not_a_formula
from jaxrat.report.templating import template

_MANIFEST = "comparison.json"
_WRITTEN = ("table.md", "table.tex", "table.csv", "plot.svg", "report.html")


def claim(folder: Path, experiment: Experiment) -> None:
    """Records the experiment in `folder`. Only an earlier comparison's files are ever replaced."""
    taken = [name for name in (*_WRITTEN, "config.json") if (folder / name).exists()]
    if folder.is_file() or (taken and not (folder / _MANIFEST).exists()):
        holds = f"holds a {taken[0]} that no comparison wrote" if taken else "is a file"
        raise JaxratError(f"{folder} {holds}. Choose another --workdir.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_json(folder / _MANIFEST, experiment._asdict())
    except OSError as error:
        raise JaxratError(f"Cannot write to {folder}: {error.strerror}.") from error


def write(comparison: Comparison, folder: Path) -> str:
    """Writes all the comparison's files, and returns the Markdown."""
    found = layout.tables(comparison)
    legend, notes, failures = layout.legend(comparison), comparison.notes(), comparison.failures()
    panels = [_panel(block) for block in comparison.blocks if block.finished and block.metrics]
    plot = plots.score_against_rate(panels)
    page = template("comparison.html").render(
        title=comparison.experiment.title or "Comparison",
        tables=found,
        legend=legend,
        notes=notes,
        failures=failures,
        plot=plots.inline(plot),
        examples={block.task: list(_side_by_side(block)) for block in comparison.blocks},
        settings=[table for table in map(_settings_table, comparison.blocks) if table.header[1:]],
    )
    remarks = [*failures, legend, *notes]
    texts = {"table.md": tables.markdown(found, remarks), "table.tex": tables.latex(found, remarks)}
    for name, text in (texts | {"plot.svg": plot, "report.html": page}).items():
        with files.writing(folder / name) as stream:
            stream.write(text)
    with files.writing(folder / "table.csv") as stream:
        stream.write(BOM)
        writer = csv.DictWriter(stream, layout.COLUMNS)
        writer.writeheader()
        for record in layout.records(comparison):
            writer.writerow(
                {k: not_a_formula(v) if isinstance(v, str) else v for k, v in record.items()}
            )
    return texts["table.md"]


def _panel(block: Block) -> plots.Panel:
    metric, unit = block.metrics[0], layout.unit_of(block.metrics[0])
    lines: dict[str, list[plots.Point]] = {}
    for result in block.finished:
        if (mean := result.mean(metric)) is not None:
            scaled = unit.factor * mean, unit.factor * (result.deviation(metric) or 0)
            point = plots.Point(result.mean("selected") or 0, *scaled)
            lines.setdefault(result.row.method, []).append(point)
    at_random = [
        plots.Point(scores["selected"], unit.factor * scores[metric], 0)
        for name, scores in block.baselines()
        if name.startswith("random") and metric in scores
    ]
    return plots.Panel(block.task, unit.title, lines, at_random)


def _side_by_side(block: Block) -> Iterator[list[dict[str, Any]]]:
    """Yields, for each example, its explanation by each method's first seed."""
    firsts = [(result, next(iter(result.outcomes.values()))) for result in block.finished]
    for cases in zip(*(outcome.cases for _, outcome in firsts), strict=False):
        yield [
            {"title": r.row.title, "case": case, "selects": r.selects, "marking": o.marking}
            for (r, o), case in zip(firsts, cases, strict=True)
        ]


def _settings_table(block: Block) -> tables.TextTable:
    """Returns a table of the settings that differ between the methods that have them."""
    rows = {r.row.method: r.row.settings for r in block.results if r.row.settings}
    names = dict.fromkeys(name for settings in rows.values() for name in settings)
    differing = [
        [name, *(str(settings.get(name, "")) for settings in rows.values())]
        for name in names
        if name != "method" and len({s[name] for s in rows.values() if name in s}) > 1
    ]
    return tables.TextTable(block.task, ["Option", *rows] if differing else [], [differing])
