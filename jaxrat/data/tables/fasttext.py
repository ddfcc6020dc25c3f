"""fastText's lines, in which a word that starts with `__label__` is a label."""

import re

from jaxrat.data.io.lines import TextFile
from jaxrat.data.tables.table import Row, Table, table_of

_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?\s*")  # Its own scripts add the comma.
_LINE = re.compile(r'\s*__label__[^\s,;|"]+(\t[^\t]+| [^\t]+)|[^\t]+[^,;|\t][ \t]__label__\S+\s*')


def recognises(opening: str) -> bool:
    """Whether the first line starts or ends with a label, and has no further columns."""
    return bool(_LINE.fullmatch(opening.partition("\n")[0]))


def read_fasttext(file: TextFile) -> Table:
    rows = (
        Row(number, [_LABEL.sub("", line).strip(), _LABEL.findall(line)])
        for number, line in file.lines()
        if line.strip()
    )
    return table_of(str(file), "line", ("text", "label"), rows)
