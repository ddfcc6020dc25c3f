"""Turns the option `embeddings` into a vocabulary and a table of vectors.

It reads the text formats of GloVe, word2vec and fastText, and spaCy's archives.
"""

import collections
import hashlib
import io
import itertools
import json
import struct
from collections.abc import Container, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy as np
from jaxtyping import Float

from jaxrat import files
from jaxrat.core.examples import Corpus
from jaxrat.data.downloads import Download, fetch
from jaxrat.data.text.vocabulary import (
    UNKNOWN,
    PixelVocabulary,
    Vocabulary,
    WordVocabulary,
    spellings,
)
from jaxrat.data.text_files import UNDECODED, TextFile, incomplete_download, members
from jaxrat.errors import JaxratError, warn
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.snapshots import model_name_in

_GLOVE = "https://nlp.stanford.edu/data"
_SPACY = "https://github.com/explosion/spacy-models/releases/download/en_core_web_lg-3.8.0"
# Each name has an archive, and a text file that is read instead if the data folder has it.
NAMED = {
    "glove.840B": (Download(f"{_GLOVE}/glove.840B.300d.zip"), "glove.840B.300d.txt"),
    "glove.6B": (Download(f"{_GLOVE}/glove.6B.zip"), "glove.6B.300d.txt"),
    "en_core_web_lg": (Download(f"{_SPACY}/en_core_web_lg-3.8.0.tar.gz"), "explosion.300d.txt.gz"),
}
# A file's commonest words are kept even if the corpus lacks them, for the sake of new text.
COMMON_WORDS = 50_000
# The learning rates suit this standard deviation, which GloVe's entries have.
_DEVIATION = 0.4

# spaCy also uses these words as tags, and gives them a fixed key in place of their hash.
_TAGS = {64: "ID", 101: "X", 401: "agent", 411: "cop", 423: "mark", 424: "meta", 432: "number"}
_TAGS |= {441: "possessive", 443: "prep", 449: "root"}


class Embeddings(NamedTuple):
    """A vocabulary and its vectors. `constants` are a method's other fixed arrays, by player."""

    vocabulary: Vocabulary
    table: Float[np.ndarray, "vocabulary size"]
    constants: Mapping[str, Any] = {}

    @property
    def deviation(self) -> float:
        # Only a linear predictor has a float16 table, and it does not use this.
        if self.table.dtype == np.float16:
            return 1.0
        return float(self.table[1:].std())

    def normalize(self) -> "Embeddings":
        """Returns the vectors centred and of one length, so that one recipe suits any source."""
        table = self.table[1:] - self.table[1:].mean(axis=0)
        table *= _DEVIATION / np.sqrt(np.mean(table**2, axis=1, keepdims=True) + 1e-12)
        return Embeddings(self.vocabulary, _prepend_zero_row(table))

    def reduce(self, size: int, corpus: Corpus) -> "Embeddings":
        """Returns the vectors projected on the training words' first `size` principal axes."""
        if size >= self.table.shape[1]:
            return self
        counts = collections.Counter(word for e in corpus.splits["train"] for word in e.tokens)
        ids = self.vocabulary.encode(list(counts))
        # Words weigh the root of their counts, so that neither stop words nor typing errors decide.
        weights = np.sqrt(list(counts.values()))[:, None] * (ids > 0)
        covariance = np.cov(self.table[ids.ravel()].T, aweights=weights.ravel(), ddof=0)
        axes = np.linalg.eigh(covariance)[1][:, ::-1][:, :size]
        return Embeddings(self.vocabulary, self.table @ axes.astype(np.float32))


def load_embeddings(
    source: str,
    corpus: Corpus,
    data_dir: Path,
    random_size: int,
    seed: int,
    buckets: int = 1,
    most_words: int | None = None,
    allowed: Set[str] | None = None,
) -> Embeddings:
    """Loads the vectors of `source`. `allowed` limits the corpus's words, given in lower case."""
    if source == "random":
        return _random_embeddings(corpus, random_size, seed, buckets, most_words, allowed)
    if (model := model_name_in(source)) is not None:
        return model_embeddings(model)
    return _file_embeddings(_find_file(source, data_dir), corpus, buckets, allowed)


def pixel_means(corpus: Corpus) -> Embeddings:
    images = np.array([example.pixels for example in corpus.splits["train"]])
    means = images.mean(0).reshape(-1, images.shape[-1]) / 255
    return Embeddings(PixelVocabulary(images.shape[1:]), means.astype(np.float32))


