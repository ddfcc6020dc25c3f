"""Tables of text as Markdown and as LaTeX. Whatever a cell holds stays text."""

import re
import string
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jaxrat.report.text import inert

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`"},  # After a line break, or in a ligature, they act.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    **{
        sign: f"\\{name}{{}}"
        for sign, name in zip("ßæÆøØåÅ", ("ss", "ae", "AE", "o", "O", "aa", "AA"), strict=True)
    },
}
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u0327": "c",
}


class Table(NamedTuple):
    """A rule parts each group of rows from the next. The first column names the rows."""

    caption: str
    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]


def markdown(tables: Sequence[Table], remarks: Sequence[str]) -> str:
    parts = [
        text for table in tables for text in (f"**{_markdown(table.caption)}**", _pipes(table))
    ]
    return "\n\n".join([*parts, "\n".join(f"- {_markdown(text)}" for text in remarks)]) + "\n"


def latex(tables: Sequence[Table], remarks: Sequence[str]) -> str:
    """A whole document. Its `tabular`s need only booktabs."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
    ]
    for table in tables:
        body = ["\n".join(map(_latex_row, group)) for group in ([table.header], *table.groups)]
        lines += [
            "",
            r"\begin{center}",
            rf"\textbf{{{_latex(table.caption)}}}\par\nopagebreak\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            "\n\\midrule\n".join(body),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{center}",
        ]
    for remark in remarks:
        wrapped = textwrap.fill(_latex(remark), 100, break_long_words=False, break_on_hyphens=False)
        lines += ["", rf"\noindent\footnotesize {wrapped}"]
    return "\n".join([*lines, "", r"\end{document}", ""])


def _pipes(table: Table) -> str:
    rows = [table.header, *(row for group in table.groups for row in group)]
    cells = [list(map(_markdown, row)) for row in rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _markdown(text: str) -> str:
    # An underscore inside a word, and brackets that no link follows, are plain already.
    acting = r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(acting, r"\\\g<0>", _one_line(text))


def _latex_row(row: Sequence[str]) -> str:
    return " & ".join(map(_latex, row)) + r" \\"


def _latex(text: str) -> str:
    escaped = "".join(map(_latex_sign, _one_line(text)))
    return re.sub(r"(?<![^ }])\{-\}(?=\d)", "$-$", escaped)


def _latex_sign(sign: str) -> str:
    if sign in _LATEX or sign.isascii():
        return _LATEX.get(sign, sign)
    apart = unicodedata.normalize("NFD", sign)
    if apart[0] in string.ascii_letters and apart[1:] in _ACCENTS:
        return f"\\{_ACCENTS[apart[1:]]}{{{apart[0]}}}"
    return f"(U+{ord(sign):04X})"  # pdfLaTeX stops at a letter that it has no font for.


def _one_line(text: str) -> str:
    return " ".join(inert(text).split())
