"""Writes explanations as JSON Lines, CSV, HTML or a data frame."""

import csv
import functools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from jaxrat.errors import JaxratError
from jaxrat.report import sources
from jaxrat.report.explanation import (
    AnswerExplanation,
    AnyExplanation,
    Case,
    Explanation,
    ImageExplanation,
    PairExplanation,
    SignedExplanation,
    fields_of,
)
from jaxrat.report.samples import names_in
from jaxrat.report.templating import template
from jaxrat.report.text import (
    GAP,
    cell_text,
    has_evidence,
    inert,
    kept_text,
    masked_phrases,
    strongest_links,
)

if TYPE_CHECKING:
    import pandas

BOM = "\ufeff"  # Excel needs this byte order mark to read a CSV as UTF-8.
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)*([eE][-+]?[0-9]+)?%?")
# In some locales, a spreadsheet starts a cell after a semicolon, tab or line break, even in quotes.
_INNER_FORMULA = re.compile(r'[;\t\r\n][ "]*(?=[-=+@])')
# These fields follow the others, so that 0.2.0's columns stay where users' scripts expect them.
_LAST_FIELDS = ("spans", "evidence", "thresholds", "needed", "commit")
_READABLE_FIELDS = ("text", "label", "target", "context", "question", "answer", "prompt")

Writer = Callable[[Iterable[AnyExplanation], TextIO], None]


def to_frame(explanations: Iterable[AnyExplanation | AnswerExplanation]) -> "pandas.DataFrame":
    """Returns a pandas data frame with a row for each explanation, and the CSV output's columns.

    Its cells are Python values where the CSV has JSON. Explanations of a data frame also keep that
    frame's index and its other columns.
    """
    try:
        import pandas
    except ImportError as error:
        raise JaxratError("to_frame needs pandas. Run `pip install pandas`.") from error
    listed = list(explanations) if isinstance(explanations, Iterable) else [None]
    if not all(isinstance(each, AnyExplanation | AnswerExplanation) for each in listed):
        raise JaxratError("to_frame takes the list of explanations that explain returns.")
    index = [getattr(each.row, "index", place) for place, each in enumerate(listed)]
    rows = (_with_row(_cells(each), each.row) for each in listed)
    return pandas.DataFrame([{k: _encodable(v) for k, v in row.items()} for row in rows], index)


def write_jsonl(explanations: Iterable[AnyExplanation], stream: TextIO) -> None:
    for explanation in explanations:
        row = {name: _as_json(cell) for name, cell in explanation.row.items()}
        stream.write(json.dumps(_with_row(fields_of(explanation), row), default=str) + "\n")


def write_csv(explanations: Iterable[AnyExplanation], stream: TextIO) -> None:
    table = csv.writer(stream)
    for number, explanation in enumerate(explanations):
        if number == 0:
            write_csv_header(explanation, stream)
        as_json = fields_of(explanation).keys() - _READABLE_FIELDS
        cells = [
            json.dumps(cell).replace(";", r"\u003b") if name in as_json else _spreadsheet_cell(cell)
            for name, cell in _cells(explanation).items()
        ]
        table.writerow([*cells, *map(_spreadsheet_cell, explanation.row.values())])


def write_csv_header(like: AnyExplanation, stream: TextIO) -> None:
    stream.write(BOM)
    csv.writer(stream).writerow(map(not_a_formula, _with_row(_cells(like), like.row)))


def write_html(explanations: Iterable[AnyExplanation], stream: TextIO, marking: str) -> None:
    cases = map(Case, explanations)
    stream.writelines(template("explanations.html").generate(cases=cases, marking=marking))


def writer_for(path: Path, marking: str) -> Writer:
    """Returns the writer of the format that the path's suffix names."""
    page = functools.partial(write_html, marking=marking)
    writers: dict[str, Writer] = {".jsonl": write_jsonl, ".csv": write_csv, ".html": page}
    if (suffix := path.suffix.lower()) not in writers:
        raise JaxratError(f"--output is {path}, but must end in one of: {', '.join(writers)}.")
    return writers[suffix]


def not_a_formula(text: str) -> str:
    """Puts a quote before each sign that a spreadsheet would take for the start of a formula.

    >>> print(not_a_formula("=1;+2"))
    '=1;'+2
    """
    text = _INNER_FORMULA.sub(r"\g<0>'", inert(text))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _spreadsheet_cell(cell: Any) -> str:
    text = cell_text(cell)
    return text if _NUMBER.fullmatch(text) else not_a_formula(text)


def _encodable(cell: Any) -> Any:
    """Replaces a lone surrogate, which pandas' strings refuse, by "?", so that no offset moves."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell


def _as_json(cell: Any) -> Any:
    """Replaces NaN, a data frame's empty cell, by None, since JSON has no NaN."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _with_row(cells: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    return {**cells, **_prefix_clashes(row, "input_", cells)}