def model_embeddings(name: str, window: int = 0, dtype: type = np.float32) -> Embeddings:
    """Returns a Hugging Face model's word pieces and their input embeddings."""
    model = HubModel(name)
    vocabulary, _ = model.read_vocabulary(window)
    table: np.ndarray = model.read_table(vocabulary.rows - 1).astype(dtype, copy=False)
    return Embeddings(vocabulary, np.pad(table, [(1, 0), (0, 0)]))


def file_fingerprint(source: str, data_dir: Path) -> str | None:
    """Returns a fingerprint of a vector file's size and first MB, or None for other sources."""
    path = _named_file(source, data_dir)
    if path is None:
        return None
    with files.reading(path), path.open("rb") as file:
        return f"{path.stat().st_size}-{hashlib.sha256(file.read(2**20)).hexdigest()[:16]}"


def read_vectors(
    file: TextFile, wanted: Container[str], leading: int
) -> dict[str, Float[np.ndarray, " size"]]:
    """Reads the vectors of the `wanted` words, and of the file's first `leading` words."""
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


def _random_embeddings(
    corpus: Corpus, size: int, seed: int, buckets: int, most: int | None, allowed: Set[str] | None
) -> Embeddings:
    """Returns random vectors for the lower-cased training words. The rarest stay unknown."""
    counts = collections.Counter(word.lower() for e in corpus.splits["train"] for word in e.tokens)
    words = [word for word, count in counts.most_common() if word and count > 1]
    if allowed is not None:
        words = sorted(allowed, key=lambda word: (-counts[word], word))
    vocabulary = WordVocabulary(words[:most], buckets)
    table = np.random.RandomState(seed).normal(0, _DEVIATION, (vocabulary.rows - 1, size))
    return Embeddings(vocabulary, _prepend_zero_row(table))


def _file_embeddings(
    file: TextFile | Path, corpus: Corpus, buckets: int, allowed: Set[str] | None
) -> Embeddings:
    words = [w for split in corpus.splits.values() for e in split for w in e.tokens if w]
    listed = {word for word in set(words) if allowed is None or word.lower() in allowed}
    wanted = {spelling for word in listed for spelling in spellings(word)}
    if isinstance(file, TextFile):
        vectors = read_vectors(file, wanted, COMMON_WORDS)
    else:
        vectors = read_spacy_vectors(file, wanted, COMMON_WORDS)
    vocabulary = WordVocabulary(list(vectors), buckets)

    known = np.mean(vocabulary.encode(words) >= UNKNOWN + buckets)
    if known == 0:
        raise JaxratError(
            f"{file} has a vector for none of the task's words. Choose other `embeddings`."
        )
    if known < 0.5:
        warn(f"{file} has vectors for only {known:.0%} of the task's words.")
    size = len(next(iter(vectors.values())))
    # One row for unknown words should be near zero. Several should differ, as real vectors do.
    rng = np.random.RandomState(0)
    if buckets > 1:
        unknown = rng.normal(0, _DEVIATION, (buckets, size))
    else:
        unknown = rng.uniform(-0.05, 0.05, size)
    table = np.vstack([unknown, *vectors.values()], dtype=np.float32)
    return Embeddings(vocabulary, _prepend_zero_row(table))


def _find_file(source: str, data_dir: Path) -> TextFile | Path:
    """Returns a text file of vectors, or the path of a spaCy model's archive."""
    if source in NAMED:
        download, text_file = NAMED[source]
        if (local := data_dir / "vectors" / text_file).exists():
            return TextFile(local)
        archive = fetch(download, data_dir / "vectors")
        return TextFile(archive, text_file) if archive.suffix == ".zip" else archive
    if path := _named_file(source, data_dir):
        return TextFile(path)
    raise JaxratError(
        f"`embeddings` is {source!r}, which is not a file here or in {data_dir}. "
        f"Give a file of word vectors, {', '.join(NAMED)}, hf:MODEL or random."
    )


def _named_file(source: str, data_dir: Path) -> Path | None:
    return next((p for p in (files.user_path(source), data_dir / source) if p.is_file()), None)


def _prepend_zero_row(table: Float[np.ndarray, "rows size"]) -> Float[np.ndarray, "rows+1 size"]:
    return np.pad(table.astype(np.float32, copy=False), [(1, 0), (0, 0)])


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
