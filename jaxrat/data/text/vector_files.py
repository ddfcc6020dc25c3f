"""Reads word vectors in the text formats of GloVe, word2vec and fastText."""

import itertools
from collections.abc import Container, Iterator

import numpy as np
from jaxtyping import Float

from jaxrat.data.io.lines import UNDECODED, TextFile
from jaxrat.errors import warn


def read_vectors(
    file: TextFile, wanted: Container[str], leading: int
) -> dict[str, Float[np.ndarray, " size"]]:
    """The vectors of the wanted words and of the first `leading` ones, which are the commonest."""
    vectors, cut = dict[str, np.ndarray](), []
    for number, word, values in _rows(file):
        if not word.isascii() and UNDECODED.search(word):  # word2vec cuts long words by bytes.
            cut.append(number)
        elif (len(vectors) < leading or word in wanted) and word not in vectors:
            try:
                with np.errstate(over="ignore"):
                    vectors[word] = np.array(values.split(" "), np.float32)
            except ValueError as error:
                problem = f"{error}. A line should be a word and then numbers such as 0.25."
                raise file.error(number, problem) from error
            if not np.isfinite(vectors[word]).all():
                raise file.error(number, f"the vector of {word!r} holds NaN or infinity.")
    if cut:
        warn(f"{file}: left out words that are not UTF-8: {len(cut):,}, first at line {cut[0]}.")
    return vectors


def _rows(file: TextFile) -> Iterator[tuple[int, str, str]]:
    """Each line's number, word and unparsed values. Every line's length is checked."""
    every = file.lines(keep_ends=True, strict=False)
    lines = ((number, line) for number, line in every if line.strip())
    opening = list(itertools.islice(lines, 2))
    if not opening:
        raise file.error(1, "the file holds no vectors.")
    number, fields = opening[0][0], _single_spaced(opening[0][1]).split(" ")
    promised, size = None, len(fields) - 1
    if len(fields) == 2 and all(field.isdecimal() for field in fields):
        promised, size = map(int, fields)
        del opening[0]
    if size == 0:
        raise file.error(number, "expected a word and then its numbers, separated by spaces.")

    count = 0
    for number, raw in itertools.chain(opening, lines):
        line = _single_spaced(raw)
        found = line.count(" ")
        # GloVe 840B has a few words with spaces in them.
        *word, values = line.split(" ", max(found - size, 0) + 1)
        if found < size or (found > size and _is_number(word[-1])):
            raise file.error(
                number,
                f"expected a word and {size} numbers, but found {found}. "
                "The file is cut short or damaged: fetch it again.",
            )
        if not raw[-1].isspace():
            warn(f"{file}, line {number}: no line break ends it, so its last number may be cut.")
        count += 1
        yield number, " ".join(word), values
    if promised is not None and (count != promised or not count):
        raise file.error(
            number,
            f"the file ends after {count:,} vectors, but its first line promises {promised:,}. "
            "Fetch it again, or correct that line.",
        )


def _single_spaced(line: str) -> str:
    # Not str.split(): words may hold no-break spaces.
    line = line.replace("\t", " ").strip(" \n")
    return " ".join(filter(None, line.split(" "))) if "  " in line else line


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