def _prefix_clashes(
    cells: Mapping[str, Any], prefix: str, taken: Collection[str]
) -> dict[str, Any]:
    """Puts the `prefix` before each cell's name that is already taken."""
    renamed: dict[str, Any] = {}
    for name, cell in cells.items():
        new = name
        while new in taken or new in renamed or (new != name and new in cells):
            new = prefix + new
        renamed[new] = cell
    return renamed


def _cells(explanation: AnyExplanation | AnswerExplanation) -> dict[str, Any]:
    """Returns an explanation's columns: its fields, and further columns for people to read."""
    if isinstance(explanation, AnswerExplanation):
        return _answer_cells(explanation)
    fields = {k: v for k, v in fields_of(explanation).items() if k not in _READABLE_FIELDS}
    last = {name: fields.pop(name) for name in _LAST_FIELDS if name in fields}
    texts, highlights = _texts_and_highlights(explanation)
    if has_evidence(explanation):
        fields["against"] = _spans_of_sign(explanation, -1)
    rest = highlights | fields | _thresholds(explanation) | _confidence(explanation) | last
    label = explanation.label
    if isinstance(label, dict):  # The model has several outputs, and may have any names for them.
        return texts | _prefix_clashes(label, "output_", texts | rest) | rest
    if isinstance(label, list):
        label = " | ".join(map(str, label))
    return texts | {"label": label} | rest


def _answer_cells(explanation: AnswerExplanation) -> dict[str, Any]:
    quoted = sources.quotations(explanation).items()
    unsourced = (each.text for each in explanation.citations if not each.sources)
    return {
        "question": explanation.question,
        "answer": explanation.answer,
        "cited_answer": sources.cited_answer(explanation),
        "sources": "\n".join(f"[{number}] {text}" for number, text in quoted),
        "unsourced": GAP.join(unsourced),
    } | fields_of(explanation)


def _texts_and_highlights(explanation: AnyExplanation) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the input's columns, and the columns that quote its highlights.

    `rationale` has the kept spans that speak for the label, or a pair's strongest links.
    """
    if isinstance(explanation, ImageExplanation):
        return {}, {}
    if isinstance(explanation, PairExplanation):
        texts = dict(zip(("premise", "hypothesis"), explanation.text, strict=True))
        return texts, {"rationale": strongest_links(explanation.tokens, explanation.alignment)}
    mask, others = explanation.mask, {}
    if isinstance(explanation, SignedExplanation):  # Even its best words may score below 0.
        mask = [kept and score > 0 for kept, score in zip(mask, explanation._drawn, strict=True)]
        others = _signed_cells(explanation)
    if isinstance(explanation.label, list):
        masks = getattr(explanation, "masks", {}).items()
        rationale = " | ".join(f"{name}: {_kept_text(explanation, each)}" for name, each in masks)
    elif has_evidence(explanation):
        rationale = _spans_of_sign(explanation, 1)
    else:
        rationale = _kept_text(explanation, mask)
    return {"text": explanation.text}, {"rationale": rationale, **others}


def _kept_text(explanation: Explanation, mask: list[bool]) -> str:
    if has_evidence(explanation):
        return GAP.join(masked_phrases(explanation, mask))
    return kept_text(explanation.text, explanation.offsets, mask)


def _spans_of_sign(explanation: Any, sign: int) -> str:
    return GAP.join(span.text for span in explanation.spans if sign * span.score > 0)


def _confidence(explanation: AnyExplanation) -> dict[str, float]:
    """Returns the label's probability, or the lowest of several labels. A rating has none."""
    if not (probabilities := explanation.probabilities):
        return {}
    labels: Any = explanation.label if isinstance(explanation.label, list) else [explanation.label]
    none = 1 - max(probabilities.values())
    return {"confidence": min((probabilities[name] for name in labels), default=none)}


def _thresholds(explanation: Any) -> dict[str, str]:
    """Returns each given label's probability and threshold, if the model has thresholds."""
    if not getattr(explanation, "thresholds", None):
        return {}
    columns = {"probability": explanation.probabilities, "threshold": explanation.thresholds}
    return {
        column: " | ".join(f"{values[name]:.4g}" for name in names_in(explanation.label))
        for column, values in columns.items()
    }


def _signed_cells(explanation: SignedExplanation) -> dict[str, str]:
    """Returns the target, the strongest words against it, and any words that `search` found."""
    scores = np.array(explanation._drawn)
    against = (scores < 0) & (scores.argsort().argsort() < sum(explanation.mask))
    masks = {"against": against.tolist(), **explanation._findings}
    cells = {name: _kept_text(explanation, mask) for name, mask in masks.items()}
    return {"target": explanation.target, **cells}
