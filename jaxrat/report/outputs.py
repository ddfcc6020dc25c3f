"""Explanations as JSON Lines, CSV or HTML."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from jaxrat import files
from jaxrat.errors import JaxratError
from jaxrat.explanation import Explanation
from jaxrat.report.html import render_explanations
from jaxrat.report.text import inert, spans

Writer = Callable[[Iterable[Explanation], TextIO], None]


def write_jsonl(explanations: Iterable[Explanation], stream: TextIO) -> None:
    for explanation in explanations:
        stream.write(json.dumps(vars(explanation)) + "\n")


def write_csv(explanations: Iterable[Explanation], stream: TextIO) -> None:
    """`rationale` is the kept spans, for reading; the columns after it are JSON."""
    structured = ["probabilities", "tokens", "offsets", "scores", "mask"]
    table = csv.writer(stream)
    table.writerow(["text", "label", "rationale", *structured])
    for explanation in explanations:
        rationale = " ... ".join(span.text for span in spans(explanation) if span.kept)
        cells = map(_not_a_formula, (explanation.text, explanation.label, rationale))
        table.writerow([*cells, *(json.dumps(getattr(explanation, name)) for name in structured)])


def write_html(explanations: Iterable[Explanation], stream: TextIO) -> None:
    stream.writelines(render_explanations(explanations))


_WRITERS: dict[str, Writer] = {".jsonl": write_jsonl, ".csv": write_csv, ".html": write_html}


def write_file(explanations: Iterable[Explanation], path: Path) -> None:
    """Writes the format that the path's ending names. The file appears whole or not at all."""
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise JaxratError(f"--output is {path}, but must end in one of: {', '.join(_WRITERS)}.")
    with files.writing(path) as stream:
        writer(explanations, stream)


def _not_a_formula(text: str) -> str:
    """Spreadsheets run a cell that begins with one of these signs, unless a quote precedes it."""
    text = inert(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
