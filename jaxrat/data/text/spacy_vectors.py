"""Reads the word vectors in the release archive of a spaCy model, without spaCy."""

import io
import json
import struct
from collections.abc import Container
from pathlib import Path

import msgpack
import numpy as np
from jaxtyping import Float

from jaxrat.data.io.lines import lacking, members

# Ordinary words that spaCy also uses as tags. It gives them a fixed key in place of their hash.
_TAGS = {64: "ID", 101: "X", 401: "agent", 411: "cop", 423: "mark", 424: "meta", 432: "number"}
_TAGS |= {441: "possessive", 443: "prep", 449: "root"}


def read_spacy_vectors(
    archive: Path, wanted: Container[str], leading: int
) -> dict[str, Float[np.ndarray, " size"]]:
    """The vectors of the wanted words and of the first `leading` ones, which are the commonest."""
    parts = {name.rpartition("/vocab/")[2]: content for name, content in members(archive)}
    if not parts.keys() >= {"strings.json", "key2row", "vectors"}:
        raise lacking(archive, "spaCy vectors")
    words = {_murmur_hash(word): word for word in json.loads(parts["strings.json"])} | _TAGS
    keyed = msgpack.unpackb(parts["key2row"], strict_map_key=False)
    rows = {words[key]: row for key, row in keyed.items() if key in words}
    kept = [word for rank, word in enumerate(rows) if rank < leading or word in wanted]
    table = np.load(io.BytesIO(parts["vectors"]))
    return dict(zip(kept, table[[rows[word] for word in kept]], strict=True))


def _murmur_hash(word: str) -> int:
    """spaCy's key for a word: MurmurHash64A of its UTF-8, with seed 1.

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
