"""Formats tables as Markdown and as LaTeX, escaping whatever a cell holds."""

import re
import string
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jaxrat.report.text import inert

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`"},  # These act after a break, or form ligatures.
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
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u0327", "`'^~\"c", strict=True))


class TextTable(NamedTuple):
    """A table of text. A rule separates the groups of rows, and the first column names the rows."""

    caption: str
    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]


def markdown(tables: Sequence[TextTable], remarks: Sequence[str]) -> str:
    parts = [
        text
        for table in tables
        for text in (f"**{_escape_markdown(table.caption)}**", _markdown_table(table))
    ]
    return (
        "\n\n".join([*parts, "\n".join(f"- {_escape_markdown(text)}" for text in remarks)]) + "\n"
    )


def latex(tables: Sequence[TextTable], remarks: Sequence[str]) -> str:
    """Returns a whole LaTeX document. Its `tabular`s need only the booktabs package."""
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
            rf"\textbf{{{_escape_latex(table.caption)}}}\par\nopagebreak\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            "\n\\midrule\n".join(body),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{center}",
        ]
    for remark in remarks:
        wrapped = textwrap.fill(
            _escape_latex(remark), 100, break_long_words=False, break_on_hyphens=False
        )
        lines += ["", rf"\noindent\footnotesize {wrapped}"]
    return "\n".join([*lines, "", r"\end{document}", ""])


def _markdown_table(table: TextTable) -> str:
    rows = [table.header, *(row for group in table.groups for row in group)]
    cells = [list(map(_escape_markdown, row)) for row in rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _escape_markdown(text: str) -> str:
    # An underscore inside a word, and brackets that no link follows, are plain already.
    acting = r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(acting, r"\\\g<0>", _one_line(text))


def _latex_row(row: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, row)) + r" \\"


def _escape_latex(text: str) -> str:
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
