"""Results for the terminal. Without colour, as in a log, kept words are in [brackets]."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jaxrat.config.flags import as_flags
from jaxrat.report.explanation import (
    Case,
    Explanation,
    ImageExplanation,
    MultiLabelExplanation,
    PairExplanation,
    SignedExplanation,
)
from jaxrat.report.summary import Summary, has_row, shown
from jaxrat.report.text import (
    MARKINGS,
    Marks,
    inert,
    kept_text,
    label_text,
    shades,
    spans,
    strongest_links,
)

_MOST_CLASSES = 10  # The report has them all.


def make_console(*, stderr: bool = False, wide: bool = False) -> Console:
    """A console that takes every string literally. If it is `wide`, it cuts no table short."""
    literal: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    return Console(stderr=stderr, soft_wrap=True, width=1000 if wide else None, **literal)


def print_summary(summary: Summary, report: Path) -> None:
    console = make_console()
    print_table(console, *summary.table(f"epoch {summary.best['epoch']}" if summary.best else ""))
    if summary.baselines:
        console.print("The columns after test are trivial baselines: units chosen by a fixed rule.")
    if by_class := summary.class_table(_MOST_CLASSES):
        print_table(console, *by_class)
    console.print(as_flags(f"\n{summary.headline}\n"))
    if summary.marking != "seen":
        console.print(MARKINGS[summary.marking])
    for case in summary.sample(3, wrong=False) + summary.sample(1, wrong=True):
        print_case(console, case, highlight=summary.selects)
    if summary.audit:
        _print_audit(console, summary.audit)
    console.print(f"\nReport: {inert(str(report))}")


def print_spread(spread: dict[str, Any], summaries: Mapping[int, Summary], folder: Path) -> None:
    console, names = make_console(), filter(has_row, spread["test"])
    rows = (
        [name, *(_mean_and_deviation(name, each.get(name)) for each in spread.values())]
        for name in names
    )
    print_table(console, [f"seeds {', '.join(map(str, summaries))}", *spread], *rows)
    console.print()
    for seed, summary in summaries.items():
        if summary.audit:
            console.print(f"Verdict on seed {seed}: {summary.audit['verdict']}")
    console.print(f"Each seed's run and report: {inert(str(folder / 'seed-N'))}")


def print_table(console: Console, header: list[str], *rows: list[str]) -> None:
    figures = (Column(name, justify="right") for name in header[1:])
    table = Table(header[0], *figures, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(table)


def _mean_and_deviation(name: str, both: Mapping[str, float | None] | None) -> str:
    values = (both or {}).values()
    return " \u00b1 ".join(shown(name, value) for value in values if value is not None)


def _print_audit(console: Console, audit: dict[str, Any]) -> None:
    console.print(f"\nThe audit took {audit['seconds']:.0f} s:")
    for check in audit["checks"]:
        mark = ("  ok       ", "green") if check["passed"] else ("  WARNING  ", "bold red")
        console.print(Text.assemble(mark, inert(as_flags(check["finding"]))))
        if not check["passed"]:
            console.print(f"{' ' * len(mark[0])}{as_flags(check['advice'])}")
    console.print(f"Verdict: {audit['verdict']}", style="bold")


def print_case(console: Console, case: Case, *, highlight: bool = True) -> None:
    explanation = case.explanation
    line = Text()
    line.append(label_text(explanation.label), "bold")
    if isinstance(explanation.label, str):
        line.append(f" {explanation.probabilities[explanation.label]:.2f}")
    if case.label is not None and case.wrong:
        line.append(f", but is {label_text(case.label)}", "red")
    line.append(": ")
    if isinstance(explanation, PairExplanation):
        links = strongest_links(explanation.tokens, explanation.alignment)
        line.append(" | ".join(map(inert, explanation.text)))
        line.append(f"\n    {links or 'no links'}", "dim")
    elif isinstance(explanation, ImageExplanation):
        kept = [pixel for row in explanation.mask for pixel in row]
        line.append(f"{sum(kept):,} of {len(kept):,} pixels")
    elif isinstance(explanation, SignedExplanation):
        line.append(_signed(console, explanation))
    else:
        line.append(_marked(console, explanation, explanation.mask if highlight else None))
    if isinstance(explanation, MultiLabelExplanation | SignedExplanation):
        for name, mask in explanation.masks.items():
            line.append(f"\n    {inert(name)} {explanation.probabilities[name]:.2f}: ")
            line.append(_marked(console, explanation, mask))
    console.print(line)


def _signed(console: Console, explanation: SignedExplanation) -> Text:
    """Without colour, the words are as in [+good] and [-bad]."""
    line, coloured = Text(), console.color_system is not None and not console.no_color
    for text, _, strength, _ in shades(explanation.text, explanation.offsets, explanation.scores):
        sign, colours = ("+", (223, 214)) if strength > 0 else ("-", (153, 75))
        if strength and coloured:
            line.append(text, f"black on color({colours[abs(strength) > 0.5]})")
        else:
            line.append(f"[{sign}{text}]" if strength else text)
    line.append(" (too long, so the rest has no scores)" * explanation.truncated, "dim")
    if explanation.target != explanation.label:
        line.append(f" (scores for {inert(explanation.target)})", "dim")
    for name, mask in explanation._findings.items():
        words = kept_text(explanation.text, explanation.offsets, mask)
        line.append(f"\n    {name}: {words or '(no such words found)'}")
    return line


def _marked(console: Console, explanation: Explanation, mask: Marks) -> Text:
    line, coloured = Text(), console.color_system is not None and not console.no_color
    for span in spans(explanation.text, explanation.offsets, mask):
        text = f"[{span.text}]" if span.kept and not coloured else span.text
        line.append(text, "black on yellow" if span.kept and coloured else "")
    return line
