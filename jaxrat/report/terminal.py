"""Prints results in the terminal. Without colour, as in a log, kept words are in [brackets]."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jaxrat.config.settings import as_flags
from jaxrat.report import captions, sources
from jaxrat.report.explanation import (
    AnswerExplanation,
    AnyExplanation,
    Case,
    Explanation,
    ImageExplanation,
    PairExplanation,
    SignedExplanation,
)
from jaxrat.report.samples import opening_cases
from jaxrat.report.summary import Summary, has_row, shown
from jaxrat.report.text import (
    TokenMask,
    has_evidence,
    inert,
    kept_text,
    label_text,
    masked_phrases,
    passages,
    shades,
    stretches,
    strongest_links,
)

_MOST_CLASSES = 10  # The HTML report lists every class.
_ORANGES, _BLUES = (223, 214), (153, 75)  # Each pair is a pale and a strong ANSI colour.


def make_console(*, stderr: bool = False, wide: bool = False) -> Console:
    """Returns a console that takes every string literally. A `wide` one cuts no table short."""
    literal: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    return Console(stderr=stderr, soft_wrap=True, width=1000 if wide else None, **literal)


def print_summary(summary: Summary, report: Path) -> None:
    """Prints the details first, so that the score, examples and verdict stay on the screen."""
    console = make_console()
    print_table(console, *summary.table(f"epoch {summary.best['epoch']}" if summary.best else ""))
    if summary.baselines:
        console.print("The columns after test are trivial baselines: units chosen by a fixed rule.")
    if by_class := summary.class_table(_MOST_CLASSES):
        print_table(console, *by_class)
    if summary.table_remarks:
        console.print(as_flags(f"\n{' '.join(summary.table_remarks)}"))
    if summary.audit:
        console.print(f"\nThe audit took {summary.audit['seconds']:.0f} s.")
        _print_checks(console, summary.audit, passed=True)
    console.print(f"\n{summary.headline}", style="bold")
    if summary.share_remark:
        console.print(summary.share_remark)
    console.print()
    cases = opening_cases(summary.cases)
    if cases:
        print_legend(console, cases[0].explanation, summary.marking)
    for case in cases:
        print_case(console, case, highlight=summary.selects, abridge=True)
    if summary.audit:
        console.print()
        _print_checks(console, summary.audit, passed=False)
        console.print(f"Verdict: {summary.audit['verdict']}", style="bold")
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


def _print_checks(console: Console, audit: dict[str, Any], *, passed: bool) -> None:
    status = ("  ok       ", "green") if passed else ("  WARNING  ", "bold red")
    for check in audit["checks"]:
        if check["passed"] == passed:
            console.print(Text.assemble(status, inert(as_flags(check["finding"]))))
            if not passed:
                console.print(f"{' ' * len(status[0])}{inert(as_flags(check['advice']))}")


def print_legend(console: Console, explanation: AnyExplanation, marking: str) -> None:
    """Says how to read explanations like this one, unless they are plain kept words."""
    highlights = captions.highlight_legend(explanation, marking, _is_coloured(console))
    for line in ("" if marking == "seen" else highlights, captions.threshold_legend(explanation)):
        if line:
            console.print(line, style="dim")


def print_answer(console: Console, explanation: AnswerExplanation) -> None:
    """Prints the question, the answer with its footnotes, and the sources that they number."""
    console.print(inert(explanation.question), style="bold")
    console.print(inert(sources.cited_answer(explanation)) or "(an empty answer)")
    if explanation.truncated:
        console.print("(the answer was stopped here)", style="dim")
    for number, text in sources.quotations(explanation).items():
        console.print(Text.assemble(f"    [{number}] ", (inert(text), _style(1))))


def print_case(
    console: Console, case: Case, *, highlight: bool = True, abridge: bool = False
) -> None:
    explanation = case.explanation
    line = Text()
    line.append(label_text(explanation.label), "bold")
    if confidence := captions.confidence_text(explanation):
        line.append(f" {confidence}")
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
        line.append(_draw_signed(console, explanation))
    elif has_evidence(explanation):
        line.append(_draw_phrases(console, explanation, abridge))
    else:
        line.append(_draw_mask(console, explanation, explanation.mask if highlight else None))
    if isinstance(explanation, Explanation):
        for name, mask in captions.label_rows(explanation).items():
            line.append(f"\n    {inert(name)} {captions.probability_text(explanation, name)}: ")
            draw = _draw_label_phrases if has_evidence(explanation) else _draw_mask
            line.append(draw(console, explanation, mask))
    console.print(line)


def _is_coloured(console: Console) -> bool:
    return console.color_system is not None and not console.no_color


def _style(score: float, strong: bool = False) -> str:
    return f"black on color({(_ORANGES if score > 0 else _BLUES)[strong]})"


def _draw_phrases(console: Console, explanation: Explanation, abridge: bool) -> Text:
    """Draws a text's kept phrases. Without colour, they are [+good phrase] and [-bad phrase]."""
    line = Text()
    for passage in passages(explanation, abridge=abridge):
        score = passage.score
        sign = "" if not score else "+" if score > 0 else "-"
        if score and _is_coloured(console):
            line.append(sign, f"bold {_style(score)}")  # The sign also separates two phrases.
            for shade in passage.shades:
                line.append(shade.text, _style(score, strong=shade.strength > 0))
        else:
            line.append(passage.text if score is None else f"[{sign}{passage.text}]")
    return line


def _draw_label_phrases(console: Console, explanation: Explanation, mask: list[bool]) -> Text:
    phrases, coloured = masked_phrases(explanation, mask), _is_coloured(console)
    drawn = [Text(text, _style(1)) if coloured else Text(f"[+{text}]") for text in phrases]
    return Text(" ").join(drawn or [Text("(no phrase speaks for it)", "dim")])


def _draw_signed(console: Console, explanation: SignedExplanation) -> Text:
    """Draws a text's signed scores. Without colour, words are [+good] and [-bad]."""
    line = Text()
    for text, _, strength, _ in shades(explanation.text, explanation.offsets, explanation._drawn):
        if strength and _is_coloured(console):
            line.append(text, _style(strength, strong=abs(strength) > 0.5))
        else:
            line.append(f"[{'+' if strength > 0 else '-'}{text}]" if strength else text)
    if explanation.truncated:
        line.append(" (too long, so the rest has no scores)", "dim")
    if explanation.target != explanation.label:
        line.append(f" (scores for {inert(explanation.target)})", "dim")
    for name, mask in explanation._notes.items():
        words = kept_text(explanation.text, explanation.offsets, mask)
        line.append(f"\n    {name}: {words or '(no such words found)'}")
    return line


def _draw_mask(console: Console, explanation: Explanation, mask: TokenMask) -> Text:
    line, coloured = Text(), _is_coloured(console)
    for stretch in stretches(explanation.text, explanation.offsets, mask):
        text = f"[{stretch.text}]" if stretch.kept and not coloured else stretch.text
        line.append(text, "black on yellow" if stretch.kept and coloured else "")
    return line
