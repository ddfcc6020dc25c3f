"""Reads word vectors: the text formats of GloVe, word2vec and fastText, and spaCy's archives."""

import io
import itertools
import json
import struct
from collections.abc import Container, Iterator
from pathlib import Path

import msgpack
import numpy as np
from jaxtyping import Float

from jaxrat.data.text_files import UNDECODED, TextFile, incomplete_download, members
from jaxrat.errors import warn

# spaCy also uses these words as tags, and gives them a fixed key in place of their hash.
_TAGS = {64: "ID", 101: "X", 401: "agent", 411: "cop", 423: "mark", 424: "meta", 432: "number"}
_TAGS |= {441: "possessive", 443: "prep", 449: "root"}


def read_vectors(
    file: TextFile, wanted: Container[str], leading: int
) -> dict[str, Float[np.ndarray, " size"]]:
    """Reads the vectors of the `wanted` words and of the `leading` ones, the commonest."""
    vectors, cut = dict[str, np.ndarray](), []
    for number, word, values in _vector_lines(file):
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


def _vector_lines(file: TextFile) -> Iterator[tuple[int, str, str]]:
    """Yields each line's number, word and unparsed values. Every line's length is checked."""
    every = file.lines(keep_ends=True, strict=False)
    lines = ((number, line) for number, line in every if line.strip())
    opening = list(itertools.islice(lines, 2))
    if not opening:
        raise file.error(1, "the file holds no vectors.")
    number, fields = opening[0][0], _collapse_spaces(opening[0][1]).split(" ")
    promised, size = None, len(fields) - 1
    if len(fields) == 2 and all(field.isdecimal() for field in fields):
        promised, size = map(int, fields)
        del opening[0]
    if size == 0:
        raise file.error(number, "expected a word and then its numbers, separated by spaces.")

    count = 0
    for number, raw in itertools.chain(opening, lines):
        line = _collapse_spaces(raw)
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


def _collapse_spaces(line: str) -> str:
    # str.split() would also split at the no-break spaces that some words hold.
    line = line.replace("\t", " ").strip(" \n")
    return " ".join(filter(None, line.split(" "))) if "  " in line else line


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def read_spacy_vectors(
    archive: Path, wanted: Container[str], leading: int
) -> dict[str, Float[np.ndarray, " size"]]:
    """Reads the vectors of the `wanted` words and of the `leading` ones from a spaCy archive."""
    parts = {name.rpartition("/vocab/")[2]: content for name, content in members(archive)}
    if not parts.keys() >= {"strings.json", "key2row", "vectors"}:
        raise incomplete_download(archive, "spaCy vectors")
    words = {_murmur_hash(word): word for word in json.loads(parts["strings.json"])} | _TAGS
    keyed = msgpack.unpackb(parts["key2row"], strict_map_key=False)
    rows = {words[key]: row for key, row in keyed.items() if key in words}
    kept = [word for rank, word in enumerate(rows) if rank < leading or word in wanted]
    table = np.load(io.BytesIO(parts["vectors"]))
    return dict(zip(kept, table[[rows[word] for word in kept]], strict=True))


def _murmur_hash(word: str) -> int:
    """Returns spaCy's key for a word: MurmurHash64A of its UTF-8, with seed 1.

    >>> _murmur_hash("the")
    7425985699627899538
    """
    data, factor, modulus = word.encode(), 0xC6A4A7935BD1E995, 2**64
    state, whole = 1 ^ len(data) * factor % modulus, len(data) // 8 * 8
    for (block,) in struct.iter_unpack("<Q", data[:whole]):
        block = block * factor % modulus
        state = (state ^ (block ^ block >> 47) * factor) * factor % modulus
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * factor % modulus
    state = (state ^ state >> 47) * factor % modulus
    return state ^ state >> 47
