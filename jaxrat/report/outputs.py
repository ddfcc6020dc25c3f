"""Explanations as JSON Lines, CSV or HTML."""

import csv
import functools
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxrat.core import files
from jaxrat.errors import JaxratError
from jaxrat.report.evidence import has_evidence, masked_phrases
from jaxrat.report.explanation import (
    AnyExplanation,
    Case,
    Explanation,
    ImageExplanation,
    PairExplanation,
    SignedExplanation,
)
from jaxrat.report.samples import names_in
from jaxrat.report.templating import template
from jaxrat.report.text import GAP, inert, kept_text, strongest_links

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")
# A spreadsheet with another list separator starts a cell after each of these, quoted or not.
_INNER_FORMULA = re.compile(r'[;\t\r\n][ "]*(?=[-=+@])')
# These fields are the last columns, so that the others stay where users' scripts expect them.
_LAST_FIELDS = ("spans", "evidence", "thresholds", "needed", "commit")

Writer = Callable[[Iterable[AnyExplanation], TextIO], None]


def write_jsonl(explanations: Iterable[AnyExplanation], stream: TextIO) -> None:
    for explanation in explanations:
        stream.write(json.dumps(vars(explanation)) + "\n")


def write_csv(explanations: Iterable[AnyExplanation], stream: TextIO) -> None:
    """`rationale` is the kept spans or the strongest links, to read. Other fields are JSON.

    With evidence, `rationale` is the phrases for the label, and `against` is those against it.
    """
    stream.write("\ufeff")  # Without it, Excel does not read UTF-8.
    table = csv.writer(stream)
    for number, explanation in enumerate(explanations):
        fields = {
            name: json.dumps(value).replace(";", r"\u003b")
            for name, value in vars(explanation).items()
            if name not in ("text", "label", "target")
        }
        last = {name: fields.pop(name) for name in _LAST_FIELDS if name in fields}
        row = _readable(explanation) | fields
        row |= _against_cell(explanation) | _threshold_cells(explanation) | last
        if number == 0:
            table.writerow(row)
        table.writerow(row.values())


def _readable(explanation: AnyExplanation) -> dict[str, str]:
    if isinstance(explanation, ImageExplanation):
        return {"label": not_a_formula(str(explanation.label))}
    if isinstance(explanation, PairExplanation):
        texts = dict(zip(("premise", "hypothesis"), explanation.text, strict=True))
        rationale = strongest_links(explanation.tokens, explanation.alignment)
    else:
        texts = {"text": explanation.text}
        mask = explanation.mask
        if isinstance(explanation, SignedExplanation):  # The best words may all be against.
            mask = [
                kept and score > 0 for kept, score in zip(mask, explanation._drawn, strict=True)
            ]
        rationale = (
            _side(explanation, 1) if has_evidence(explanation) else _kept_text(explanation, mask)
        )
    label = explanation.label
    if isinstance(label, list):
        several: Any = explanation
        each = (f"{name}: {_kept_text(several, own)}" for name, own in several.masks.items())
        label, rationale = " | ".join(label), " | ".join(each)
    labels = label if isinstance(label, dict) else {"label": label}
    cells = texts | {name: str(value) for name, value in labels.items()} | {"rationale": rationale}
    cells |= _of_signed(explanation) if isinstance(explanation, SignedExplanation) else {}
    numbers = {name for name in labels if _NUMBER.fullmatch(cells[name])}
    return {name: cell if name in numbers else not_a_formula(cell) for name, cell in cells.items()}


def _kept_text(explanation: Explanation, mask: list[bool]) -> str:
    if has_evidence(explanation):
        return GAP.join(masked_phrases(explanation, mask))
    return kept_text(explanation.text, explanation.offsets, mask)


def _side(explanation: Explanation, sign: int) -> str:
    return GAP.join(span.text for span in explanation.spans if sign * span.score > 0)


def _against_cell(explanation: Any) -> dict[str, str]:
    return {"against": not_a_formula(_side(explanation, -1))} if has_evidence(explanation) else {}


def _threshold_cells(explanation: Any) -> dict[str, str]:
    """Each given label's probability beside its threshold, if the model has thresholds."""
    if not getattr(explanation, "thresholds", None):
        return {}
    columns = {"probability": explanation.probabilities, "threshold": explanation.thresholds}
    return {
        column: " | ".join(f"{values[name]:.4g}" for name in names_in(explanation.label))
        for column, values in columns.items()
    }


def _of_signed(explanation: SignedExplanation) -> dict[str, str]:
    """The strongest words against the target, and any that `search` found."""
    scores = np.array(explanation._drawn)
    against = (scores < 0) & (scores.argsort().argsort() < sum(explanation.mask))
    masks = {"against": against.tolist(), **explanation._findings}
    cells = {name: _kept_text(explanation, mask) for name, mask in masks.items()}
    return {"target": explanation.target, **cells}


def write_html(explanations: Iterable[AnyExplanation], stream: TextIO, marking: str) -> None:
    cases = map(Case, explanations)
    stream.writelines(template("explanations.html").generate(cases=cases, marking=marking))


def write_file(explanations: Iterable[AnyExplanation], path: Path, marking: str = "seen") -> None:
    """Writes the format that the path's ending names. The file appears whole or not at all."""
    page = functools.partial(write_html, marking=marking)
    writers: dict[str, Writer] = {".jsonl": write_jsonl, ".csv": write_csv, ".html": page}
    writer = writers.get(path.suffix.lower())
    if writer is None:
        raise JaxratError(f"--output is {path}, but must end in one of: {', '.join(writers)}.")
    with files.writing(path) as stream:
        writer(explanations, stream)


def not_a_formula(text: str) -> str:
    """Spreadsheets run a cell that begins with a sign, unless a quote precedes it.

    >>> print(not_a_formula("=1;+2"))
    '=1;'+2
    """
    text = _INNER_FORMULA.sub(r"\g<0>'", inert(text))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
